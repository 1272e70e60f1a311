"""Whether the slices hold the whole brain."""

from typing import Literal

import numpy as np

from appliance.geometry.arrays import Floats
from appliance.geometry.stack import Stack
from appliance.landmarks.cavity import Cavity
from appliance.outbox.result import Coverage

WIDE_CUT = 0.25
"""An end slice that holds more than this share of the cavity's widest section cuts widely through it."""

Side = Literal["top", "base", "front", "back", "left", "right"]
SIDES: tuple[tuple[Side, Side], ...] = (("right", "left"), ("front", "back"), ("base", "top"))


def side_towards(direction: Floats) -> Side:
    axis = int(np.abs(direction).argmax())
    return SIDES[axis][int(direction[axis] > 0)]


def measure_coverage(stack: Stack, cavity: Cavity, missing_slices: int) -> Coverage:
    ends = zip(cavity.end_areas_cm2, (-stack.normal, stack.normal), strict=True)
    cut_off = [side_towards(outwards) for area, outwards in ends if area > WIDE_CUT * cavity.widest_cm2]
    return Coverage(cut_off=cut_off, missing_slices=missing_slices)
