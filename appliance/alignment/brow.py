"""Estimates pitch without the eyes, in two ways that must agree.

An average brow is swung about the ear canals until it fits. Then a refiner places each eye from the roof of its orbit.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize

from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame, angles_to_axes, axes_from
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.landmarks.patches import Patch
from appliance.landmarks.points import EYES
from engines.refiner import Refiner

TEMPLATE_FILE = Path(__file__).with_name("brow.npy")
ORBIT_FILE = Path(__file__).with_name("orbit.onnx")
"""Both are made by `python -m convert.brow`."""
PATCH = Grid(np.array([-48.0, -27.0, 9.0]), np.eye(3), np.full(3, 3.0), (33, 22, 10))
"""The template's points, in the axes of an adult head, from midway between the eyes."""
ORBIT_PATCH = Patch(EYES, 3.0, (-6, 10, 22))
ORBIT_LOOKS, MOST_APART_DEG = 3, 4.0
ADULT_REACH_MM, ADULT_EYES_MM, ADULT_CANALS_MM = 78.0, 64.0, 100.0
WINDOW_HU = (-150.0, 500.0)
VOXEL_MM = 2.0
PITCHES_DEG, REACH_SHARES = np.arange(-45, 46, 3.0), (0.9, 1.0, 1.1)
LEAST_SCANNED, LEAST_MATCH = 0.55, 0.75


@dataclass(frozen=True)
class BrowFit:
    pitch_deg: float
    reach_mm: float
    match: float
    """The correlation with the template."""
    scanned: float
    """The share of the template that lies in the scan."""


class Forehead:
    """The front of a head, in a frame that has its origin between the canals and no roll or yaw."""

    def __init__(self, volume: Volume, frame: HeadFrame) -> None:
        self._frame = frame
        self._grid = Grid.around(frame.head_to_patient((0, -60, 15)), frame.axes, VOXEL_MM, (60, 72, 110))
        hu = volume.sample(self._grid)
        scanned = np.isfinite(hu)
        smooth = ndimage.gaussian_filter(np.where(scanned, hu.clip(*WINDOW_HU), 0), 1.0, radius=2)
        weight = ndimage.gaussian_filter(scanned.astype(np.float32), 1.0, radius=2)
        self._grey = np.where(scanned, smooth / weight.clip(1e-3), np.nan)
        self._points = PATCH.index_to_patient(np.indices(PATCH.size).reshape(3, -1).T)

    def patch(self, pitch_deg: float, reach_mm: float, every: int = 1) -> Floats:
        """What lies at the template's points if the eyes are `reach_mm` from the canals, at that pitch."""
        points = self._points[::every] * (reach_mm / ADULT_REACH_MM) - (0, reach_mm, 0)
        index = self._grid.patient_to_index(self._frame.head_to_patient(points @ angles_to_axes(pitch_deg)))
        return ndimage.map_coordinates(self._grey, index.T[::-1], order=1, cval=np.nan).astype(float)

    def fit(self, template: Floats, canals_apart_mm: float) -> BrowFit:
        def mismatch(pose: Floats, every: int = 1) -> float:
            seen = self.patch(pose[0], pose[1], every)
            known = np.isfinite(seen)
            if known.mean() < LEAST_SCANNED / 2 or not np.ptp(seen[known]):
                return 1.0
            return -float(np.corrcoef(seen[known], template[::every][known])[0, 1])

        reach = ADULT_REACH_MM * canals_apart_mm / ADULT_CANALS_MM
        starts = (np.array([pitch, reach * share]) for pitch in PITCHES_DEG for share in REACH_SHARES)
        start = min(starts, key=lambda pose: mismatch(pose, 7))
        options = {"xatol": 0.05, "fatol": 1e-4, "initial_simplex": start + np.array([[0, 0], [2, 0], [0, 3]])}
        best = optimize.minimize(mismatch, start, method="Nelder-Mead", options=options)
        return BrowFit(
            float(best.x[0]), float(best.x[1]), -float(best.fun), float(np.isfinite(self.patch(*best.x)).mean())
        )


@cache
def load_template() -> Floats:
    return np.load(TEMPLATE_FILE).astype(float)


@cache
def load_orbit_refiner() -> Refiner:
    return Refiner(ORBIT_FILE.read_bytes(), ORBIT_FILE)


def pitch_from_brow(volume: Volume, level: HeadFrame, canals_apart_mm: float) -> float | None:
    """The pitch to add to `level`, or None if too little of the brow is there to trust it."""
    fit = Forehead(volume, level).fit(load_template(), canals_apart_mm)
    between_eyes = level.head_to_patient(-fit.reach_mm * angles_to_axes(fit.pitch_deg)[1])
    # Eyes that are inside the scan and still not found were defaced, and the hole misleads the fit.
    cropped = np.isnan(volume.sample(Grid.around(between_eyes, level.axes, VOXEL_MM, 3))).any()
    if not (cropped and fit.scanned >= LEAST_SCANNED and fit.match >= LEAST_MATCH):
        return None
    by_the_orbits = _pitch_from_orbits(volume, level, between_eyes, fit.reach_mm * ADULT_EYES_MM / ADULT_REACH_MM)
    return (fit.pitch_deg + by_the_orbits) / 2 if abs(fit.pitch_deg - by_the_orbits) <= MOST_APART_DEG else None


def _pitch_from_orbits(volume: Volume, level: HeadFrame, between_eyes: Floats, eyes_apart_mm: float) -> float:
    eyes = between_eyes + np.outer((0.5, -0.5), eyes_apart_mm * level.axes[0])
    for _ in range(ORBIT_LOOKS):
        axes = axes_from(level.axes[0], level.origin - eyes.mean(axis=0))
        for name, eye in zip(EYES, eyes, strict=True):
            eye[:] = ORBIT_PATCH.locate(volume, load_orbit_refiner(), name, eye, axes)
    _, back, up = level.patient_to_head(eyes.mean(axis=0))
    return float(np.degrees(np.arctan2(-up, -back)))
