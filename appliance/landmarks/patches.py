"""The one definition of a refiner's input, and the last look at each landmark."""

from dataclasses import dataclass, replace

import numpy as np

from appliance.geometry.arrays import AIR_HU, Floats
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.landmarks.points import CANALS, EYES, Landmarks
from engines.base import Engine
from engines.refiner import PATCH_SHAPE, Refiner

SHIFTS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 2
"""In voxels. A refiner's small errors repeat with its stride, and average out over these."""
REFINER_SHARE = 0.7
"""The detector keeps the rest: their errors differ, so the mix beats either in cross-validation."""
FURTHEST_MOVE_MM = 4.0
"""The detector sees the whole head, so a refiner may adjust its answer but not overturn it."""


@dataclass(frozen=True)
class Patch:
    """A cube in the head's axes. The right side is mirrored, so that one network serves both."""

    landmarks: tuple[str, ...]
    voxel_mm: float
    middle_mm: tuple[float, float, float] = (0, 0, 0)
    """From the landmark: outwards, backwards and upwards."""

    def locate(self, volume: Volume, refiner: Refiner, name: str, guess: Floats, head_axes: Floats) -> Floats:
        axes = side_axes(name, head_axes)
        moves = []
        for shift in SHIFTS:
            middle = guess + (self.middle_mm + shift * self.voxel_mm) @ axes
            grid = Grid.around(middle, axes, self.voxel_mm, PATCH_SHAPE)
            moves.append(shift + refiner.locate(np.fmax(volume.sample(grid), AIR_HU)))
        return guess + np.mean(moves, axis=0) * self.voxel_mm @ axes


PATCHES = {"eye": Patch(EYES, 1.5), "canal": Patch(CANALS, 1.5)}
"""By the name of the model's refiner. Stored models depend on these."""


def side_axes(name: str, head_axes: Floats) -> Floats:
    """Rows outwards, backwards and upwards, for the side that a landmark is on."""
    return head_axes * [[1 if name.startswith("left") else -1], [1], [1]]


def refine(volume: Volume, engine: Engine, seen: Landmarks, head_axes: Floats) -> Landmarks:
    """A landmark for which the model has no refiner stays where the detector put it."""
    refined = dict(seen)
    for kind, refiner in engine.refiners.items():
        for name in seen.keys() & PATCHES[kind].landmarks:
            guess = seen[name].point
            move = PATCHES[kind].locate(volume, refiner, name, guess, head_axes) - guess
            apart = float(np.linalg.norm(move))
            share = REFINER_SHARE * FURTHEST_MOVE_MM / max(apart, FURTHEST_MOVE_MM)
            refined[name] = replace(seen[name], point=guess + share * move, refiner_apart_mm=apart)
    return refined
