"""Scores a detector's raw output against the expected boxes, as PASCAL VOC does since 2010."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from appliance.geometry.arrays import Floats, Mask
from appliance.landmarks.points import NAMES
from engines.base import Tensor
from engines.card import ModelCard

MATCH_IOU = 0.5
SUPPRESS_IOU = 0.5
LEAST_SCORE = 0.001
MOST_BOXES = 10
"""For one class on one plane. An untrained network offers hundreds."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """One class's detections, from the most confident down."""

    scores: Floats
    hits: Mask
    expected: int

    @property
    def precision(self) -> Floats:
        return np.cumsum(self.hits) / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> Floats:
        return np.cumsum(self.hits) / max(self.expected, 1)

    @property
    def f1(self) -> Floats:
        return 2 * np.cumsum(self.hits) / (np.arange(1, len(self.hits) + 1) + self.expected)

    @property
    def average_precision(self) -> float:
        best_ahead = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(best_ahead[self.hits].sum() / max(self.expected, 1))

    def at(self, threshold: float) -> tuple[float, float, float]:
        """Precision, recall and F1 of the detections that score `threshold` or more."""
        last = int((self.scores >= threshold).sum()) - 1
        return (float(self.precision[last]), float(self.recall[last]), float(self.f1[last])) if last >= 0 else (0, 0, 0)


def rank(planes: Iterable[tuple[Tensor, Floats]], card: ModelCard) -> dict[str, Ranking]:
    """Each plane is its (8, anchors) output and its rows of (landmark, x, y, width, height)."""
    found: dict[str, list[tuple[float, bool]]] = {name: [] for name in NAMES}
    expected = dict.fromkeys(NAMES, 0)
    for output, boxes in planes:
        for index, name in enumerate(NAMES):
            unmatched = boxes[boxes[:, 0] == index, 1:]
            expected[name] += len(unmatched)
            for box, score in _suppress(output[:4].T.astype(float), output[4 + card.classes.index(name)]):
                overlaps = iou(box, unmatched)
                hit = bool(overlaps.max(initial=0) >= MATCH_IOU)
                found[name].append((score, hit))
                if hit:
                    unmatched = np.delete(unmatched, overlaps.argmax(), axis=0)
    rankings = {}
    for name, detections in found.items():
        scores, hits = np.reshape(sorted(detections, key=lambda detection: -detection[0]), (-1, 2)).T
        rankings[name] = Ranking(scores, hits.astype(bool), expected[name])
    return rankings


def iou(box: Floats, others: Floats) -> Floats:
    """Boxes are (x, y, width, height), with x and y at the centre."""
    low = np.maximum(box[:2] - box[2:] / 2, others[:, :2] - others[:, 2:] / 2)
    high = np.minimum(box[:2] + box[2:] / 2, others[:, :2] + others[:, 2:] / 2)
    shared = (high - low).clip(0).prod(axis=1)
    return shared / np.maximum(box[2:].prod() + others[:, 2:].prod(axis=1) - shared, np.finfo(float).tiny)


def _suppress(boxes: Floats, scores: Tensor) -> list[tuple[Floats, float]]:
    order = np.argsort(-scores)[: (scores >= LEAST_SCORE).sum()]
    kept: list[tuple[Floats, float]] = []
    while len(order) and len(kept) < MOST_BOXES:
        best, order = order[0], order[1:]
        kept.append((boxes[best], float(scores[best])))
        order = order[iou(boxes[best], boxes[order]) < SUPPRESS_IOU]
    return kept
