"""Picks one pass through the patient from parallel images that may hold several."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from appliance.errors import Refusal
from appliance.intake.records import Image

SAME_PLACE_MM = 0.05
SHORTEST_MEAN_RUN = 4
"""Runs that are shorter on average mean that the numbers say nothing about the order of scanning."""
CLASH_STEPS = 0.55
"""A slice this close to one of another pass shows the same anatomy."""
SEAM_MM = 10.0
"""Passes that share no more than this are consecutive blocks of one scan."""
AS_LONG = 0.9
ALTERNATION_RATIO = 1.4
"""Steps that alternate by more than this are not rounding."""


class Slice(NamedTuple):
    depth: float
    image: Image


Pass = list[Slice]


def one_pass(slices: Sequence[Slice]) -> Pass:
    """The longest pass (of equals the densest, then the latest) with the blocks that continue it, by rising depth."""
    passes = [sorted(each, key=_depth) for each in _split(slices)]
    steps = [after.depth - before.depth for each in passes for before, after in pairwise(each)]
    step = float(np.median(steps)) if steps else 0.0
    longest = max(map(_length, passes))
    *others, chosen = sorted(passes, key=lambda each: (_length(each) >= AS_LONG * longest, len(each)))
    for other in reversed(others):
        fresh = _clear_of(chosen, other, step)
        shared = len(other) - len(fresh)
        if shared < len(fresh) and shared * step <= SEAM_MM + SAME_PLACE_MM:
            chosen = sorted(chosen + fresh, key=_depth)
    if _is_interleaved(chosen):
        raise Refusal(
            "overlapping_acquisitions",
            "The series holds overlapping scans, and nothing in the headers tells them apart. Export each by itself.",
        )
    return chosen


def _split(slices: Sequence[Slice]) -> list[Pass]:
    """The passes in the order of scanning."""
    if sweeps := _sweeps(slices):
        return sweeps
    # Some scanners number each rotation as an acquisition.
    by_acquisition = len({image.acquisition for _, image in slices}) * SHORTEST_MEAN_RUN <= len(slices)
    groups = defaultdict(list)
    for each in slices:
        image = each.image
        groups[image.acquisition if by_acquisition else (), image.kernel, image.thickness_mm, image.image_type].append(
            each
        )
    return [sweep for key in sorted(groups) for sweep in _sweeps(groups[key]) or [groups[key]]]


def _sweeps(slices: Sequence[Slice]) -> list[Pass]:
    """Runs in one direction, in the order of the images' numbers. Empty if the numbers give no such order."""
    numbered = {(each.image.acquisition, each.image.number or 0): each for each in slices}
    if len(numbered) < len(slices):
        return []
    sweeps: list[Pass] = []
    for _, each in sorted(numbered.items()):
        if sweeps and _continues(sweeps[-1], each):
            sweeps[-1].append(each)
        else:
            sweeps.append([each])
    return sweeps if len(sweeps) * SHORTEST_MEAN_RUN <= len(slices) else []


def _continues(sweep: Pass, each: Slice) -> bool:
    move = each.depth - sweep[-1].depth
    return abs(move) > SAME_PLACE_MM and move * (sweep[-1].depth - sweep[0].depth) >= 0


def _clear_of(chosen: Pass, other: Pass, step: float) -> Pass:
    taken = np.array([-np.inf, *map(_depth, chosen), np.inf])
    depths = np.array(list(map(_depth, other)))
    above = np.searchsorted(taken, depths)
    distances = np.minimum(taken[above] - depths, depths - taken[above - 1])
    reach = max(CLASH_STEPS * min(step, other[0].image.thickness_mm or step), SAME_PLACE_MM)
    return [each for each, distance in zip(other, distances, strict=True) if distance > reach]


def _is_interleaved(chosen: Pass) -> bool:
    """Whether positions repeat, numbers repeat out of order, or short and long steps take turns within a slice."""
    steps = np.diff(list(map(_depth, chosen)))
    if (steps <= SAME_PLACE_MM).any():
        return True
    if len(steps) < SHORTEST_MEAN_RUN:
        return False
    numbers = np.array([image.number or 0 for _, image in chosen])
    repeating = SHORTEST_MEAN_RUN <= len(set(numbers)) < len(numbers) - SHORTEST_MEAN_RUN
    moves = np.diff(numbers)
    if repeating and max(np.mean(moves == 1), np.mean(moves == -1)) < 0.75:
        return True
    short, long = np.minimum(steps[:-1], steps[1:]), np.maximum(steps[:-1], steps[1:])
    within_a_slice = short + long <= chosen[0].image.thickness_mm + SAME_PLACE_MM
    return bool(np.mean(within_a_slice & (long > ALTERNATION_RATIO * short + SAME_PLACE_MM)) > 0.5)


def _depth(each: Slice) -> float:
    return each.depth


def _length(each: Pass) -> float:
    return each[-1].depth - each[0].depth
