"""Errors in millimetres and degrees against the labels, through the appliance's own alignment."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import BaseModel

from appliance.alignment.align import align_head
from appliance.alignment.outcome import Alignment
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame, axes_to_angles, degrees_between
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import find_cavity
from appliance.landmarks.head_range import no_head
from appliance.landmarks.points import NAMES
from appliance.outbox.result import AnglesDeg, Status
from convert.dataset import LabelledHead
from engines.base import Engine


class Spread(BaseModel):
    count: int
    median: float
    p95: float
    worst: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        known = [value for value in values if value is not None]
        if not known:
            return None
        median, p95, worst = np.percentile(known, (50, 95, 100)).round(3).tolist()
        return cls(count=len(known), median=median, p95=p95, worst=worst)

    def __str__(self) -> str:
        return f"median {self.median:.2f}, p95 {self.p95:.2f}, worst {self.worst:.2f} (n = {self.count})"


class HeadScore(BaseModel):
    name: str
    status: Status
    reason: str | None
    frame_deg: float | None = None
    """The rotation between the found frame and the true one, if `aligned`."""
    angle_errors_deg: AnglesDeg | None = None
    uncertainty_deg: AnglesDeg | None = None
    landmark_mm: dict[str, float] = {}
    by_symmetry: bool = False
    """A lost landmark or a displaced globe made an `aligned` frame leave the four points, which the labels follow."""


class FrameReport(BaseModel):
    heads: list[HeadScore]
    outcomes: dict[str, int]
    frame_deg: Spread | None
    landmark_mm: dict[str, Spread | None]

    @classmethod
    def of(cls, heads: list[HeadScore]) -> "FrameReport":
        return cls(
            heads=heads,
            outcomes=Counter(f"{head.status} ({head.reason})" if head.reason else head.status for head in heads),
            frame_deg=Spread.of(head.frame_deg for head in heads),
            landmark_mm={name: Spread.of(head.landmark_mm.get(name) for head in heads) for name in NAMES},
        )

    def __str__(self) -> str:
        lines = [
            "outcomes: " + ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items())),
            f"frame error, degrees: {self.frame_deg or 'none aligned'}",
            *(f"{name}, mm: {spread}" for name, spread in self.landmark_mm.items() if spread),
        ]
        if names := [head.name for head in self.heads if head.by_symmetry]:
            others = Spread.of(head.frame_deg for head in self.heads if not head.by_symmetry)
            lines.append(f"leaning on the skull's symmetry: {', '.join(names)}; frame error of the others: {others}")
        return "\n".join(lines)


def align_volume(volume: Volume, engine: Engine, method: str = "refined", *, estimate_pitch: bool = False) -> Alignment:
    cavity = find_cavity(volume)
    if cavity is None:
        return Alignment.refused(no_head())
    return align_head(volume, cavity, engine, method, estimate_pitch=estimate_pitch)


def score(name: str, found: Alignment, truth: Floats) -> HeadScore:
    """`truth` is (4, 3), with NaN for a landmark that has no label."""
    result = HeadScore(name=name, status=found.status, reason=found.reason.code if found.reason else None)
    result.landmark_mm = {
        key: float(np.linalg.norm(found.landmarks[key].point - point))
        for key, point in zip(NAMES, truth, strict=True)
        if key in found.landmarks and found.status != "refused" and np.isfinite(point).all()
    }
    if found.frame is None or not np.isfinite(truth).all():
        return result
    true_axes = HeadFrame.from_points(truth).axes
    result.uncertainty_deg = found.uncertainty
    if found.status == "aligned":
        result.by_symmetry = bool(found.notes)
        result.frame_deg = degrees_between(found.frame.axes, true_axes)
        result.angle_errors_deg = AnglesDeg(**axes_to_angles(found.frame.axes @ true_axes.T)._asdict())
    else:
        mine, true = found.frame.angles, axes_to_angles(true_axes)
        pitch = mine.pitch - true.pitch if found.pitch_estimated else None
        result.angle_errors_deg = AnglesDeg(pitch=pitch, roll=mine.roll - true.roll, yaw=mine.yaw - true.yaw)
    return result


def evaluate_frames(engine: Engine, heads: Sequence[LabelledHead], method: str = "refined") -> FrameReport:
    return FrameReport.of(
        [score(head.name, align_volume(head.read_volume(), engine, method), head.point_array) for head in heads]
    )
