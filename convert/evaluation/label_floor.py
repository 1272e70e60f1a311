"""How much of the error against the labels is the labels' own.

The skull's symmetry estimates roll and yaw without labels or detector. Where omline and the symmetry agree with each
other better than either does with the labels, the labels are the noisy one. The three differences give each one's own
variance, provided that their errors are independent, so a head whose frame leans on the symmetry is left out.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from appliance.geometry.frame import HeadFrame, degrees_between
from appliance.landmarks.symmetry import base_midplane
from convert.dataset import LabelledHead
from convert.frame_metrics import FrameReport

LEAST_HEADS, DRAWS = 8, 200
LABEL_NOISE_MM = (0.3, 0.5)
"""Per axis. 0.5 puts a label within 1 mm three times out of four."""


class LabelFloor(BaseModel):
    omline_to_labels_deg: float
    symmetry_to_labels_deg: float
    omline_to_symmetry_deg: float
    label_noise_mm: float
    """Per axis: the scatter that explains the labels' own error in roll and yaw."""
    perfect_median_deg: dict[float, float]
    """By label noise: the median frame error that a flawless aligner would score."""

    def __str__(self) -> str:
        perfect = ", ".join(f"{deg:.2f} degrees at {mm} mm" for mm, deg in self.perfect_median_deg.items())
        return (
            f"roll and yaw, RMS degrees: omline to labels {self.omline_to_labels_deg:.2f}, symmetry to labels "
            f"{self.symmetry_to_labels_deg:.2f}, omline to symmetry {self.omline_to_symmetry_deg:.2f}\n"
            f"so the labels scatter by about {self.label_noise_mm} mm along each axis\n"
            f"median of a flawless aligner, by the labels' noise per axis: {perfect}"
        )


def measure_label_floor(heads: Sequence[LabelledHead], frames: FrameReport) -> LabelFloor | None:
    independent = [head for head in frames.heads if head.status == "aligned" and not head.by_symmetry]
    errors = {head.name: head.angle_errors_deg for head in independent}
    if len(errors) < LEAST_HEADS:
        return None
    found, mirrored, widths = [], [], []
    for head in heads:
        if error := errors.get(head.name):
            frame = HeadFrame.from_points(head.point_array)
            yaw, lift = np.degrees(frame.axes[1:] @ base_midplane(head.read_volume(), frame).normal)
            found += [error.roll, error.yaw]
            mirrored += [-lift, yaw]
            widths.append(np.linalg.norm(np.sum(head.point_array[::2] - head.point_array[1::2], axis=0)))
    differences = np.array([found, mirrored, np.subtract(found, mirrored)])
    to_labels, symmetry_to_labels, to_symmetry = np.sqrt(np.mean(differences**2, axis=1)).tolist()
    own_deg = np.sqrt(np.clip((to_labels**2 + symmetry_to_labels**2 - to_symmetry**2) / 2, 0, to_labels**2))
    noise_mm = round(float(np.radians(own_deg) * np.mean(widths) / 2), 2)  # four points' noise, over both widths
    return LabelFloor(
        omline_to_labels_deg=to_labels,
        symmetry_to_labels_deg=symmetry_to_labels,
        omline_to_symmetry_deg=to_symmetry,
        label_noise_mm=noise_mm,
        perfect_median_deg={mm: _perfect_median(heads, mm) for mm in sorted({noise_mm, *LABEL_NOISE_MM})},
    )


def _perfect_median(heads: Sequence[LabelledHead], noise_mm: float) -> float:
    random = np.random.default_rng(0)
    errors = [
        degrees_between(HeadFrame.from_points(points).axes, HeadFrame.from_points(points + noise).axes)
        for points in (head.point_array for head in heads)
        for noise in random.normal(0, noise_mm, (DRAWS, 4, 3))
    ]
    return float(np.median(errors))
