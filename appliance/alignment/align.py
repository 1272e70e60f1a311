"""Decides whether a scan is aligned, partial or refused."""

import numpy as np

from appliance.alignment.agreement import Agreement, reconcile
from appliance.alignment.anatomy import check_both_halves, check_distances, check_orientation, check_size, vault_side
from appliance.alignment.motion import check_stillness
from appliance.alignment.outcome import Alignment
from appliance.alignment.paper import as_the_paper
from appliance.alignment.partial import align_partly
from appliance.alignment.uncertainty import frame_uncertainty
from appliance.errors import Refusal
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import Cavity
from appliance.landmarks.locate import (
    SURE,
    is_sure,
    locate_around,
    locate_as_scanned,
    rough_frame,
    strength,
    without_strays,
)
from appliance.landmarks.patches import refine
from appliance.landmarks.points import CANALS, EYES, NAMES, PARTNER, Landmarks, points_of, spoken
from appliance.landmarks.symmetry import Midplane, base_midplane, skull_midplane
from engines.base import Engine

CLEAR = 0.7


def align_head(volume: Volume, cavity: Cavity, engine: Engine, method: str, *, estimate_pitch: bool) -> Alignment:
    refined = _align_refined(volume, cavity, engine, estimate_pitch)
    return as_the_paper(volume, engine, cavity.centre, refined) if method == "paper" else refined


def _align_refined(volume: Volume, cavity: Cavity, engine: Engine, estimate_pitch: bool) -> Alignment:
    seen: Landmarks = {}
    try:
        seen = locate_as_scanned(volume, engine, cavity.centre)
        if is_sure(seen):
            return _align(volume, cavity, engine, seen, base_midplane(volume, HeadFrame.from_points(points_of(seen))))
        check_size(cavity)
        check_both_halves(volume, cavity)
        whole = skull_midplane(volume, cavity.centre)
        turned, axes = locate_around(volume, engine, cavity.centre, whole)
        seen = max(seen, turned, key=strength)
        if _fix_a_frame(seen):
            midplane = base_midplane(volume, rough_frame(seen, axes, whole))
            seen = without_strays(seen, midplane)
            if _fix_a_frame(seen):
                return _align(volume, cavity, engine, seen, midplane)
        return align_partly(volume, cavity, seen, whole, axes, estimate_pitch)
    except Refusal as refusal:
        return Alignment.refused(refusal, seen, cavity.centre)


def _fix_a_frame(seen: Landmarks) -> bool:
    """Symmetry cannot check pitch, so each pair needs a clear landmark, and one without its partner a sure one."""
    pairs = [[seen[name].confidence for name in pair if name in seen] for pair in (EYES, CANALS)]
    return len(seen) >= len(NAMES) - 1 and all(max(pair) >= (CLEAR if len(pair) == 2 else SURE) for pair in pairs)


def _all_four(seen: Landmarks, midplane: Midplane) -> Floats:
    """The mirror image of its partner stands in for a lost landmark."""
    return np.array([seen[n].point if n in seen else midplane.mirror(seen[PARTNER[n]].point) for n in NAMES])


def _align(volume: Volume, cavity: Cavity, engine: Engine, seen: Landmarks, midplane: Midplane) -> Alignment:
    detected = _all_four(seen, midplane)
    check_distances(detected)
    rigid = HeadFrame.from_points(detected)
    check_orientation(rigid, vault_side(volume, rigid, cavity))
    seen = refine(volume, engine, seen, rigid.axes)
    points = _all_four(seen, midplane)
    agreement = Agreement.measure(points, midplane, volume.stack)
    frame = reconcile(points, midplane, agreement)
    check_stillness(volume, points, frame.axes[0])
    notes = [
        f"The {spoken(name)} was not found. The frame comes from the other three landmarks and the skull's symmetry."
        for name in NAMES
        if name not in seen
    ]
    if agreement.globe_displacement:
        notes.append(
            f"One globe lies {agreement.eye_skew_mm:.0f} mm from the mirror image of the other, "
            "so roll and yaw lean on the skull's symmetry."
        )
    uncertainty = frame_uncertainty(points, seen, agreement)
    return Alignment("aligned", None, frame, seen, cavity.centre, uncertainty, notes=tuple(notes))
