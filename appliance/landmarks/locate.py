"""Finds the landmarks however the head lies, and keeps only those that the scan really shows."""

import numpy as np

from appliance.geometry.arrays import Floats, SampledHU
from appliance.geometry.frame import HeadFrame, angles_to_axes, axes_from, degrees_between
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.landmarks.points import CANALS, EYES, NAMES, PARTNER, Landmark, Landmarks, points_of
from appliance.landmarks.search import WIDE_SPAN_MM, look_closely, sweep
from appliance.landmarks.symmetry import Midplane
from appliance.landmarks.votes import fuse
from engines.base import Engine

LEAST_SEED, LEAST_CONFIDENCE, SURE = 0.2, 0.55, 0.8
TURNS = ((0, 0, 0), (-55, 0, 0), (0, 180, 0), (0, 0, 180), (180, 0, 0), (55, 0, 0))
"""Pitch, roll and yaw of the sweeps around the midplane: upright, thrown back, three wrong headers, and bowed."""
TURNED_HANDICAP = 0.75
"""Canals alone look alike from the front and the back, so a turned sweep must see clearly more to be believed."""
BRAIN_BELOW_MM = 25.0
"""Eyes look alike upside down. A sweep that puts the brain this far below them has the head the wrong way up."""
STRAY_MM = 6.0
WIDEST_SPREAD_MM, SPREAD_PER_SLICE = 2.0, 0.35
TURN_STEP_MM = 6.0
MOST_CLOSE_LOOKS, SETTLED_DEG = 3, 1.0
EYE_TO_CANAL_MM = 70.0
EDGE_MM, SURE_AT_EDGE = 3.5, 0.85
"""Nearer than this to the end of the scan, the top of an orbit can pass for an eye. It scores less than a real one."""
GLOBE_HU, AIR_BELOW_HU, MOST_AIR = (-120.0, 250.0), -500.0, 0.25
"""The middle of a globe is fluid. Air there is a defaced scan or an empty orbit."""
FAT_BELOW_HU, FAT_DARKER_HU = -30.0, 40.0
"""An orbit filled with fat can score as an eye. The other eye tells it from a scan whose values are all too low."""


def locate_as_scanned(volume: Volume, engine: Engine, centre: Floats) -> Landmarks:
    """The quick way, for a head within the poses that the detector knows. Empty unless it sees all four."""
    seeds = shown(volume, fuse(sweep(volume, engine, np.eye(3), centre)), LEAST_SEED, rough=True)
    return _refine(volume, engine, seeds, np.eye(3)) if len(seeds) == len(NAMES) else {}


def locate_around(volume: Volume, engine: Engine, centre: Floats, midplane: Midplane) -> tuple[Landmarks, Floats]:
    """The landmarks of the best of several sweeps along the midplane, and that sweep's axes."""
    left = midplane.normal
    backwards = np.cross((0, 0, 1), left) if abs(left[2]) < np.sqrt(0.5) else np.array([0.0, 1, 0])
    attempts = []
    for turn in TURNS:
        axes = angles_to_axes(*turn) @ axes_from(left, backwards)
        seeds = shown(
            volume, fuse(sweep(volume, engine, axes, centre, TURN_STEP_MM, WIDE_SPAN_MM)), LEAST_SEED, rough=True
        )
        if seeds and rough_frame(seeds, axes, midplane).patient_to_head(centre)[2] < -BRAIN_BELOW_MM:
            seeds = {}
        attempts.append((strength(seeds) * (TURNED_HANDICAP if any(turn) else 1), seeds, axes))
        if sum(mark.confidence >= SURE for mark in seeds.values()) >= len(NAMES) - 1:
            break
    _, seeds, axes = max(attempts, key=lambda attempt: attempt[0])
    return _refine(volume, engine, seeds, axes, midplane), axes


def is_sure(landmarks: Landmarks) -> bool:
    return len(landmarks) == len(NAMES) and all(mark.confidence >= SURE for mark in landmarks.values())


def without_strays(landmarks: Landmarks, midplane: Midplane) -> Landmarks:
    """Drops a doubtful landmark that is far from the mirror image of its sure partner, as after ear surgery."""

    def is_stray(mark: Landmark, partner: Landmark | None) -> bool:
        if partner is None or not mark.confidence < SURE <= partner.confidence:
            return False
        return bool(np.linalg.norm(mark.point - midplane.mirror(partner.point)) > STRAY_MM)

    return {name: mark for name, mark in landmarks.items() if not is_stray(mark, landmarks.get(PARTNER[name]))}


def strength(landmarks: Landmarks) -> float:
    return sum(mark.confidence**2 for mark in landmarks.values())


def rough_frame(landmarks: Landmarks, axes: Floats, midplane: Midplane | None) -> HeadFrame:
    """The frame of one or more landmarks. `axes` and the midplane supply what they leave open."""
    if midplane is None or len(landmarks) == len(NAMES):
        return HeadFrame.from_points(points_of(landmarks))
    eyes, canals = (points_of(landmarks, pair) for pair in (EYES, CANALS))
    if len(eyes) and len(canals):
        axes = axes_from(axes[0], canals.mean(axis=0) - eyes.mean(axis=0))
    origin = canals.mean(axis=0) if len(canals) else eyes.mean(axis=0) + EYE_TO_CANAL_MM * axes[1]
    return HeadFrame(axes, origin - midplane.offset(origin) * midplane.normal)


def _refine(volume: Volume, engine: Engine, found: Landmarks, axes: Floats, plane: Midplane | None = None) -> Landmarks:
    """Looks again in the frame that the last look gave, so that the answer does not depend on how the head lay."""
    for _ in range(MOST_CLOSE_LOOKS):
        if not found:
            break
        frame, before = rough_frame(found, axes, plane), found.keys()
        found = shown(volume, fuse(look_closely(volume, engine, frame)))
        if plane is None and len(found) < len(NAMES):
            return {}
        if found.keys() == before and degrees_between(frame.axes, rough_frame(found, axes, plane).axes) < SETTLED_DEG:
            break
    return found


def shown(volume: Volume, found: Landmarks, least: float = LEAST_CONFIDENCE, *, rough: bool = False) -> Landmarks:
    """The detector also guesses at landmarks just outside the scan. Those are dropped, as is an empty orbit."""
    widest_mm = np.inf if rough else max(WIDEST_SPREAD_MM, SPREAD_PER_SLICE * volume.stack.step_mm)
    kept = {
        n: mark
        for n, mark in found.items()
        if mark.confidence >= least and mark.spread_mm <= widest_mm and _in_scan(volume, n, mark)
    }
    if all(eye in kept for eye in EYES):
        middles = {eye: float(np.nanmedian(_around(volume, kept[eye]))) for eye in EYES}
        for eye in EYES:
            if middles[eye] < min(FAT_BELOW_HU, middles[PARTNER[eye]] - FAT_DARKER_HU):
                del kept[eye]
    return kept


def _around(volume: Volume, mark: Landmark) -> SampledHU:
    return volume.sample(Grid.around(mark.point, np.eye(3), EDGE_MM, 3))


def _in_scan(volume: Volume, name: str, mark: Landmark) -> bool:
    hu = _around(volume, mark)
    if np.isnan(hu if mark.confidence < SURE_AT_EDGE else hu[1, 1, 1]).any():
        return False
    hu = hu[np.isfinite(hu)]
    return name not in EYES or bool(GLOBE_HU[0] < np.median(hu) < GLOBE_HU[1] and np.mean(hu < AIR_BELOW_HU) < MOST_AIR)
