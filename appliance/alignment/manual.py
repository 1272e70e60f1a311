"""The frame from landmarks that a person placed."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from appliance.alignment.anatomy import check_distances, check_orientation, vault_side
from appliance.alignment.outcome import Alignment
from appliance.errors import Refusal
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import Cavity, find_cavity
from appliance.landmarks.head_range import no_head
from appliance.landmarks.points import NAMES, Landmark, points_of, spoken
from appliance.landmarks.symmetry import base_midplane

MOST_CROSSED_DEG, MOST_TILT_DEG = 12.0, 6.0
OUTSIDE_MM, BACKWARDS, CLEAR_MATCH = 2.0, -0.5, 0.85
IN_BRAIN_MM, IN_BRAIN_CELLS = 6.0, 6
CANALS_TO_CAVITY_MM = (30.0, 80.0)
"""The furthest that the middle of the cavity lies from the canals: to the side, and in all."""


def manual_alignment(volume: Volume, points: Mapping[str, ArrayLike], cavity: Cavity | None = None) -> Alignment:
    """`aligned`, or `refused` with the reason if the points cannot be this head's."""
    marks = {name: Landmark(np.asarray(points[name], float), 1.0) for name in NAMES}
    cavity = cavity or find_cavity(volume)
    if cavity is None:
        return Alignment.refused(no_head())
    try:
        return Alignment("aligned", None, _checked_frame(volume, cavity, points_of(marks)), marks, cavity.centre)
    except Refusal as refusal:
        return Alignment.refused(refusal, marks, cavity.centre)


def crossing_deg(points: Floats) -> float:
    """The angle between the line of the eyes and that of the canals; 0 if either has no length."""
    eyes, canals = points[::2] - points[1::2]
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(eyes, canals)), eyes @ canals)))


def _checked_frame(volume: Volume, cavity: Cavity, points: Floats) -> HeadFrame:
    for name, point in zip(NAMES, points, strict=True):
        if np.isnan(volume.sample(Grid.around(point, np.eye(3), OUTSIDE_MM, 3))).all():
            raise Refusal("landmark_outside_scan", f"The {spoken(name)} lies outside the scan, so it is only a guess.")
        if np.sum(np.linalg.norm(cavity.points - point, axis=1) < IN_BRAIN_MM) >= IN_BRAIN_CELLS:
            raise Refusal("landmarks_off_head", f"The point for the {spoken(name)} lies in the brain.")
    if crossing_deg(points) > MOST_CROSSED_DEG:
        raise Refusal("landmarks_disagree", "The line of the eyes crosses that of the canals. Check each point's side.")
    check_distances(points)
    frame = HeadFrame.from_points(points)
    offset = frame.patient_to_head(cavity.centre)
    if abs(offset[0]) > CANALS_TO_CAVITY_MM[0] or np.linalg.norm(offset) > CANALS_TO_CAVITY_MM[1]:
        raise Refusal("landmarks_off_head", "The points do not lie on this head. Check that they are from this scan.")
    if frame.axes[1, 1] < BACKWARDS and frame.axes[0, 0] > 0:
        raise Refusal("landmarks_disagree", "The eyes lie behind the ear canals. Check which point is which.")
    side = vault_side(volume, frame, cavity) or 1  # where the cavity cannot tell, as after surgery, the person has
    if side < 0 and frame.axes[2, 2] < 0:
        raise Refusal("sides_swapped", "Left and right are swapped. Left is the patient's left.")
    check_orientation(frame, side)
    midplane = base_midplane(volume, frame)
    tilt = np.degrees(np.arccos(min(1.0, midplane.normal @ frame.axes[0])))
    if midplane.match > CLEAR_MATCH and tilt > MOST_TILT_DEG:
        raise Refusal("landmarks_disagree", f"The points are tilted {tilt:.0f} degrees against the skull. Check each.")
    return frame
