"""Solids as signed distances on a lattice, and a canvas to paint them on.

Everything is mirrored about x = 0, so only x >= 0 is computed. Points are (x, y, z) and arrays are [z, y, x].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from appliance.geometry.arrays import AIR_HU, StoredHU
from appliance.geometry.grid import Grid

Field = NDArray[np.float32]
Corner = NDArray[np.int_]
Ball = tuple[float, float, float, float]
"""x, y, z and radius."""

REACH = 12
"""How many lattice steps beyond its surface a solid's distance is known. It bounds growing and blending."""


@dataclass(frozen=True, eq=False)
class Solid:
    """A box of distances to the surface, negative inside. All lengths are in lattice steps."""

    start: Corner
    distance: Field

    @property
    def stop(self) -> Corner:
        return self.start + self.distance.shape[::-1]

    def grown(self, steps: float) -> Solid:
        return Solid(self.start, self.distance - np.float32(steps))

    def without(self, *others: Solid, blend: float = 0.0) -> Solid:
        outside = Solid(self.start, -self.distance)
        for other in others:
            _merge(outside, other, blend)
        return Solid(self.start, -outside.distance)

    def within(self, other: Solid) -> Solid:
        mine, theirs = _overlap(self, other)
        return Solid(np.maximum(self.start, other.start), np.maximum(mine, theirs))

    def porous(self, period: float, share: float) -> Solid:
        """Only the cells of a foam that fills about `share` of the solid."""
        x, y, z = (axis * np.float32(2 * np.pi / period) for axis in _axes(self.start, self.stop))
        foam = np.sin(x + np.sin(0.7 * y)) * np.cos(0.8 * y) + np.sin(0.9 * z + np.sin(0.6 * x)) * np.cos(0.7 * y - x)
        return Solid(self.start, np.maximum(self.distance, foam + np.float32(2 - 4 * share)))


def ellipsoid(centre: ArrayLike, radii: ArrayLike) -> Solid:
    middle, half = np.asarray(centre, np.float32), np.broadcast_to(np.asarray(radii, np.float32), 3)
    start, stop = _box(middle - half, middle + half)
    x, y, z = (((axis - at) / r) ** 2 + 1e-9 for axis, at, r in zip(_axes(start, stop), middle, half, strict=True))
    level = np.sqrt(x + y + z)
    slope = np.sqrt(x / half[0] ** 2 + y / half[1] ** 2 + z / half[2] ** 2)
    return Solid(start, level * (level - 1) / slope)


def rod(*balls: Ball) -> Solid:
    """The path of a ball that moves and swells through these places."""
    return union(*(_cone(np.array(a, np.float32), np.array(b, np.float32)) for a, b in pairwise(balls)))


def union(*solids: Solid, blend: float = 0.0) -> Solid:
    """`blend` is the width of the fillet where two of them meet."""
    start, stop = np.min([s.start for s in solids], axis=0), np.max([s.stop for s in solids], axis=0)
    whole = Solid(start, np.full((stop - start)[::-1], 2 * REACH, np.float32))
    for solid in solids:
        _merge(whole, solid, blend)
    return whole


class Canvas:
    """Hounsfield units between two corners of the lattice, air at first."""

    def __init__(self, start: Sequence[int], stop: Sequence[int]) -> None:
        self._box = Solid(np.array(start), np.full(np.subtract(stop, start)[::-1], AIR_HU, np.float32))

    def paint(self, hu: float, *solids: Solid) -> None:
        """A voxel on a surface takes the share of `hu` that the solid fills."""
        for solid in solids:
            painted, distance = _overlap(self._box, solid)
            painted += np.clip(0.5 - distance, 0, 1) * (hu - painted)

    def mirrored(self, step_mm: float) -> tuple[StoredHU, Grid]:
        half = np.rint(self._box.distance).astype(np.int16)
        hu = np.concatenate([half[..., :0:-1], half], axis=2)
        origin = np.array([1 - half.shape[2], *self._box.start[1:]]) * step_mm
        return hu, Grid(origin, np.eye(3), np.full(3, step_mm), (hu.shape[2], hu.shape[1], hu.shape[0]))


def _cone(a: Field, b: Field) -> Solid:
    start, stop = _box(np.minimum(a[:3] - a[3], b[:3] - b[3]), np.maximum(a[:3] + a[3], b[:3] + b[3]))
    x, y, z = (axis - at for axis, at in zip(_axes(start, stop), a, strict=False))
    dx, dy, dz, swell = b - a
    length_squared = dx * dx + dy * dy + dz * dz
    along = (x * dx + y * dy) / length_squared + z * dz / length_squared
    nearest = np.clip(along, 0, 1)
    squared = x * x + y * y + z * z - length_squared * nearest * (2 * along - nearest)
    return Solid(start, np.sqrt(np.abs(squared)) - (a[3] + swell * nearest))


def _merge(whole: Solid, part: Solid, blend: float) -> None:
    mine, theirs = _overlap(whole, part)
    fillet = np.maximum(blend - np.abs(mine - theirs), 0) ** 2 / (4 * blend) if blend else 0
    np.minimum(mine, theirs, out=mine)
    mine -= fillet


def _box(low: Field, high: Field) -> tuple[Corner, Corner]:
    start = np.floor(low).astype(int) - REACH
    start[0] = max(start[0], 0)
    return start, np.ceil(high).astype(int) + REACH + 1


def _axes(start: Corner, stop: Corner) -> tuple[Field, Field, Field]:
    x, y, z = (np.arange(first, last, dtype=np.float32) for first, last in zip(start, stop, strict=True))
    return x[None, None, :], y[None, :, None], z[:, None, None]


def _overlap(one: Solid, other: Solid) -> tuple[Field, Field]:
    """Views of the two arrays where both have values."""
    start = np.maximum(one.start, other.start)
    stop = np.maximum(np.minimum(one.stop, other.stop), start)
    first, second = (s.distance[tuple(map(slice, start - s.start, stop - s.start))[::-1]] for s in (one, other))
    return first, second
