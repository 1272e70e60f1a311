"""Roll and yaw from the skull's symmetry, for a scan whose landmarks cannot give the pitch."""

import numpy as np

from appliance.alignment.agreement import LEAST_MATCH_ALONE, check_symmetry
from appliance.alignment.anatomy import LARGEST_NECK_ML, check_dome, check_orientation, too_little_head, vault_side
from appliance.alignment.brow import pitch_from_brow
from appliance.alignment.motion import check_stillness
from appliance.alignment.outcome import Alignment
from appliance.alignment.uncertainty import symmetry_uncertainty
from appliance.errors import Refusal
from appliance.geometry.arrays import Floats, unit
from appliance.geometry.frame import HeadFrame, angles_to_axes, axes_from, axes_to_angles
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import Cavity
from appliance.landmarks.locate import SURE, rough_frame
from appliance.landmarks.points import CANALS, EYES, Landmarks, points_of
from appliance.landmarks.symmetry import BASE_BACK_MM, BASE_HEIGHT_MM, REACH_MM, Midplane, base_midplane, match_across
from appliance.outbox.result import Reason

LEAST_CUT_CM2 = 3.0
"""Unless an end slice cuts the cavity, the scan reaches past the ears and should have shown them."""
MOST_FRONT_TO_BACK_MATCH = 0.99
"""The roundest vault of the training heads reaches 0.98."""
PITCH_LEFT = "Roll and yaw are corrected, but pitch is as scanned."
PITCH_ESTIMATED = "Roll and yaw are corrected, and pitch is only estimated from the brow."


def align_partly(
    volume: Volume, cavity: Cavity, seen: Landmarks, whole: Midplane, axes: Floats, estimate_pitch: bool
) -> Alignment:
    """`whole` is the whole skull's midplane, and `axes` are those in which `seen` was found."""
    if cavity.millilitres < LARGEST_NECK_ML:
        raise too_little_head()
    seen = {name: mark for name, mark in seen.items() if mark.confidence >= SURE}
    if seen:
        rough = rough_frame(seen, axes, whole)
        check_orientation(rough, vault_side(volume, rough, cavity))
    else:
        rough = _without_landmarks(volume, cavity, whole)
    midplane = base_midplane(volume, rough, BASE_BACK_MM if seen else REACH_MM)
    check_symmetry(midplane, LEAST_MATCH_ALONE)
    canals = points_of(seen, CANALS)
    _, roll, yaw = axes_to_angles(axes_from(_left(midplane, canals), rough.axes[1]))
    origin = canals.mean(axis=0) if len(canals) else cavity.centre
    level = HeadFrame(angles_to_axes(0, roll, yaw), origin - midplane.offset(origin) * midplane.normal)
    if seen:
        check_stillness(volume, points_of(seen), level.axes[0])
    pitch = None
    if estimate_pitch and len(canals) == len(CANALS):
        pitch = pitch_from_brow(volume, level, float(np.linalg.norm(canals[0] - canals[1])))
    estimated = pitch is not None
    return Alignment(
        status="partial",
        reason=_reason(seen, PITCH_ESTIMATED if estimated else PITCH_LEFT),
        frame=HeadFrame(angles_to_axes(pitch or 0, roll, yaw), level.origin),
        landmarks=seen,
        head_centre=cavity.centre,
        uncertainty=symmetry_uncertainty(seen, midplane, level.axes[0], pitch_estimated=estimated),
        pitch_estimated=estimated,
    )


def _left(midplane: Midplane, canals: Floats) -> Floats:
    """The line of the canals is as good a guide as the symmetry, and midway between them is better than either."""
    return midplane.normal + (unit(canals[0] - canals[1]) if len(canals) == len(CANALS) else 0)


def _without_landmarks(volume: Volume, cavity: Cavity, whole: Midplane) -> HeadFrame:
    """A frame through the lowest bone of a scan that starts above the eyes and ears."""
    if max(cavity.end_areas_cm2) < LEAST_CUT_CM2 or whole.normal[0] < np.sqrt(0.5):
        raise _not_found("Neither the eyes nor the ear canals were found.")
    axes = axes_from(whole.normal, np.array([0.0, 1, 0]))
    if match_across(volume, cavity.centre, axes[1]) > MOST_FRONT_TO_BACK_MATCH:
        raise _not_found("No eye or ear canal was found, and this is alike in front and behind, as a phantom is.")
    check_dome(cavity, axes[2])
    lowest = ((cavity.points - cavity.centre) @ axes[2]).min()
    centre = cavity.centre - whole.offset(cavity.centre) * whole.normal
    return HeadFrame(axes, centre + np.array([0, 0, lowest + BASE_HEIGHT_MM / 2]) @ axes)


def _not_found(what: str) -> Refusal:
    return Refusal("landmarks_not_found", f"{what} Read the original series, or place the landmarks by hand.")


def _reason(seen: Landmarks, done: str) -> Reason:
    if not len(points_of(seen, EYES)):
        code, cause = "eyes_not_found", "The eyes are outside the scan, or hidden."
    elif not len(points_of(seen, CANALS)):
        code, cause = "canals_not_found", "The ear canals are outside the scan, or hidden."
    else:
        code, cause = "too_few_landmarks", "Too few landmarks are clear."
    return Reason(code=code, message=f"{cause} {done} If the scan shows all four landmarks, place them by hand.")
