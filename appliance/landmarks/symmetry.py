"""The plane about which the skull best mirrors itself. It needs no landmarks, so it can check them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from appliance.geometry.arrays import Floats, unit
from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume

SKULL_VOXEL_MM, BASE_VOXEL_MM = 3.0, 2.0
REACH_MM = 120.0
"""From the middle of the cranial cavity: takes in the face, but little of the neck, which turns by itself."""
BONE_HU = (100.0, 700.0)
SMOOTHING_VOXELS, LEAST_BONE = 1.0, 0.05
GOLDEN_RATIO = (1 + 5**0.5) / 2
BASE_HEIGHT_MM, BASE_BACK_MM, BASE_SIDE_MM, BASE_MARGIN_MM = 30.0, 20.0, 85.0, 8.0
"""The orbits and the skull base, as far back as the ears. Vaults are often lopsided by several degrees."""
FIT_POINTS, ROUGH_POINTS, SEARCH_POINTS = 12000, 1500, 600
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


def skull_midplane(volume: Volume, centre: Floats) -> Midplane:
    """The whole skull's best plane in any direction, with its normal towards +x."""
    mirror, points = _whole_skull(volume, centre)
    turns = np.arange(SEARCH_DIRECTIONS)
    x, around = (turns + 0.5) / SEARCH_DIRECTIONS, turns * np.pi * (3 - np.sqrt(5))
    normals = np.stack([x, np.sqrt(1 - x**2) * np.cos(around), np.sqrt(1 - x**2) * np.sin(around)], axis=1)
    matches = [mirror.match(normal, centre, points[:SEARCH_POINTS]) for normal in normals]
    starts = [np.eye(3)[0], *normals[np.argsort(matches)[-SEARCH_STARTS:]]]
    best = max((mirror.fit(normal, centre, points[:ROUGH_POINTS]) for normal in starts), key=lambda plane: plane.match)
    return Midplane(best.normal * (-1 if best.normal[0] < 0 else 1), best.point, best.match)


def match_across(volume: Volume, centre: Floats, normal: Floats) -> float:
    """How well the whole skull mirrors itself in the best plane near this one."""
    mirror, points = _whole_skull(volume, centre)
    return mirror.fit(normal, centre, points[:ROUGH_POINTS]).match


def base_midplane(volume: Volume, frame: HeadFrame, back_mm: float = BASE_BACK_MM) -> Midplane:
    """The best plane of the bone around a rough frame's own, with its normal towards that frame's left.

    The bone is sampled in that frame, so the answer hardly depends on how the head lay.
    """
    size = np.array([2 * BASE_SIDE_MM, REACH_MM + back_mm, 2 * BASE_HEIGHT_MM]) + 2 * BASE_MARGIN_MM
    middle = frame.head_to_patient((0, (back_mm - REACH_MM) / 2, 0))
    mirror = _Mirror(volume, Grid.around(middle, frame.axes, BASE_VOXEL_MM, size // BASE_VOXEL_MM))
    _, back, up = frame.patient_to_head(mirror.points).T
    points = mirror.points[(np.abs(up) < BASE_HEIGHT_MM) & (back < back_mm)]
    rough = mirror.fit(frame.axes[0], frame.origin, points[:ROUGH_POINTS])
    return mirror.fit(rough.normal, rough.point, points[:FIT_POINTS])


def _whole_skull(volume: Volume, centre: Floats) -> tuple["_Mirror", Floats]:
    mirror = _Mirror(volume, Grid.around(centre, np.eye(3), SKULL_VOXEL_MM, round(2 * REACH_MM / SKULL_VOXEL_MM)))
    return mirror, mirror.points[np.linalg.norm(mirror.points - centre, axis=1) < REACH_MM]


class _Mirror:
    def __init__(self, volume: Volume, grid: Grid) -> None:
        self._grid = grid
        low, high = BONE_HU
        bone = (volume.sample(grid).clip(low, high) - low) / (high - low)
        self._bone = ndimage.gaussian_filter(bone, SMOOTHING_VOXELS, radius=2)
        voxels = np.flatnonzero(self._bone > LEAST_BONE)
        # Shuffled by position, so that nearly the same bone gives nearly the same first points.
        voxels = voxels[np.argsort(voxels * GOLDEN_RATIO % 1)]
        self.points = grid.index_to_patient(np.column_stack(np.unravel_index(voxels, self._bone.shape)[::-1]))

    def fit(self, normal: Floats, point: Floats, points: Floats) -> Midplane:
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
        return Midplane(plane.normal, plane.point, self.match(plane.normal, plane.point, points))

    def match(self, normal: Floats, point: Floats, points: Floats) -> float:
        seen, values = self._bone_at(Midplane(normal, point, 0).mirror(points)), self._bone_at(points)
        known = np.isfinite(seen + values)
        if known.sum() < max(LEAST_OVERLAP * len(known), LEAST_POINTS):
            return 0.0
        seen, values = seen[known], values[known]
        return float(1 - np.sum((seen - values) ** 2) / np.sum(seen**2 + values**2))

    def _bone_at(self, points: Floats) -> Floats:
        index = self._grid.patient_to_index(points)
        return ndimage.map_coordinates(self._bone, index.T[::-1], order=1, cval=np.nan)
