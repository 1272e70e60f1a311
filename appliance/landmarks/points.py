"""The four landmarks as plain values."""

from dataclasses import dataclass

import numpy as np

from appliance.geometry.arrays import Floats

NAMES = ("left_eye", "right_eye", "left_eac", "right_eac")
EYES, CANALS = NAMES[:2], NAMES[2:]
PARTNER = dict(zip(NAMES, (*EYES[::-1], *CANALS[::-1]), strict=True))


@dataclass(frozen=True, eq=False)
class Landmark:
    point: Floats
    confidence: float
    spread_mm: float = 0.0
    """The scatter of the boxes that were fused into the point."""
    refiner_apart_mm: float = 0.0
    """How far the refiner's answer lay from the detector's."""


Landmarks = dict[str, Landmark]
"""By name. A landmark that was not found has no entry."""


def points_of(landmarks: Landmarks, names: tuple[str, ...] = NAMES) -> Floats:
    """(n, 3): those of `names` that were found, in that order."""
    return np.array([landmarks[name].point for name in names if name in landmarks]).reshape(-1, 3)


def spoken(name: str) -> str:
    return name.replace("_eac", " ear canal").replace("_", " ")
