"""A scan's Hounsfield units with their true positions, and the one way to resample them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import SimpleITK as sitk

from appliance.geometry.arrays import UNSCANNED, Floats, SampledHU, StoredHU
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack

Interpolator = Literal["nearest", "linear", "cubic", "lanczos"]

SITK_INTERPOLATORS: dict[Interpolator, int] = {
    "nearest": sitk.sitkNearestNeighbor,
    "linear": sitk.sitkLinear,
    "cubic": sitk.sitkBSpline,
    "lanczos": sitk.sitkLanczosWindowedSinc,
}
DEPTH_TABLE_STEP_MM = 0.02
"""The resolution of the table that maps depth to slice index in an uneven stack."""
FAR = 1e5
MOST_PARTS = 8


@dataclass(frozen=True, eq=False)
class Volume:
    hu: StoredHU
    """(slices, rows, columns), as scanned."""
    stack: Stack

    @classmethod
    def of_grid(cls, hu: StoredHU, grid: Grid) -> Volume:
        return cls(hu, Stack.of_grid(grid))

    def sample(self, grid: Grid, interpolator: Interpolator = "linear") -> SampledHU:
        """The HU at the grid's points, in one interpolation whatever the tilt and spacing of the slices.

        A point is NaN if it lies outside the scan or if its nearest voxels include padding.
        """
        narrow = interpolator in ("nearest", "linear")
        if narrow and self._even_parts:
            return self._sample_by_parts(grid, interpolator)
        if narrow or not self._has_padding:
            return self._resample(self._image, grid, interpolator)
        from scipy.ndimage import distance_transform_edt

        # A wide kernel would spread NaN far and make air ring into tissue. So it runs on padding that repeats
        # the nearest scanned voxel, and takes its mask from the linear kernel.
        nearest = distance_transform_edt(self.hu == UNSCANNED, return_distances=False, return_indices=True)
        filled = sitk.GetImageFromArray(self.hu[tuple(nearest)])
        hu = self._resample(filled, grid, interpolator)
        hu[np.isnan(self._resample(self._image, grid, "linear"))] = np.nan
        return hu

    def _sample_by_parts(self, grid: Grid, interpolator: Interpolator) -> SampledHU:
        """Each point from the part that it lies in. Only the rows of the grid that reach a part are sampled in it."""
        hu = np.full(grid.size[::-1], np.nan, np.float32)
        normal = self.stack.normal
        i, j, k = (np.arange(n) * step for n, step in zip(grid.size, grid.axes @ normal * grid.spacing, strict=True))
        lines = grid.origin @ normal + k[:, None] + j
        bounds = pairwise([-np.inf, *(part.stack.depths[0] for part in self._even_parts[1:]), np.inf])
        for part, (low, high) in zip(self._even_parts, bounds, strict=True):
            reached = np.argwhere((lines + i.max() >= low) & (lines + i.min() < high))
            if reached.size:
                (k0, j0), (k1, j1) = reached.min(axis=0).tolist(), (reached.max(axis=0) + 1).tolist()
                block = replace(grid, origin=grid.index_to_patient((0, j0, k0)), size=(len(i), j1 - j0, k1 - k0))
                inside = i >= low - lines[k0:k1, j0:j1, None]  # the next part overwrites what lies past `high`
                np.copyto(hu[k0:k1, j0:j1], part.sample(block, interpolator), where=inside)
        return hu

    @cached_property
    def _even_parts(self) -> list[Volume]:
        """Of an uneven scan with few changes of step. ITK samples these several times faster than the whole."""
        if self.stack.is_even or len(self.stack.runs) > MOST_PARTS:
            return []
        parts = [Volume(self.hu[run], self.stack.select(run)) for run in self.stack.runs]
        return parts if all(part.stack.is_even for part in parts) else []

    def _resample(self, image: sitk.Image, grid: Grid, interpolator: Interpolator) -> SampledHU:
        sampled = sitk.Resample(
            image,
            grid.size,
            self._patient_to_index,
            SITK_INTERPOLATORS[interpolator],
            grid.origin.tolist(),
            grid.spacing.tolist(),
            grid.axes.T.ravel().tolist(),
            np.nan,
            sitk.sitkFloat32,
        )
        return sitk.GetArrayFromImage(sampled)

    @cached_property
    def _has_padding(self) -> bool:
        return bool(self.hu.min() == UNSCANNED)

    @cached_property
    def _image(self) -> sitk.Image:
        """The voxels in index space. Padding becomes NaN, which no interpolation can blend into a plausible value."""
        if not self._has_padding:
            return sitk.GetImageFromArray(self.hu)
        image = sitk.Image(self.hu.shape[::-1], sitk.sitkFloat32)
        for k, stored in enumerate(self.hu):  # by slice, so that no second float copy of the scan exists
            image[:, :, k] = sitk.GetImageFromArray(np.where(stored == UNSCANNED, np.float32(np.nan), stored))
        return image

    @cached_property
    def _patient_to_index(self) -> sitk.Transform:
        stack = self.stack
        if stack.is_even:
            return _affine(stack, (stack.origins[-1] - stack.origins[0]) / (len(stack) - 1))
        # First to (column, row, depth) of the first slice, then a shift that depends on depth alone.
        # Nothing is shifted beyond the table, so depth is offset by FAR to miss every valid slice index there.
        first, last = stack.extended_origins[[0, -1]] @ stack.normal - stack.depths[0]
        depths = np.arange(first, last, DEPTH_TABLE_STEP_MM)
        shifts = stack.patient_to_index(stack.origins[0] + np.outer(depths, stack.normal))
        shifts[:, 2] -= depths + FAR
        field = sitk.GetImageFromArray(np.tile(shifts[:, None, None], (1, 2, 2, 1)), isVector=True)
        field.SetOrigin((-FAR, -FAR, first + FAR))
        field.SetSpacing((2 * FAR, 2 * FAR, DEPTH_TABLE_STEP_MM))
        return sitk.CompositeTransform([sitk.DisplacementFieldTransform(field), _affine(stack, stack.normal, FAR)])


def _affine(stack: Stack, slice_step: Floats, depth_offset: float = 0.0) -> sitk.AffineTransform:
    matrix = np.linalg.inv(np.vstack([stack.pixel_steps, slice_step]).T)
    shift = np.array([0, 0, depth_offset]) - matrix @ stack.origins[0]
    return sitk.AffineTransform(matrix.ravel().tolist(), shift.tolist())
