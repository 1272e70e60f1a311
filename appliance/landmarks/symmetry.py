"""The plane about which the skull best mirrors itself. It needs no landmarks, so it can check them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from appliance.geometry.arrays import Floats, unit
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume

VOXEL_MM = 2.5
REACH_MM = 120.0
"""From the middle of the cranial cavity: takes in the face, but little of the neck, which turns by itself."""
BONE_HU = (100.0, 700.0)
SMOOTHING_VOXELS = 1.0
FIT_POINTS, SEARCH_POINTS, SEARCH_DIRECTIONS, SEARCH_STARTS = 12000, 1000, 250, 4
MISMATCH_SCALE = 0.15
"""Differences beyond this, as at a defect or a fracture, lose their pull on the plane."""
LEAST_OVERLAP = 0.4
LEAST_BONE_POINTS = 200


@dataclass(frozen=True, eq=False)
class Midplane:
    normal: Floats
    point: Floats
    match: float
    """The correlation of the skull with its mirror image; 0 if too little of that image was scanned."""

    def offset(self, points: Floats) -> Floats:
        return (points - self.point) @ self.normal

    def mirror(self, points: Floats) -> Floats:
        return points - 2 * self.offset(points)[..., None] * self.normal


class SkullMirror:
    def __init__(self, volume: Volume, centre: Floats) -> None:
        self._grid = Grid.around(centre, np.eye(3), VOXEL_MM, round(2 * REACH_MM / VOXEL_MM))
        hu = volume.sample(self._grid)
        low, high = BONE_HU
        self._bone = ndimage.gaussian_filter((hu.clip(low, high) - low) / (high - low), SMOOTHING_VOXELS, radius=2)
        index = np.argwhere(self._bone > 0.05)
        index = index[np.random.default_rng(0).permutation(len(index))[: 2 * FIT_POINTS]]
        points = self._grid.index_to_patient(index[:, ::-1])
        near = np.flatnonzero(np.linalg.norm(points - centre, axis=1) < REACH_MM)[:FIT_POINTS]
        self._points, self._values = points[near], self._bone[tuple(index[near].T)]

    def search(self) -> Midplane:
        """The best plane in any direction."""
        turns = np.arange(SEARCH_DIRECTIONS)
        x, around = (turns + 0.5) / SEARCH_DIRECTIONS, turns * np.pi * (3 - np.sqrt(5))
        normals = np.stack([x, np.sqrt(1 - x**2) * np.cos(around), np.sqrt(1 - x**2) * np.sin(around)], axis=1)
        matches = [self._match(Midplane(normal, self._grid.centre, 0), SEARCH_POINTS) for normal in normals]
        starts = [np.eye(3)[0], *normals[np.argsort(matches)[-SEARCH_STARTS:]]]
        rough = max((self._fit(n, self._grid.centre, 2 * SEARCH_POINTS) for n in starts), key=lambda plane: plane.match)
        return self.fit(rough.normal, rough.point)

    def fit(self, normal: Floats, point: Floats) -> Midplane:
        """The best plane near a guess, with its normal on the guess's side."""
        rough = self._fit(normal, point, 2 * SEARCH_POINTS)
        return self._fit(rough.normal, rough.point, FIT_POINTS)

    def _fit(self, normal: Floats, point: Floats, count: int) -> Midplane:
        """Robust Gauss-Newton on two tilts and a shift."""
        plane = Midplane(unit(normal), point, 0)
        if len(self._points) < LEAST_BONE_POINTS:
            return plane
        points, values = self._points[:count], self._values[:count]
        for _ in range(25):
            across = np.linalg.svd(plane.normal[None])[2][1:]
            mirrored = plane.mirror(points)
            seen = self._bone_at(mirrored)
            slope_n, *slopes = (
                self._bone_at(mirrored + axis) - self._bone_at(mirrored - axis)
                for axis in 0.5 * np.vstack([plane.normal, across])
            )
            lever, offset = (points - plane.point) @ across.T, plane.offset(points)
            jacobian = np.column_stack(
                [-2 * (lever * slope_n[:, None] + offset[:, None] * np.stack(slopes, 1)), 2 * slope_n]
            )
            known = np.isfinite(jacobian).all(axis=1) & np.isfinite(seen)
            error, jacobian = (values - seen)[known], jacobian[known]
            weighted = jacobian / (1 + (error / MISMATCH_SCALE) ** 2)[:, None]
            step = 1.6 * np.linalg.lstsq(weighted.T @ jacobian, weighted.T @ error)[0]  # reweighting undershoots
            plane = Midplane(unit(plane.normal + step[:2] @ across), plane.point + step[2] * plane.normal, 0)
            if np.abs(step * (100, 100, 1)).max() < 0.02:
                break
        return Midplane(plane.normal, plane.point, self._match(plane, count))

    def _match(self, plane: Midplane, count: int) -> float:
        seen, values = self._bone_at(plane.mirror(self._points[:count])), self._values[:count]
        known = np.isfinite(seen)
        if known.sum() < max(LEAST_OVERLAP * len(known), LEAST_BONE_POINTS / 2):
            return 0.0
        seen, values = seen[known], values[known]
        return float(1 - np.sum((seen - values) ** 2) / np.sum(seen**2 + values**2))

    def _bone_at(self, points: Floats) -> Floats:
        index = self._grid.patient_to_index(points)
        return ndimage.map_coordinates(self._bone, index.T[::-1], order=1, cval=np.nan)
