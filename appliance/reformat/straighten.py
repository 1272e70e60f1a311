"""The rotation: one interpolation from the scan as it lay to a regular grid on the head's axes."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from appliance.geometry.arrays import UNSCANNED, Floats, StoredHU, to_stored
from appliance.geometry.frame import HeadFrame, angles_to_axes
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Interpolator, Volume
from appliance.reformat.extent import head_box
from appliance.reformat.resolution import axial_step, thickness_along

COARSEST_STEP_MM = 1.5
"""Turning a thick scan moves fine detail into the height, so the slabs need planes closer than its slices."""
MOST_VOXELS = 200_000_000
"""400 MB. Past this the pixels grow, which takes a source finer than about 0.35 mm in all three directions."""
CHUNK_VOXELS = 2_000_000
BLOCK_EDGE = 128
KERNEL_REACH = 8
"""In source voxels. A cubic spline's memory of a voxel this far off is under one part in 30,000."""


@dataclass(frozen=True, eq=False)
class Reformat:
    """Parallel images on a regular grid."""

    hu: StoredHU
    grid: Grid
    thickness_mm: float

    def trimmed(self) -> Reformat:
        """Without the images at either end in which nothing was scanned."""
        start, stop = 0, len(self.hu)
        while start < stop - 1 and self.hu[start].max() == UNSCANNED:
            start += 1
        while start < stop - 1 and self.hu[stop - 1].max() == UNSCANNED:
            stop -= 1
        return replace(self, hu=self.hu[start:stop], grid=self.grid.slices(start, stop))


@dataclass(frozen=True, eq=False)
class Straightened:
    """The head on a grid whose points are whole steps from the frame's origin."""

    hu: StoredHU
    grid: Grid
    frame: HeadFrame
    source: Stack
    planes_per_slice: int
    """The grid is this many times denser in height than the source."""

    def at_source_resolution(self) -> Reformat:
        every = self.planes_per_slice
        first = round(self.grid.patient_to_index(self.frame.origin)[2]) % every
        hu = self.hu[first::every]
        origin, spacing = self.grid.index_to_patient((0, 0, first)), self.grid.spacing * (1, 1, every)
        grid = Grid(origin, self.grid.axes, spacing, (*self.grid.size[:2], len(hu)))
        return Reformat(hu, grid, thickness_along(self.source, self.frame.axes, 2)).trimmed()


def on_baseline(frame: HeadFrame, degrees: float) -> HeadFrame:
    """The frame turned about the ear canals, its front lowered by `degrees`."""
    return replace(frame, axes=angles_to_axes(pitch=degrees) @ frame.axes)


def straighten(volume: Volume, frame: HeadFrame, centre: Floats, interpolator: Interpolator = "linear") -> Straightened:
    """`centre` is a point in the cranial cavity, in patient coordinates."""
    box = head_box(volume, frame, centre)
    step = axial_step(volume.stack, frame.axes)
    every = math.ceil(step / COARSEST_STEP_MM)
    finest = math.sqrt(np.prod(box[1] - box[0]) / (step / every) / MOST_VOXELS)
    pixel = max(min(volume.stack.pixel_mm), math.ceil(100 * finest) / 100)
    # The box ends on whole slices of the thin series, so that those too enclose the head.
    whole = np.array([pixel, pixel, step])
    first, last = np.floor(box[0] / whole), np.ceil(box[1] / whole)
    columns, rows, planes = ((last - first) * (1, 1, every) + 1).astype(int).tolist()
    grid = Grid(frame.head_to_patient(first * whole), frame.axes, whole / (1, 1, every), (columns, rows, planes))
    return Straightened(resample(volume, grid, interpolator), grid, frame, volume.stack, every)


def resample(volume: Volume, grid: Grid, interpolator: Interpolator) -> StoredHU:
    """`Volume.sample` in blocks, so that no float copy of the result exists."""
    columns, rows, planes = grid.size
    hu = np.full((planes, rows, columns), UNSCANNED, np.int16)
    # A wide kernel prepares its whole input on every call, so it gets cubes, each with only the voxels near it.
    wide = interpolator in ("cubic", "lanczos")
    edges = (BLOCK_EDGE,) * 3 if wide else (columns, rows, max(1, CHUNK_VOXELS // (columns * rows)))
    for i, j, k in itertools.product(*(range(0, size, edge) for size, edge in zip(grid.size, edges, strict=True))):
        target = hu[k : k + edges[2], j : j + edges[1], i : i + edges[0]]
        reached = _rows_between_end_slices(volume.stack, _block(grid, (i, j, k), target))
        if reached.size:
            target = target[:, reached[0] : reached[-1] + 1]
            block = _block(grid, (i, j + reached[0], k), target)
            target[...] = to_stored((_part_near(volume, block) if wide else volume).sample(block, interpolator))
    return hu


def _block(grid: Grid, first: tuple[int, int, int], voxels: StoredHU) -> Grid:
    planes, rows, columns = voxels.shape
    return replace(grid, origin=grid.index_to_patient(first), size=(columns, rows, planes))


def _rows_between_end_slices(stack: Stack, block: Grid) -> NDArray[np.intp]:
    """A nodding head leaves a third of its box beyond the ends of the scan, where ITK still spends time."""
    across, down, up = block.axes @ stack.normal * block.spacing
    spans = np.array([across * block.size[0], up * block.size[2]])
    depths = block.origin @ stack.normal + down * np.arange(block.size[1])
    first, last = stack.extended_origins[[0, -1]] @ stack.normal
    return np.flatnonzero((depths + spans.clip(min=0).sum() >= first) & (depths + spans.clip(max=0).sum() <= last))


def _part_near(volume: Volume, block: Grid) -> Volume:
    stack = volume.stack
    corners = stack.patient_to_index(block.index_to_patient(list(itertools.product(*((0, n) for n in block.size)))))
    sizes = np.array([stack.columns, stack.rows, len(stack)])
    i0, j0, k0 = np.clip(np.floor(corners.min(axis=0)) - KERNEL_REACH, 0, sizes - 2).astype(int).tolist()
    i1, j1, k1 = np.clip(np.ceil(corners.max(axis=0)) + KERNEL_REACH, 2, sizes).astype(int).tolist()
    origins = stack.origins[k0:k1] + np.array([i0, j0]) @ stack.pixel_steps
    return Volume(volume.hu[k0:k1, j0:j1, i0:i1], replace(stack, origins=origins, columns=i1 - i0, rows=j1 - j0))
