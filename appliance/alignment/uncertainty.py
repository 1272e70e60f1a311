"""One standard deviation for each angle. The constants were set on training heads, by cross-validation."""

import numpy as np

from appliance.alignment.agreement import Agreement
from appliance.geometry.arrays import Floats, unit
from appliance.landmarks.points import CANALS, NAMES, PARTNER, Landmarks
from appliance.landmarks.symmetry import Midplane
from appliance.outbox.result import AnglesDeg

FLOOR_MM, PER_SLICE_MM, PER_SPREAD_MM, PER_APART_MM, PER_DOUBT_MM = 0.25, 0.06, 0.5, 0.25, 3.0
SYMMETRY_DEG, DISAGREEMENT_SHARE, SKEW_SHARE = 0.6, 0.3, 0.6
VAULT_DEG, BROW_DEG = 1.2, 1.5
PER_MISMATCH_DEG, PER_MISMATCH_WITH_CANALS_DEG = 25.0, 15.0


def frame_uncertainty(points: Floats, seen: Landmarks, agreement: Agreement) -> AnglesDeg:
    """Carries each landmark's scatter through the frame's levers. A mirrored landmark repeats its partner's error."""
    variances = []
    for name in NAMES:
        mark = seen.get(name) or seen[PARTNER[name]]
        terms = (
            FLOOR_MM,
            PER_SLICE_MM * agreement.slice_mm,
            PER_SPREAD_MM * mark.spread_mm,
            PER_APART_MM * mark.refiner_apart_mm,
            PER_DOUBT_MM * (1 - mark.confidence),
        )
        variances.append(np.sum(np.square(terms)) * (1 if name in seen else 3))
    scatter = np.sqrt(np.sum(variances))
    length = np.linalg.norm(points[2:].sum(axis=0) - points[:2].sum(axis=0))
    width = np.linalg.norm(points[::2].sum(axis=0) - points[1::2].sum(axis=0))
    # Of a skewed pair, one landmark is wrong or displaced, and nothing says which.
    lifts = np.cross(points[0] - points[1], points[2] - points[3]) @ unit(
        points[2:].sum(axis=0) - points[:2].sum(axis=0)
    )
    skew = SKEW_SHARE * lifts / np.linalg.norm(points[2] - points[3])
    across = np.degrees(scatter / width)
    borrowed = SYMMETRY_DEG * (1 if len(seen) < len(NAMES) else agreement.globe_displacement)
    return AnglesDeg(
        pitch=round(float(np.degrees(np.hypot(scatter, skew) / length)), 2),
        roll=round(float(np.linalg.norm([across, borrowed, DISAGREEMENT_SHARE * agreement.roll_deg])), 2),
        yaw=round(float(np.linalg.norm([across, borrowed, DISAGREEMENT_SHARE * agreement.yaw_deg])), 2),
    )


def symmetry_uncertainty(seen: Landmarks, midplane: Midplane, left: Floats, *, pitch_estimated: bool) -> AnglesDeg:
    """The less a skull mirrors itself, the worse its plane. If the canals pull `left` off it, either may be right."""
    per_mismatch = PER_MISMATCH_WITH_CANALS_DEG if seen.keys() >= set(CANALS) else PER_MISMATCH_DEG
    lopsided = np.hypot(SYMMETRY_DEG if seen else VAULT_DEG, per_mismatch * (1 - midplane.match))
    degrees = float(max(lopsided, np.degrees(np.linalg.norm(left - midplane.normal))))
    return AnglesDeg(pitch=BROW_DEG if pitch_estimated else None, roll=round(degrees, 2), yaw=round(degrees, 2))
