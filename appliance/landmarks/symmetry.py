"""The plane about which the skull best mirrors itself. It needs no landmarks, so it can check them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from appliance.geometry.arrays import Floats, unit
from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume

VOXEL_MM = 2.5
REACH_MM = 120.0
"""From the middle of the cranial cavity: takes in the face, but little of the neck, which turns by itself."""
BONE_HU = (100.0, 700.0)
SMOOTHING_VOXELS = 1.0
BASE_HEIGHT_MM, BASE_BACK_MM = 30.0, 20.0
"""The orbits and the skull base, as far back as the ears. Vaults are often lopsided by several degrees."""
FIT_POINTS, ROUGH_POINTS, SEARCH_POINTS = 8000, 1500, 600
SEARCH_DIRECTIONS, SEARCH_STARTS = 250, 3
MISMATCH_SCALE = 0.15
"""Differences beyond this, as at a defect or a fracture, lose their pull on the plane."""
LEAST_OVERLAP, LEAST_POINTS = 0.4, 100
MOST_STEPS, SETTLED_MM = 25, 0.02


@dataclass(frozen=True, eq=False)
class Midplane:
    normal: Floats
    point: Floats
    match: float
    """From 0 to 1, how like its mirror image the bone is; 0 if too little of that image was scanned."""

    def offset(self, points: Floats) -> Floats:
        return (points - self.point) @ self.normal

    def mirror(self, points: Floats) -> Floats:
        return points - 2 * self.offset(points)[..., None] * self.normal


class SkullMirror:
    def __init__(self, volume: Volume, centre: Floats) -> None:
        self._grid = Grid.around(centre, np.eye(3), VOXEL_MM, round(2 * REACH_MM / VOXEL_MM))
        low, high = BONE_HU
        bone = (volume.sample(self._grid).clip(low, high) - low) / (high - low)
        self._bone = ndimage.gaussian_filter(bone, SMOOTHING_VOXELS, radius=2)
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(self._bone > 0.05))
        points = self._grid.index_to_patient(np.column_stack(np.unravel_index(shuffled, self._bone.shape)[::-1]))
        self._points = points[np.linalg.norm(points - centre, axis=1) < REACH_MM]

    def search(self) -> Midplane:
        """The whole skull's best plane in any direction, with its normal towards +x."""
        turns = np.arange(SEARCH_DIRECTIONS)
        x, around = (turns + 0.5) / SEARCH_DIRECTIONS, turns * np.pi * (3 - np.sqrt(5))
        normals = np.stack([x, np.sqrt(1 - x**2) * np.cos(around), np.sqrt(1 - x**2) * np.sin(around)], axis=1)
        matches = [self._match(normal, self._grid.centre, self._points[:SEARCH_POINTS]) for normal in normals]
        starts = [np.eye(3)[0], *normals[np.argsort(matches)[-SEARCH_STARTS:]]]
        fits = (self._fit(normal, self._grid.centre, self._points[:ROUGH_POINTS]) for normal in starts)
        best = max(fits, key=lambda plane: plane.match)
        return Midplane(best.normal * (-1 if best.normal[0] < 0 else 1), best.point, best.match)

    def fit_base(self, frame: HeadFrame) -> Midplane:
        """The best plane of the bone around a rough head frame, with its normal towards that frame's left."""
        _, back, up = frame.patient_to_head(self._points).T
        points = self._points[(np.abs(up) < BASE_HEIGHT_MM) & (back < BASE_BACK_MM)]
        rough = self._fit(frame.axes[0], frame.origin, points[:ROUGH_POINTS])
        return self._fit(rough.normal, rough.point, points[:FIT_POINTS])

    def _fit(self, normal: Floats, point: Floats, points: Floats) -> Midplane:
        """Robust Gauss-Newton on two tilts and a shift."""
        plane, values = Midplane(normal, point, 0), self._bone_at(points)
        for _ in range(MOST_STEPS):
            axes = np.vstack([plane.normal, np.linalg.svd(plane.normal[None])[2][1:]])
            mirrored, local = plane.mirror(points), (points - plane.point) @ axes.T
            seen = self._bone_at(mirrored)
            slopes = np.column_stack([self._bone_at(mirrored + s) - self._bone_at(mirrored - s) for s in axes / 2])
            tilts = local[:, 1:] * slopes[:, :1] + local[:, :1] * slopes[:, 1:]
            jacobian, error = 2 * np.column_stack([-tilts, slopes[:, 0]]), values - seen
            known = np.isfinite(jacobian.sum(axis=1) + error)
            if known.sum() < LEAST_POINTS:
                return plane
            error, jacobian = error[known], jacobian[known]
            weighted = jacobian / (1 + (error / MISMATCH_SCALE) ** 2)[:, None]
            step = 1.6 * np.linalg.lstsq(weighted.T @ jacobian, weighted.T @ error)[0]  # reweighting undershoots
            plane = Midplane(unit(plane.normal + step[:2] @ axes[1:]), plane.point + step[2] * plane.normal, 0)
            if np.abs(step * (REACH_MM, REACH_MM, 1)).max() < SETTLED_MM:
                break
        return Midplane(plane.normal, plane.point, self._match(plane.normal, plane.point, points))

    def _match(self, normal: Floats, point: Floats, points: Floats) -> float:
        seen, values = self._bone_at(Midplane(normal, point, 0).mirror(points)), self._bone_at(points)
        known = np.isfinite(seen + values)
        if known.sum() < max(LEAST_OVERLAP * len(known), LEAST_POINTS):
            return 0.0
        seen, values = seen[known], values[known]
        return float(1 - np.sum((seen - values) ** 2) / np.sum(seen**2 + values**2))

    def _bone_at(self, points: Floats) -> Floats:
        index = self._grid.patient_to_index(points)
        return ndimage.map_coordinates(self._bone, index.T[::-1], order=1, cval=np.nan)
