"""Where the slices of a scan lie, from their positions alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from appliance.geometry.arrays import Floats, unit
from appliance.geometry.grid import Grid

EVEN_TOLERANCE_MM = 0.02
"""Slices this close to an even line count as on it: scanners round positions to 0.01 mm."""
FINE_SHARE, COARSE_SHARE = 0.25, 0.9
"""Quantiles of the steps between slices. They find the parts of an uneven scan, and overlook a stray step."""


@dataclass(frozen=True, eq=False)
class Stack:
    """Two or more parallel slices, in rising order along `normal`. They may be sheared (gantry tilt) and uneven.

    Index (i, j, k) is column i and row j of slice k, counted from the first pixel's centre.
    """

    origins: Floats
    """(slices, 3): each slice's ImagePositionPatient."""
    along_row: Floats
    along_column: Floats
    pixel_mm: tuple[float, float]
    """The step between columns, then between rows: the reverse of DICOM's PixelSpacing."""
    columns: int
    rows: int
    thickness_mm: float

    @classmethod
    def of_grid(cls, grid: Grid) -> Stack:
        origins = grid.index_to_patient(np.outer(np.arange(grid.size[2]), (0, 0, 1)))
        dx, dy, dz = grid.spacing.tolist()
        return cls(origins, grid.axes[0], grid.axes[1], (dx, dy), grid.size[0], grid.size[1], dz)

    def __len__(self) -> int:
        return len(self.origins)

    @cached_property
    def normal(self) -> Floats:
        return unit(np.cross(self.along_row, self.along_column))

    @cached_property
    def depths(self) -> Floats:
        """Each slice's position along the normal."""
        return self.origins @ self.normal

    @cached_property
    def step_mm(self) -> float:
        """The usual distance between neighbouring slices."""
        return float(np.median(np.diff(self.depths)))

    @cached_property
    def fine_step_mm(self) -> float:
        return self._step_quantile(FINE_SHARE)

    @cached_property
    def slice_mm(self) -> float:
        """The thickness of the scan's coarsest part, or the step between its slices if that is more."""
        return max(self.thickness_mm, self._step_quantile(COARSE_SHARE))

    @cached_property
    def is_even(self) -> bool:
        line = np.linspace(self.origins[0], self.origins[-1], len(self))
        return bool(np.abs(self.origins - line).max() <= EVEN_TOLERANCE_MM)

    @cached_property
    def runs(self) -> list[slice]:
        """The parts between changes of step. Each shares its last slice with the next."""
        bends = 1 + np.flatnonzero(
            np.abs(np.diff(self.origins, 2, axis=0)).max(axis=1, initial=0) > 2 * EVEN_TOLERANCE_MM
        )
        return [slice(first, last + 1) for first, last in pairwise([0, *bends.tolist(), len(self) - 1])]

    @cached_property
    def pixel_steps(self) -> Floats:
        """(2, 3): the move from one column to the next, and from one row to the next."""
        return np.array([self.along_row * self.pixel_mm[0], self.along_column * self.pixel_mm[1]])

    @cached_property
    def extended_origins(self) -> Floats:
        """The origins with one more at each end, so that interpolation reaches the outer half of each end slice."""
        first, second, before_last, last = self.origins[[0, 1, -2, -1]]
        return np.vstack([2 * first - second, self.origins, 2 * last - before_last])

    def select(self, slices: slice) -> Stack:
        return replace(self, origins=self.origins[slices])

    def index_to_patient(self, index: ArrayLike) -> Floats:
        index = np.asarray(index, float)
        return self._origin_at(index[..., 2]) + index[..., :2] @ self.pixel_steps

    def patient_to_index(self, points: ArrayLike) -> Floats:
        """Continuous indices. The slice index stops at -1 and at `len(self)`, which are both outside the scan."""
        points = np.asarray(points, float)
        k = np.interp(points @ self.normal, self.extended_origins @ self.normal, np.arange(-1, len(self) + 1))
        in_plane = (points - self._origin_at(k)) @ np.linalg.pinv(self.pixel_steps)
        return np.concatenate([in_plane, np.asarray(k)[..., None]], axis=-1)

    def corners(self) -> Floats:
        """(n, 3): the outer corners of every slice, and of the outer faces of the two end slices."""
        depths = (-0.5, *range(len(self)), len(self) - 0.5)
        edges = [(i, j, k) for k in depths for j in (-0.5, self.rows - 0.5) for i in (-0.5, self.columns - 0.5)]
        return self.index_to_patient(edges)

    def _step_quantile(self, share: float) -> float:
        steps = np.diff(self.depths)
        return round(float(steps.mean() if self.is_even else np.quantile(steps, share, method="nearest")), 3)

    def _origin_at(self, k: ArrayLike) -> Floats:
        knots = np.arange(-1, len(self) + 1)
        return np.stack([np.interp(np.asarray(k), knots, axis) for axis in self.extended_origins.T], axis=-1)
