"""The head as a small, smooth, evenly spaced block of voxels, from which a surface can be taken.

The block keeps the scan's own axes. Shrinking slices is several times quicker than rotating the volume, and lets thick
slices be smoothed across but not within. Only the vertices of the finished mesh are moved into the head's frame.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from appliance.geometry.arrays import UNSCANNED, Floats, StoredHU
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Volume
from appliance.render.between import Greys, fill_between, steady
from appliance.render.filters import Singles
from appliance.render.views import Block, voxel_steps

VOXEL_MM = 0.9
CELL = 2
"""Every side of a block is a multiple of this, so that it can be pooled."""
MARGIN_MM = 4.0
FINE_STEP_MM = 1.3
"""Slices further apart than this get others put between them."""
MOST_PARTS = 4
LEAST_SHEAR_MM = 0.3
"""From one slice to the next. Less gantry tilt than this leaves no zigzag to see."""
BLUR_STEPS, BLUR_LIMITS_MM = 0.7, (0.55, 1.15)
"""The sigma of the blend across slices. Any less, and each slice shows as a ripple."""
IN_PLANE_BLUR = (0.5, 1.0), (0.08, 0.19)
"""By pixel size in mm, the weight of each neighbour in a blur that keeps coarse pixels from showing as ripples."""
HU_PER_GREY = 8
"""Slices are shrunk as 8-bit pictures, which span 2040 HU."""
MATCHED_HU = 600
"""How far above the floor the matching of thick slices still tells values apart."""


def smooth_block(volume: Volume, points: Floats, floor_hu: int, ceiling_hu: int) -> Block:
    """The part of the scan around `points`. HU are clipped first, so that neither air nor metal spreads in the blur.

    The outer layer is UNSCANNED, which closes any surface that reaches it.
    """
    stack = volume.stack
    index = stack.patient_to_index(points)
    margin = MARGIN_MM / np.array([*stack.pixel_mm, stack.step_mm]) + 1
    low = np.maximum(index.min(axis=0) - margin, 0).astype(int)
    high = np.minimum(index.max(axis=0) + margin + 1, volume.hu.shape[::-1]).astype(int)
    source = volume.hu[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
    depths = stack.depths[low[2] : high[2]]
    extent_mm = np.array([*((high - low)[:2] * stack.pixel_mm), np.ptp(depths) + VOXEL_MM])
    columns, rows, slices = (np.ceil((extent_mm / VOXEL_MM + 2) / CELL).astype(int) * CELL - 2).tolist()
    even = np.linspace(depths[0], depths[-1], slices)

    greys = np.empty((len(source), rows, columns), np.uint8)
    for grey, scanned in zip(greys, source, strict=True):
        wide = ((np.clip(scanned, floor_hu, ceiling_hu) - floor_hu) // HU_PER_GREY).astype(np.uint8)
        grey[:] = Image.fromarray(wide).resize((columns, rows), Image.Resampling.BILINEAR)
    if abs(voxel_steps(stack)[2] @ stack.along_column) > LEAST_SHEAR_MM:
        steady(greys, depths, MATCHED_HU // HU_PER_GREY)
    neighbour = float(np.interp(max(stack.pixel_mm), *IN_PLANE_BLUR))
    hu = np.full((slices + 2, rows + 2, columns + 2), UNSCANNED, np.int16)
    for plane, blended in zip(hu[1:-1, 1:-1, 1:-1], _blend(greys, depths, even), strict=True):
        plane[:] = _soften(blended, neighbour) * HU_PER_GREY + floor_hu
    _mark_padding(source, np.rint(np.interp(even, depths, np.arange(len(depths)))), hu[1:-1, 1:-1, 1:-1])
    return Block(hu, _block_stack(stack, low[:2], (high - low)[:2], (columns, rows), even))


def _soften(plane: Singles, neighbour: float) -> Singles:
    for lines in (plane, plane.T):
        lines[1:-1] += neighbour * (lines[:-2] + lines[2:] - 2 * lines[1:-1])
    return plane


def _blend(planes: Greys, depths: Floats, even: Floats) -> Iterator[Singles]:
    """The planes, which lie at `depths`, resampled at `even`."""
    parts = min(MOST_PARTS, int(np.ceil(np.quantile(np.diff(depths), 0.8) / FINE_STEP_MM)))
    blur_mm = np.clip(BLUR_STEPS * np.median(np.diff(depths)), *BLUR_LIMITS_MM)
    if parts > 1:
        planes = fill_between(planes, parts, MATCHED_HU // HU_PER_GREY)
        depths = np.interp(np.arange(len(planes)) / parts, np.arange(len(depths)), depths)
    steps = np.gradient(depths)
    sigma = np.maximum(BLUR_STEPS * np.interp(even, depths, steps), blur_mm)
    distance = np.abs(even[:, None] - depths) / sigma[:, None]
    weights = np.exp(-(distance**2) / 2) * steps * (distance < 3)
    for row in (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32):
        first, last = np.flatnonzero(row)[[0, -1]]
        yield np.tensordot(row[first : last + 1], planes[first : last + 1].astype(np.float32), 1)


def _mark_padding(source: StoredHU, nearest: Floats, hu: StoredHU) -> None:
    for k, scanned in enumerate(source):
        if scanned.min() == UNSCANNED:
            padding = Image.fromarray(scanned == UNSCANNED).resize(hu.shape[:0:-1], Image.Resampling.NEAREST)
            first, last = np.searchsorted(nearest, (k, k + 1))
            np.copyto(hu[first:last], UNSCANNED, where=np.asarray(padding))


def _block_stack(stack: Stack, corner: Floats, extent: Floats, size: tuple[int, int], even: Floats) -> Stack:
    """Where the block lies, outer layer included. `corner` and `extent` are in the scan's pixels."""
    scale = extent / size
    k = np.interp(even, stack.depths, np.arange(len(stack)))
    origins = stack.index_to_patient(np.column_stack([np.tile(corner - 0.5 - scale / 2, (len(k), 1)), k]))
    across, down = (scale * stack.pixel_mm).tolist()
    inner = replace(stack, origins=origins, pixel_mm=(across, down), thickness_mm=float(even[1] - even[0]))
    return replace(inner, origins=inner.extended_origins, columns=size[0] + 2, rows=size[1] + 2)
