"""A seeded set of hard cases, to show that omline is never confidently wrong and that its uncertainty is honest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from tqdm import tqdm

from convert.dataset import LabelledHead
from convert.evaluation.hardships import HARDSHIPS
from convert.evaluation.rescan import Subject
from convert.frame_metrics import HeadScore, Spread, align_volume, score
from engines.base import Engine

WRONG_DEG = 3.0
SHOWN_MARGIN_MM = 5.0
"""A case shows a landmark if the scan reaches this far past it on every side."""
ANGLES = ("pitch", "roll", "yaw")


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    subject: Subject

    @property
    def shows_all(self) -> bool:
        stack = self.subject.volume.stack
        around = self.subject.points[:, None] + SHOWN_MARGIN_MM * np.vstack([np.eye(3), -np.eye(3)])
        index, size = stack.patient_to_index(around), np.array([stack.columns, stack.rows, len(stack)])
        return HARDSHIPS[self.kind].keeps_landmarks and bool(((index > -0.5) & (index < size - 0.5)).all())


class CaseScore(HeadScore):
    kind: str
    shows_all: bool

    @property
    def is_wrong(self) -> bool:
        return self.status == "aligned" and (HARDSHIPS[self.kind].must_refuse or (self.frame_deg or 0) > WRONG_DEG)


class StressReport(BaseModel):
    cases: list[CaseScore]

    def __str__(self) -> str:
        shown = [case for case in self.cases if case.shows_all]
        aligned = sum(case.status == "aligned" for case in shown)
        lines = [
            f"{len(self.cases)} cases; {sum(case.is_wrong for case in self.cases)} aligned and wrong",
            f"aligned: {aligned} of the {len(shown)} that show all four landmarks ({aligned / max(1, len(shown)):.1%})",
            f"{'':16} aligned partial refused  frame error, degrees",
        ]
        for kind in HARDSHIPS:
            cases = [case for case in self.cases if case.kind == kind]
            counts = Counter(case.status for case in cases)
            errors = Spread.of(case.frame_deg for case in cases) or ""
            lines.append(f"{kind:16} {counts['aligned']:7} {counts['partial']:7} {counts['refused']:7}  {errors}")
        return "\n".join([*lines, *self._partial_errors(), *self._calibration()])

    def _of_heads(self) -> list[CaseScore]:
        """The cases that have a true frame to be measured against."""
        return [case for case in self.cases if not HARDSHIPS[case.kind].must_refuse]

    def _partial_errors(self) -> Iterator[str]:
        for angle in ANGLES:
            pairs = _stated_and_real([case for case in self._of_heads() if case.status == "partial"], [angle])
            if spread := Spread.of(pairs[:, 1]):
                yield f"partial, {angle} error, degrees: {spread}"

    def _calibration(self) -> Iterator[str]:
        pairs = _stated_and_real(self._of_heads(), ANGLES)
        if len(pairs) >= 5:
            yield "angles in fifths by uncertainty: stated and real RMS degrees, share within twice the stated"
            for fifth in np.array_split(pairs[pairs[:, 0].argsort()], 5):
                stated, real = np.sqrt((fifth**2).mean(axis=0))
                yield f"  {stated:.2f}  {real:.2f}  {(fifth[:, 1] <= 2 * fifth[:, 0]).mean():.0%}"


def make_cases(heads: Sequence[LabelledHead], count: int, seed: int) -> Iterator[Case]:
    """Head by head, so that one volume is in memory at a time. A case depends only on the seed and its number."""
    kinds = [kind for kind, hardship in HARDSHIPS.items() for _ in range(hardship.share)]
    for head, numbers in zip(heads, np.array_split(np.arange(count), len(heads)), strict=True):
        clean = Subject(head.read_volume(), head.point_array)
        for number in numbers.tolist():
            kind = kinds[number % len(kinds)]
            yield Case(
                f"{head.name}#{number}", kind, HARDSHIPS[kind].apply(clean, np.random.default_rng([seed, number]))
            )


def run_stress(engine: Engine, heads: Sequence[LabelledHead], count: int, seed: int) -> StressReport:
    scores = []
    for case in tqdm(make_cases(heads, count, seed), "stress", count, disable=None):
        head = score(case.name, align_volume(case.subject.volume, engine, estimate_pitch=True), case.subject.points)
        scores.append(CaseScore(**dict(head), kind=case.kind, shows_all=case.shows_all))
    return StressReport(cases=scores)


def _stated_and_real(cases: Sequence[CaseScore], angles: Sequence[str]) -> np.ndarray:
    pairs = [
        (getattr(case.uncertainty_deg, angle), abs(error))
        for case in cases
        for angle in angles
        if case.uncertainty_deg and (error := getattr(case.angle_errors_deg, angle, None)) is not None
    ]
    return np.array(pairs).reshape(-1, 2)
