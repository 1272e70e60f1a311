"""Whether one head gives one frame however it lies and however it is sliced. No labels are involved."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from tqdm import tqdm

from appliance.geometry.frame import angles_to_axes, degrees_between
from convert.dataset import LabelledHead
from convert.evaluation.rescan import Subject, rescan
from convert.frame_metrics import Spread, align_volume
from engines.base import Engine

THIN_MM, THICK_MM, MOST_TURN_DEG = 1.5, 5.0, 35.0


class Repeatability(BaseModel):
    heads: list[str]
    reposed_deg: Spread | None
    resliced_deg: Spread | None
    worst_resliced_deg: dict[str, float]
    """By head, since a model repeats better on a head that it was trained on."""
    not_aligned: int

    def __str__(self) -> str:
        return (
            f"repeatability on {', '.join(self.heads)}; {self.not_aligned} not aligned\n"
            f"re-posed, degrees: {self.reposed_deg}\n"
            f"re-posed and re-sliced to {THICK_MM:.0f} mm, degrees: {self.resliced_deg}"
            + "".join(f"\n  {name}: worst {worst:.2f}" for name, worst in self.worst_resliced_deg.items())
        )


def measure_repeatability(engine: Engine, heads: Sequence[LabelledHead], poses: int, seed: int) -> Repeatability:
    random = np.random.default_rng(seed)
    thin = [head for head in heads if head.slice_mm <= THIN_MM]
    reposed: list[float | None] = []
    resliced: list[float | None] = []
    for head in tqdm(thin, "repeatability", disable=None):
        subject = Subject(head.read_volume(), head.point_array)
        reference = align_volume(subject.volume, engine)
        for _ in range(poses):
            turn = angles_to_axes(*random.uniform(-MOST_TURN_DEG, MOST_TURN_DEG, 3))
            for errors, slice_mm in ((reposed, 1.0), (resliced, THICK_MM)):
                found = align_volume(rescan(subject, turn, slice_mm, random.random()).volume, engine)
                if found.frame and reference.frame and found.status == reference.status == "aligned":
                    errors.append(degrees_between(found.frame.axes, reference.frame.axes @ turn))
                else:
                    errors.append(None)
    return Repeatability(
        heads=[head.name for head in thin],
        reposed_deg=Spread.of(reposed),
        resliced_deg=Spread.of(resliced),
        worst_resliced_deg={
            head.name: spread.worst
            for number, head in enumerate(thin)
            if (spread := Spread.of(resliced[number * poses : (number + 1) * poses]))
        },
        not_aligned=[*reposed, *resliced].count(None),
    )
