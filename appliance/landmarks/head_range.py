"""Cuts a long scan down to the slices of the head, from a few slices of each part."""

import numpy as np

from appliance.errors import Refusal
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import find_cavity

LONG_SCAN_MM = 330.0
SURVEY_STEP_MM = 8.0
BELOW_MM, ABOVE_MM = 190.0, 130.0
"""From the middle of the cranial cavity: past the chin and the scalp in any pose."""


def no_head() -> Refusal:
    return Refusal("no_head", "No skull was found in this series. If it is a head CT, check that the export is whole.")


def survey_slices(stack: Stack) -> slice | None:
    """The slices to read in search of the head; None if the scan is short enough to read whole."""
    if np.ptp(stack.depths) <= LONG_SCAN_MM or len(stack) < 4:
        return None
    return slice(None, None, int(np.clip(SURVEY_STEP_MM / stack.step_mm, 1, len(stack) // 3)))


def head_slices(stack: Stack, survey: Volume) -> slice:
    cavity = find_cavity(survey)
    if cavity is None:
        raise no_head()
    heights = (stack.depths - cavity.centre @ stack.normal) * (-1 if stack.normal[2] < 0 else 1)
    above = ABOVE_MM if abs(stack.normal[2]) > np.sqrt(0.5) else BELOW_MM
    kept = np.flatnonzero((heights > -BELOW_MM) & (heights < above))
    return slice(int(kept[0]), int(kept[-1]) + 1)
