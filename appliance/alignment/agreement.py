"""Holds the landmarks against each other and against the symmetry of the skull base."""

from dataclasses import dataclass

import numpy as np

from appliance.errors import Refusal
from appliance.geometry.arrays import Floats, unit
from appliance.geometry.frame import HeadFrame, axes_from
from appliance.geometry.stack import Stack
from appliance.landmarks.symmetry import Midplane

LEAST_MATCH, LEAST_MATCH_ALONE = 0.7, 0.78
"""Where symmetry only checks the landmarks, and where it alone gives roll and yaw."""
MOST_TILT_DEG = 3.5
MOST_EYE_SKEW_MM, MOST_CANAL_SKEW_MM, MOST_OFF_MIDLINE_MM = 9.5, 7.0, 5.5
"""Just above what the most lopsided of the training heads show."""
HEALTHY_SKEW_MM = 2.25
"""Healthy eyes lie up to this far out of line, and then their own frame is nearer the labels than the symmetry is."""
DISCOUNT = 2.0
"""Each further millimetre takes this many off the skew. A steeper rule would magnify the noise of its measurement."""
HEIGHT_TRUST = (1.5, 5.0), (1.0, 0.7)
"""By slice thickness: how much of a difference in height counts towards the skew."""
LOPSIDED_HEAD_MM = (3.0, 3.8)
"""With the canals this skewed too, the whole head is lopsided, and its symmetry is no better a guide."""


@dataclass(frozen=True)
class Agreement:
    """How far the four landmarks are from being mirror images in the midplane."""

    eye_skew_mm: float
    """How far one eye lies above or behind the other."""
    canal_skew_mm: float
    off_midline_mm: float
    roll_deg: float
    yaw_deg: float
    slice_mm: float
    certain_eye_skew_mm: float
    """Without the part that thick slices can explain."""

    @classmethod
    def measure(cls, points: Floats, midplane: Midplane, stack: Stack) -> "Agreement":
        axes = HeadFrame.from_points(points).axes
        eyes, canals = np.linalg.norm(np.cross(points[::2] - points[1::2], midplane.normal), axis=1)
        off_midline = np.abs(midplane.offset((points[::2] + points[1::2]) / 2)).max()
        yaw, roll = np.degrees(np.arcsin(axes[1:] @ midplane.normal))
        _, behind, above = axes_from(midplane.normal, axes[1]) @ (points[0] - points[1])
        return cls(
            float(eyes),
            float(canals),
            float(off_midline),
            float(roll),
            float(yaw),
            stack.slice_mm,
            float(np.hypot(behind, above * np.interp(stack.slice_mm, *HEIGHT_TRUST))),
        )

    @property
    def globe_displacement(self) -> float:
        """From 0 to 1: the share of the eyes' skew that is put down to a displaced globe."""
        displaced = min(1.0, DISCOUNT * (1 - HEALTHY_SKEW_MM / max(self.certain_eye_skew_mm, HEALTHY_SKEW_MM)))
        return float(displaced * np.interp(self.canal_skew_mm, LOPSIDED_HEAD_MM, (1, 0)))


def disagree(what: str) -> Refusal:
    return Refusal(
        "landmarks_disagree",
        f"{what} The patient may have moved, or slices may be missing. "
        "Read the original series, or place the landmarks by hand.",
    )


def check_symmetry(midplane: Midplane, least_match: float = LEAST_MATCH) -> None:
    if midplane.match < least_match:
        raise disagree("The two sides of the skull do not mirror each other.")


def check_pairs(agreement: Agreement) -> None:
    for excess, most, what in (
        (agreement.eye_skew_mm, MOST_EYE_SKEW_MM, "The eyes are {:.0f} mm out of line with each other."),
        (
            agreement.canal_skew_mm,
            MOST_CANAL_SKEW_MM,
            "The ear canals are {:.0f} mm out of line with each other.",
        ),
        (agreement.off_midline_mm, MOST_OFF_MIDLINE_MM, "The landmarks lie {:.0f} mm off the middle of the head."),
    ):
        if excess > most:
            raise disagree(what.format(excess))


def reconcile(points: Floats, midplane: Midplane, agreement: Agreement) -> HeadFrame:
    """The landmarks' frame, unless a displaced globe would tilt it."""
    check_symmetry(midplane)
    frame, tilt = HeadFrame.from_points(points), np.hypot(agreement.roll_deg, agreement.yaw_deg)
    check_pairs(agreement)
    by_the_globe = np.degrees(agreement.eye_skew_mm / np.linalg.norm(np.sum(points[::2] - points[1::2], axis=0)))
    share = agreement.globe_displacement * by_the_globe / max(tilt, by_the_globe, 1e-9)
    if (1 - share) * tilt > MOST_TILT_DEG:
        raise disagree(f"The landmarks are tilted {tilt:.1f} degrees against the skull.")
    left = unit((1 - share) * frame.axes[0] + share * midplane.normal)
    return HeadFrame(axes_from(left, frame.axes[1]), frame.origin)
