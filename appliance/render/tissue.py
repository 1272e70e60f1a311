"""Which voxels are the patient's skull or skin, rather than the table, the head holder or a loose speck."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from appliance.geometry.arrays import AIR_HU, UNSCANNED, Floats, Mask, StoredHU
from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.render.block import CELL, smooth_block
from appliance.render.renderer import RenderError
from appliance.render.views import FIELD_MM

BODY_STEP_MM = 4.0
SKIN_HU = -400
SKIN_WINDOW_HU = (AIR_HU, 100)
BONE_WINDOW_HU = (-40, 2000)
EDGE_SHARE, HIGHEST_EDGE_HU = 0.4, 600
"""A blurred edge lies near half the height of the bone behind it. One low level for all would swell dense bone until
it closed every fracture and suture, and one high level would make holes in thin bone."""
SPECK_MM3 = 250.0
"""Loose pieces under this volume, counted in the coarse cells that they touch, are left out."""
INSIDE_SHARE = 0.7
"""How much of a piece must lie within the body."""
ERASED = -100


@dataclass(frozen=True, eq=False)
class Body:
    """The patient within the pictures' field, coarsely, without anything thin that leans on them."""

    mask: Mask
    grid: Grid

    @classmethod
    def find(cls, volume: Volume, stage: HeadFrame) -> Body:
        grid = Grid.around(stage.origin, stage.axes, BODY_STEP_MM, round(FIELD_MM / BODY_STEP_MM))
        hu = volume.sample(grid)
        tissue, unscanned = hu > SKIN_HU, np.isnan(hu)
        pieces, count = ndimage.label(tissue & ndimage.minimum_filter(tissue | unscanned, 3))
        if not count:
            raise RenderError("there is no head to reconstruct")
        core = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
        # Closing takes in the thin bones of the face, which have air on both sides.
        return cls(ndimage.minimum_filter(ndimage.maximum_filter(core, 9), 7), grid)

    def outline(self) -> Floats:
        edge = ndimage.maximum_filter(self.mask, 3) & ~ndimage.minimum_filter(self.mask, 3, mode="constant")
        return self.grid.index_to_patient(np.argwhere(edge)[:, ::-1])

    def holds(self, points: Floats, reach: int) -> tuple[Mask, Mask]:
        """Which points are in the body, and which within `reach` steps of it."""
        index = np.rint(self.grid.patient_to_index(points)).astype(np.intp)
        at = np.ravel_multi_index(tuple(index.T[::-1]), self.mask.shape, mode="clip")
        return self.mask.take(at), ndimage.maximum_filter(self.mask, 2 * reach + 1).take(at)


def skull_block(volume: Volume, body: Body, bone_hu: int) -> Volume:
    """HU above the local edge level, so that the skull's surface is where the block crosses zero."""
    block = smooth_block(volume, body.outline(), *BONE_WINDOW_HU)
    peak = ndimage.maximum_filter(_pool(_pool(block.hu)), 3)
    level = ndimage.uniform_filter(
        np.clip(EDGE_SHARE * peak.astype(np.float32), bone_hu, max(bone_hu, HIGHEST_EDGE_HU))
    )
    size = block.hu.shape[:0:-1]
    wide = np.array([Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR) for plane in level])
    for k, plane in enumerate(block.hu):
        below, share = divmod(max((k + 0.5) / CELL - 0.5, 0), 1)
        lower, upper = wide[int(below)], wide[min(int(below) + 1, len(wide) - 1)]
        np.subtract(plane, (lower + share * (upper - lower)).astype(np.int16), out=plane, where=plane != UNSCANNED)
    _erase_strays(block, body, reach=1)
    return block


def skin_block(volume: Volume, body: Body) -> Volume:
    """The skin is where the block crosses zero."""
    block = smooth_block(volume, body.outline(), *SKIN_WINDOW_HU)
    np.subtract(block.hu, SKIN_HU, out=block.hu, where=block.hu != UNSCANNED)
    _erase_strays(block, body, reach=4)  # as far as the tip of the nose and the rim of the ear
    return block


def _erase_strays(block: Volume, body: Body, reach: int) -> None:
    """Large loose pieces within the body stay: a fragment, a bone flap, the plates of an infant's vault."""
    solid = _pool(block.hu) >= 0
    cells = np.argwhere(solid)
    piece = ndimage.label(solid, np.ones((3, 3, 3)))[0][solid]
    inside, near = body.holds(block.stack.index_to_patient(2 * cells[:, ::-1] + 0.5), reach)
    total, within = np.bincount(piece, minlength=1), np.bincount(piece, inside, minlength=1)
    cell_mm3 = 8 * np.prod(block.stack.pixel_mm) * block.stack.step_mm
    kept = (within * cell_mm3 >= SPECK_MM3) & ((within >= INSIDE_SHARE * total) | (within == within.max()))
    if not kept.any():
        raise RenderError("there is no bone to reconstruct")
    strays = 2 * cells[~(kept[piece] & near)]
    for offset in product((0, 1), repeat=3):
        at = tuple((strays + offset).T)
        block.hu[at] = np.minimum(block.hu[at], ERASED)


def _pool(hu: StoredHU) -> NDArray[np.int16]:
    """The highest value in each 2 x 2 x 2 cell."""
    hu = np.maximum(hu[::2], hu[1::2])
    hu = np.maximum(hu[:, ::2], hu[:, 1::2])
    return np.maximum(hu[:, :, ::2], hu[:, :, 1::2])
