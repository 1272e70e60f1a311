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
from appliance.render.block import smooth_block
from appliance.render.filters import Singles
from appliance.render.renderer import RenderError
from appliance.render.views import FIELD_MM, Block

BODY_STEP_MM = 4.0
GROWTH_STEPS = 8
ATTACHED_STEPS = 5
"""Whatever is joined to the skull stays, up to this far from the body: better a pin too many than a bone too few."""
SKIN_HU = -400
SKIN_WINDOW_HU = (AIR_HU, 100)
BONE_WINDOW_HU = (-40, 2000)
EDGE_SHARE, HIGHEST_EDGE_HU = 0.36, 550
"""A blurred edge lies near half the height of the bone behind it. One low level for all would swell dense bone until
it closed every fracture and suture, and one high level would make holes in thin bone."""
SPECK_MM3 = 250.0
"""Loose pieces under this volume, counted in the coarse cells that they touch, are left out."""
INSIDE_SHARE = 0.7
"""How much of a piece must lie within the body."""
BARE_MM, BARE_SHARE = 3.0, 0.8
"""A loose piece with air this close along this much of it lies on the skin, as a lead or a tube does."""
ERASED = -100


@dataclass(frozen=True, eq=False)
class Body:
    """The patient within the pictures' field, coarsely, without anything thin that leans on them."""

    mask: Mask
    grid: Grid

    @classmethod
    def find(cls, volume: Volume, stage: HeadFrame) -> Body:
        grid = Grid.around(stage.origin, stage.axes, BODY_STEP_MM, round(FIELD_MM / BODY_STEP_MM))
        hu = volume.sample(grid, "nearest")
        tissue, unscanned = hu > SKIN_HU, np.isnan(hu)
        pieces, count = ndimage.label(tissue & ndimage.minimum_filter(tissue | unscanned, 3))
        if not count:
            raise RenderError("there is no head to reconstruct")
        core = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
        # The face is too thin to have a core: closing takes in its sinuses, and growing its nose and ears.
        closed = ndimage.minimum_filter(ndimage.maximum_filter(core, 7), 7)
        return cls(ndimage.maximum_filter(ndimage.binary_dilation(closed, None, GROWTH_STEPS, tissue), 3), grid)

    def outline(self) -> Floats:
        edge = self.mask & ~ndimage.binary_erosion(self.mask)
        return self.grid.index_to_patient(np.argwhere(edge)[:, ::-1])

    def holds(self, points: Floats, reach: int) -> tuple[Mask, Mask]:
        """Which points are in the body, and which within `reach` steps of it."""
        index = np.rint(self.grid.patient_to_index(points)).astype(np.intp)
        at = np.ravel_multi_index(tuple(index.T[::-1]), self.mask.shape, mode="clip")
        return self.mask.take(at), ndimage.maximum_filter(self.mask, 2 * reach + 1).take(at)


def skull_block(volume: Volume, body: Body, bone_hu: int) -> Block:
    """HU above the local edge level, so that the skull's surface is where the block crosses zero."""
    block = smooth_block(volume, body.outline(), *BONE_WINDOW_HU)
    level = _edge_level(_pool(block.hu), bone_hu)
    for k, plane in enumerate(block.hu):
        own, other = level[k // 2], level[np.clip(k // 2 + 2 * (k % 2) - 1, 0, len(level) - 1)]
        wide = Image.fromarray(0.75 * own + 0.25 * other).resize(plane.shape[::-1], Image.Resampling.BILINEAR)
        np.subtract(plane, np.asarray(wide).astype(np.int16), out=plane, where=plane != UNSCANNED)
    _erase_strays(block, volume, body, ATTACHED_STEPS)
    return block


def _edge_level(cells: StoredHU, bone_hu: int) -> Singles:
    for axis in range(3):  # the highest value among each cell's neighbours
        lines = cells.swapaxes(0, axis)
        pairs = np.maximum(lines[:-1], lines[1:])
        np.maximum(pairs[:-1], pairs[1:], out=lines[1:-1])
    return np.clip(np.float32(EDGE_SHARE) * cells, bone_hu, max(bone_hu, HIGHEST_EDGE_HU))


def skin_block(volume: Volume, body: Body) -> Block:
    """The skin is where the block crosses zero."""
    block = smooth_block(volume, body.outline(), *SKIN_WINDOW_HU)
    np.subtract(block.hu, SKIN_HU, out=block.hu, where=block.hu != UNSCANNED)
    _erase_strays(block, volume, body, reach=1)
    return block


def _erase_strays(block: Block, volume: Volume, body: Body, reach: int) -> None:
    """Large loose pieces within the body stay: a fragment, a bone flap, the plates of an infant's vault."""
    solid = _pool(block.hu) >= 0
    cells = np.argwhere(solid)
    piece = ndimage.label(solid)[0][solid]
    points = block.stack.index_to_patient(2 * cells[:, ::-1] + 0.5)
    inside, near = body.holds(points, reach)
    total, within = np.bincount(piece, minlength=1), np.bincount(piece, inside, minlength=1)
    large = within * 8 * np.prod(block.stack.pixel_mm) * block.stack.step_mm >= SPECK_MM3
    if not large.any():
        raise RenderError("there is no bone to reconstruct")
    loose = piece != within.argmax()
    bare = np.bincount(piece[loose], _beside_air(volume, points[loose]), minlength=len(total))
    kept = large & (within >= INSIDE_SHARE * total) & (bare < BARE_SHARE * total)
    kept[within.argmax()] = True
    strays = 2 * cells[~(kept[piece] & near)]
    for offset in product((0, 1), repeat=3):
        at = tuple((strays + offset).T)
        block.hu[at] = np.minimum(block.hu[at], ERASED)


def _beside_air(volume: Volume, points: Floats) -> Mask:
    steps = np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)]) * BARE_MM / min(volume.stack.pixel_mm)
    index = np.rint(volume.stack.patient_to_index(points) + steps[:, None]).astype(np.intp)
    k, j, i = np.clip(index, 0, np.array(volume.hu.shape[::-1]) - 1).T[::-1]
    return (volume.hu[k, j, i] < SKIN_HU).any(axis=1)


def _pool(hu: StoredHU) -> NDArray[np.int16]:
    """The highest value in each 2 x 2 x 2 cell."""
    hu = np.maximum(hu[::2], hu[1::2])
    hu = np.maximum(hu[:, ::2], hu[:, 1::2])
    return np.maximum(hu[:, :, ::2], hu[:, :, 1::2])
