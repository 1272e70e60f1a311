"""The standard views: where each looks from, and the framing that all patients share."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL.Image import Image

from appliance.geometry.arrays import Floats, StoredHU
from appliance.geometry.frame import HeadFrame
from appliance.geometry.stack import Stack

if TYPE_CHECKING:
    from appliance.alignment.outcome import Alignment

Pictures = dict[str, Image]
Subject = Literal["skull", "skin", "volume"]

FIELD_MM = 256.0
PIXELS = 768
CENTRE_FROM_CANALS_MM = (0.0, -5.0, 22.0)
"""The middle of every picture, in the head's frame. An adult's skull fits from chin to vertex."""
CENTRE_FROM_CAVITY_MM = (0.0, -5.0, -22.0)
"""About the same place, for a head whose landmarks are not all known."""


@dataclass(frozen=True)
class View:
    """Directions are in the head's frame: left, posterior, superior."""

    right: tuple[int, int, int]
    up: tuple[int, int, int]

    @property
    def axes(self) -> Floats:
        """Rows: the picture's right, its top, and towards the viewer."""
        return np.array([self.right, self.up, np.cross(self.right, self.up)], float)


VIEWS = {
    "front": View(right=(1, 0, 0), up=(0, 0, 1)),
    "left": View(right=(0, 1, 0), up=(0, 0, 1)),
    "right": View(right=(0, -1, 0), up=(0, 0, 1)),
    "top": View(right=(-1, 0, 0), up=(0, -1, 0)),
    "base": View(right=(1, 0, 0), up=(0, -1, 0)),
}


@dataclass(frozen=True, eq=False)
class Block:
    """Evenly spaced voxels and their positions. Unlike a Volume, it needs no SimpleITK in the renderer."""

    hu: StoredHU
    stack: Stack


@dataclass(frozen=True, eq=False)
class Order:
    """What the renderer is asked to draw."""

    subject: Subject
    block: Block
    """Its surface is where it crosses zero."""
    stage: HeadFrame
    cautions: list[str]
    folder: Path


def stage_of(alignment: Alignment, frame: HeadFrame) -> HeadFrame:
    """`frame`, with its origin moved to the middle of the pictures."""
    if alignment.status == "aligned" or alignment.head_centre is None:
        return HeadFrame(frame.axes, frame.head_to_patient(CENTRE_FROM_CANALS_MM))
    return HeadFrame(frame.axes, alignment.head_centre + np.array(CENTRE_FROM_CAVITY_MM) @ frame.axes)


def voxel_steps(stack: Stack) -> Floats:
    """Rows: the move from one column, row and slice to the next."""
    return np.vstack([stack.pixel_steps, (stack.origins[-1] - stack.origins[0]) / (len(stack) - 1)])
