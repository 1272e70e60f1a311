"""A regular box of sample points."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from appliance.geometry.arrays import Floats


@dataclass(frozen=True, eq=False)
class Grid:
    """Index (i, j, k) is the voxel centre at `origin + ((i, j, k) * spacing) @ axes`, and [k, j, i] in an array.

    `axes` has orthonormal rows: the directions in which the column, row and slice indices grow.
    """

    origin: Floats
    axes: Floats
    spacing: Floats
    size: tuple[int, int, int]

    @classmethod
    def around(cls, centre: Floats, axes: Floats, spacing: ArrayLike, size: ArrayLike) -> Grid:
        steps = np.broadcast_to(np.asarray(spacing, float), 3)
        counts = np.broadcast_to(np.asarray(size, int), 3)
        columns, rows, slices = counts.tolist()
        return cls(centre - ((counts - 1) / 2 * steps) @ axes, axes, steps, (columns, rows, slices))

    @property
    def centre(self) -> Floats:
        return self.index_to_patient((np.array(self.size) - 1) / 2)

    def index_to_patient(self, index: ArrayLike) -> Floats:
        return self.origin + (np.asarray(index) * self.spacing) @ self.axes

    def patient_to_index(self, points: ArrayLike) -> Floats:
        return (np.asarray(points) - self.origin) @ self.axes.T / self.spacing

    def slices(self, start: int, stop: int) -> Grid:
        count = min(stop, self.size[2]) - start
        return replace(self, origin=self.index_to_patient((0, 0, start)), size=(*self.size[:2], count))
