"""Boxes -> landmarks. Each box is a vote for a point in 3D, so no non-maximum suppression is needed."""

from dataclasses import dataclass, replace

import numpy as np

from appliance.geometry.arrays import Floats
from appliance.geometry.grid import Grid
from appliance.landmarks.points import NAMES, Landmark, Landmarks
from engines.card import ModelCard

LEAST_VOTE = 0.05
AGREE_MM = 6.0
SLAB_MM = 14.0
"""Square boxes agree across all the slices that show one globe."""


@dataclass(frozen=True, eq=False)
class Votes:
    points: Floats
    """(n, 3), in patient coordinates."""
    scores: Floats
    """(n, 4), in the order of NAMES."""
    unresolved: Floats
    """The planes' normal for square boxes, which do not say how far along it a landmark lies; else zero."""

    def __add__(self, other: "Votes") -> "Votes":
        return replace(
            self, points=np.vstack([self.points, other.points]), scores=np.vstack([self.scores, other.scores])
        )

    def distances(self, point: Floats) -> tuple[Floats, Floats]:
        """From `point` to each vote: in the directions that the boxes resolve, and in the one that they do not."""
        along = (self.points - point) @ self.unresolved
        return np.linalg.norm(self.points - point - np.outer(along, self.unresolved), axis=1), np.abs(along)

    def sides_swapped(self) -> "Votes":
        return replace(self, scores=self.scores[:, [1, 0, 3, 2]])


def read_votes(boxes: np.ndarray, grid: Grid, card: ModelCard) -> Votes:
    """`boxes` is the engine's (planes, 8, anchors), in pixels from the corner of the grid's planes."""
    plane, anchor = np.nonzero(boxes[:, 4:].max(axis=1) >= LEAST_VOTE)
    x, y, width, height, *scores = boxes[plane, :, anchor].astype(float).T
    depth_mm = np.log(width.clip(1) / height.clip(1)) / (2 * card.depth_gain) if card.box == "depth_coded" else 0.0
    index = np.stack([x - 0.5, y - 0.5, plane + depth_mm / grid.spacing[2]], axis=1)
    by_name = np.stack([scores[card.classes.index(name)] for name in NAMES], axis=1)
    return Votes(grid.index_to_patient(index), by_name, grid.axes[2] * (card.box == "square"))


def fuse(votes: Votes) -> Landmarks:
    """For each class, the weighted mean of the votes that agree with the strongest."""
    landmarks = {}
    for name, scores in zip(NAMES, votes.scores.T, strict=True):
        if not (scores >= LEAST_VOTE).any():
            continue
        top = scores.max()
        point = votes.points[scores.argmax()]
        for _ in range(2):  # the second round no longer depends on which vote happened to be strongest
            distance, along = votes.distances(point)
            weights = (scores - top / 2).clip(0) * (distance < AGREE_MM) * (along < SLAB_MM)
            point = np.average(votes.points, axis=0, weights=weights)
        spread = np.sqrt(np.average(votes.distances(point)[0] ** 2, weights=weights))
        landmarks[name] = Landmark(point, float(top), float(spread))
    return landmarks


def strongest(votes: Votes) -> Landmarks:
    """For each class, the one box of highest confidence."""
    return {
        name: Landmark(votes.points[scores.argmax()], float(scores.max()))
        for name, scores in zip(NAMES, votes.scores.T, strict=True)
        if (scores >= LEAST_VOTE).any()
    }
