"""Boxes -> landmarks. Each box is a vote for a point in 3D, so no non-maximum suppression is needed."""

from dataclasses import dataclass

import numpy as np

from appliance.geometry.arrays import Floats
from appliance.geometry.grid import Grid
from appliance.landmarks.points import NAMES, Landmark, Landmarks
from engines.card import ModelCard

LEAST_VOTE = 0.05
AGREE_MM = 6.0


@dataclass(frozen=True, eq=False)
class Votes:
    points: Floats
    """(n, 3), in patient coordinates."""
    scores: Floats
    """(n, 4), in the order of NAMES."""

    def __add__(self, other: "Votes") -> "Votes":
        return Votes(np.vstack([self.points, other.points]), np.vstack([self.scores, other.scores]))

    def sides_swapped(self) -> "Votes":
        return Votes(self.points, self.scores[:, [1, 0, 3, 2]])


def read_votes(boxes: np.ndarray, grid: Grid, card: ModelCard) -> Votes:
    """`boxes` is the engine's (planes, 8, anchors), in pixels from the corner of the grid's planes."""
    plane, anchor = np.nonzero(boxes[:, 4:].max(axis=1) >= LEAST_VOTE)
    x, y, width, height, *scores = boxes[plane, :, anchor].astype(float).T
    depth_mm = np.log(width.clip(1) / height.clip(1)) / (2 * card.depth_gain) if card.box == "depth_coded" else 0.0
    index = np.stack([x - 0.5, y - 0.5, plane + depth_mm / grid.spacing[2]], axis=1)
    return Votes(grid.index_to_patient(index), np.stack([scores[card.classes.index(name)] for name in NAMES], axis=1))


def fuse(votes: Votes) -> Landmarks:
    """For each class, the weighted mean of the votes that agree with the strongest."""
    landmarks = {}
    for name, scores in zip(NAMES, votes.scores.T, strict=True):
        if not (scores >= LEAST_VOTE).any():
            continue
        top = scores.max()
        point = votes.points[scores.argmax()]
        for _ in range(2):  # the second round no longer depends on which vote happened to be strongest
            distance = np.linalg.norm(votes.points - point, axis=1)
            weights = (scores - top / 2).clip(0) * (distance < AGREE_MM)
            point = np.average(votes.points, axis=0, weights=weights)
        spread = np.sqrt(np.average(np.sum((votes.points - point) ** 2, axis=1), weights=weights))
        landmarks[name] = Landmark(point, float(top), float(spread))
    return landmarks


def strongest(votes: Votes) -> Landmarks:
    """For each class, the one box of highest confidence."""
    return {
        name: Landmark(votes.points[scores.argmax()], float(scores.max()))
        for name, scores in zip(NAMES, votes.scores.T, strict=True)
        if (scores >= LEAST_VOTE).any()
    }
