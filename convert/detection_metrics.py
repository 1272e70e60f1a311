"""The paper's detection metrics, from the ONNX model alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from appliance.errors import UsageError
from appliance.geometry.arrays import Floats
from appliance.geometry.volume import Volume
from appliance.landmarks.planes import Images, Planes, cut_planes
from convert.average_precision import Ranking, rank
from convert.boxes import expected_boxes
from convert.cost import Cost, count_cost
from convert.dataset import LabelledHead
from engines.base import Engine, Tensor
from engines.card import ModelCard

PLANE_STEP_MM = 3.0
CONFIDENCE = 0.5
"""The score at which precision, recall and F1 are read."""

Examples = Iterable[tuple[Images, Sequence[Floats]]]
"""Batches of planes, with the expected boxes of each plane."""


class ClassMetrics(BaseModel):
    boxes: int
    ap: float
    precision: float
    recall: float
    f1: float


class DetectionMetrics(BaseModel):
    """At an IoU of 0.5. The means are over the classes that the labels hold."""

    classes: dict[str, ClassMetrics]
    map50: float
    precision: float
    recall: float
    f1: float
    parameters: int
    gflops: float
    memory_access_mb: float
    pei: float
    """mAP per million parameters."""
    cpei: float
    """mAP per GFLOP."""


def evaluate_detector(engine: Engine, heads: Sequence[LabelledHead], out: Path | None = None) -> DetectionMetrics:
    """Scores axial planes through the whole of each scan. Draws the curves into the folder `out`."""
    model = engine.model
    return score(engine.detect, head_examples(heads, model.card), model.card, count_cost(model.data), out)


def head_examples(heads: Sequence[LabelledHead], card: ModelCard) -> Iterator[tuple[Images, list[Floats]]]:
    for head in heads:
        middle = np.mean(list(head.points.values()), axis=0) if head.is_complete else None
        planes = axial_planes(head.read_volume(), card, middle, PLANE_STEP_MM)
        yield planes.images, boxes_on(planes, head, card)


def axial_planes(volume: Volume, card: ModelCard, middle: Floats | None, step_mm: float) -> Planes:
    """From the bottom of the scan to its top, centred over `middle`, or else over the scan."""
    corners = volume.stack.corners()
    low, high = corners.min(axis=0), corners.max(axis=0)
    centre = (low + high) / 2
    if middle is not None:
        centre[:2] = middle[:2]
    return cut_planes(volume, card, np.eye(3), centre, step_mm, max(1, round((high[2] - low[2]) / step_mm)))


def boxes_on(planes: Planes, head: LabelledHead, card: ModelCard) -> list[Floats]:
    grids = (planes.grid.slices(k, k + 1) for k in range(len(planes.images)))
    return [expected_boxes((head.point_array - grid.centre) @ grid.axes.T, card, card.input_size) for grid in grids]


def score(
    detect: Callable[[Tensor], Tensor], examples: Examples, card: ModelCard, cost: Cost, out: Path | None = None
) -> DetectionMetrics:
    planes = (plane for images, boxes in examples for plane in zip(detect(images), boxes, strict=True))
    rankings = {name: ranking for name, ranking in rank(planes, card).items() if ranking.expected}
    if not rankings:
        raise UsageError("these heads have no landmark within their scans, so there is no box to score")
    if out:
        from convert.curves import draw_curves

        draw_curves(rankings, out)
    return _summarise(rankings, cost)


def format_metrics(metrics: DetectionMetrics) -> str:
    rows = [(name, str(one.boxes), one.ap, one.precision, one.recall, one.f1) for name, one in metrics.classes.items()]
    rows.append(("mean", "", metrics.map50, metrics.precision, metrics.recall, metrics.f1))
    return "\n".join(
        [
            f"{'class':10}{'boxes':>6}" + "".join(f"{title:>11}" for title in ("AP50", "precision", "recall", "F1")),
            *(f"{name:10}{boxes:>6}" + "".join(f"{value:11.4f}" for value in values) for name, boxes, *values in rows),
            f"{metrics.parameters / 1e6:.2f} M parameters, {metrics.gflops:.2f} GFLOPs and "
            f"{metrics.memory_access_mb:.1f} MB of memory access a plane; "
            f"PEI {metrics.pei:.4f}, CPEI {metrics.cpei:.4f}",
        ]
    )


def _summarise(rankings: Mapping[str, Ranking], cost: Cost) -> DetectionMetrics:
    classes = {}
    for name, ranking in rankings.items():
        precision, recall, f1 = ranking.at(CONFIDENCE)
        classes[name] = ClassMetrics(
            boxes=ranking.expected, ap=ranking.average_precision, precision=precision, recall=recall, f1=f1
        )
    map50 = fmean(one.ap for one in classes.values())
    return DetectionMetrics(
        classes=classes,
        map50=map50,
        precision=fmean(one.precision for one in classes.values()),
        recall=fmean(one.recall for one in classes.values()),
        f1=fmean(one.f1 for one in classes.values()),
        **cost._asdict(),
        pei=map50 / (cost.parameters / 1e6),
        cpei=map50 / cost.gflops,
    )
