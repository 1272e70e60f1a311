"""Finds a sideways step between neighbouring slices, which the patient's moving leaves."""

import numpy as np
from scipy import ndimage

from appliance.alignment.agreement import disagree
from appliance.geometry.arrays import Floats
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import spread_slices

CELL_MM, SOLID_CELLS, TISSUE_HU = 2.0, 5, -300
"""Tissue thinner than these cells, such as an ear or the head holder, is not part of the outline."""
NEAR_MM = 25.0
"""Steps further than this above or below the landmarks do not bear on the frame."""
FLANKS = (10, 90)
LEAST_CELLS, TREND_SLICES = 500, 5
MOST_STEP_MM = 5.0
"""The training heads stay under 4, in any pose."""


def largest_step(volume: Volume, points: Floats, left: Floats) -> float:
    """In mm along `left`, among the slices near `points`. Both flanks must move alike: an arm nearby moves one."""
    stack, heights = volume.stack, points @ volume.stack.normal
    chosen = spread_slices(stack.depths)
    chosen = chosen[(stack.depths[chosen] > heights.min() - NEAR_MM) & (stack.depths[chosen] < heights.max() + NEAR_MM)]
    across, down = np.maximum(1, np.round(CELL_MM / np.array(stack.pixel_mm))).astype(int)
    solid = ndimage.minimum_filter(volume.hu[chosen, ::down, ::across] > TISSUE_HU, (1, SOLID_CELLS, SOLID_CELLS))
    per_cell = (stack.pixel_steps @ left * (across, down))[::-1]
    flanks = [
        np.percentile(np.argwhere(plane) @ per_cell, FLANKS) + stack.origins[k] @ left
        for k, plane in zip(chosen, solid, strict=True)
        if plane.sum() >= LEAST_CELLS
    ]
    if len(flanks) < TREND_SLICES:
        return 0.0
    steps = np.diff(flanks, axis=0)
    steps -= ndimage.median_filter(steps, (TREND_SLICES, 1), mode="mirror")
    return float(np.max(np.abs(steps.mean(axis=1)) - np.ptp(steps, axis=1)))


def check_stillness(volume: Volume, points: Floats, left: Floats) -> None:
    if (step := largest_step(volume, points, left)) > MOST_STEP_MM:
        raise disagree(f"The head jumps {step:.0f} mm sideways between two slices.")
