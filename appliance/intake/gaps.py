"""Tells missing slices from the uneven spacing that a protocol chose."""

from bisect import bisect
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from appliance.errors import Refusal
from appliance.geometry.arrays import Floats
from appliance.intake.records import Image

MAX_UNMEASURED_MM = 3.05
"""A wider hole would make a whole 3 mm reading slab out of interpolation."""
MAX_STEP_MM = 12.5
"""No head protocol leaves more between slices."""
JUMP = 1.6
"""A step this many times the steps on both sides of it has lost a slice."""
LEAST_SHARE = 0.6
"""A skipped number is a lost slice only if it leaves this much of a step for each number."""
NEIGHBOURS = 3
FEW_MISSING, MOST_MISSING_SHARE = 5, 0.1
"""Narrow gaps are too many when they exceed both."""


class Gap(NamedTuple):
    after: int
    """The index of the slice below it."""
    missing: int
    unmeasured_mm: float
    description: str

    @property
    def could_hide_anatomy(self) -> bool:
        return self.unmeasured_mm > MAX_UNMEASURED_MM


def find_gaps(images: Sequence[Image], depths: Floats, left_out: Collection[Image]) -> list[Gap]:
    """`images` are in stack order. The numbers of those `left_out` of the stack do not count as missing."""
    steps = np.diff(depths)
    strides = _strides(images, left_out, float(np.median(steps)))
    paces = steps if strides is None else steps / strides
    suspects = steps > min(paces.min() / LEAST_SHARE, MAX_STEP_MM)
    gaps = []
    for k in np.flatnonzero(suspects if strides is None else suspects | (strides > 1)).tolist():
        sides = [side for side in (paces[max(0, k - NEIGHBOURS) : k], paces[k + 1 : k + 1 + NEIGHBOURS]) if len(side)]
        sides = sides or [paces]
        # Consecutive numbers vouch for any step that recurs nearby. Without them it must be the usual one there.
        usual = min(max(np.sort(side)[(len(side) - 1) // 2 if strides is None else -1] for side in sides), MAX_STEP_MM)
        missing = 0
        if strides is not None and paces[k] >= LEAST_SHARE * min(np.median(side) for side in sides):
            missing = int(strides[k]) - 1
        if steps[k] > min(JUMP * usual, MAX_STEP_MM):
            missing = missing or max(1, round(steps[k] / usual) - 1)
        if missing:
            gaps.append(_gap(images[k], images[k + 1], k, missing, float(steps[k])))
    return gaps


def check_gaps(gaps: Sequence[Gap], present: int) -> None:
    missing = sum(gap.missing for gap in gaps)
    if any(gap.could_hide_anatomy for gap in gaps) or missing > max(FEW_MISSING, MOST_MISSING_SHARE * present):
        widest = max(gaps, key=lambda gap: gap.unmeasured_mm)
        in_all = f" In all, {missing} are missing from {len(gaps)} places." if len(gaps) > 1 else ""
        raise Refusal(
            "missing_slices", f"{widest.description}{in_all} That could hide anatomy. Export the series again."
        )


def _strides(images: Sequence[Image], left_out: Collection[Image], step: float) -> Floats | None:
    """How many numbers lie between neighbours, in units of the least. None unless the numbers follow the positions."""
    numbers = [image.number or 0 for image in images]
    others = sorted({image.number or 0 for image in left_out}.difference(numbers))
    strides = np.diff([float(number - bisect(others, number)) for number in numbers])
    if not ((strides > 0).all() or (strides < 0).all()):
        return None
    least, thickness = np.abs(strides).min(), images[0].thickness_mm
    # Numbers may count in tens. If they skip just what would fill wide holes, the export has been thinned out.
    thinned = step - thickness > MAX_UNMEASURED_MM and 0 < least * thickness < JUMP * step
    return np.rint(np.abs(strides) / (1 if thinned else least))


def _gap(below: Image, above: Image, after: int, missing: int, step: float) -> Gap:
    unmeasured = max(0.0, step - max(step / (missing + 1), (below.thickness_mm + above.thickness_mm) / 2))
    if below.number != above.number and below.number is not None and above.number is not None:
        where = "images {} and {}".format(*sorted((below.number, above.number)))
    else:
        where = f"slices {after + 1} and {after + 2} of the stack"
    what = "1 slice is" if missing == 1 else f"{missing} slices are"
    return Gap(after, missing, unmeasured, f"{what} missing between {where}, leaving {unmeasured:.1f} mm unmeasured.")
