"""What a scan can resolve, so that its reformats neither waste detail nor claim any."""

import numpy as np

from appliance.geometry.arrays import Floats
from appliance.geometry.stack import EVEN_TOLERANCE_MM, Stack

LOW_RESOLUTION_MM = 2.5
FINE_SHARE, COARSE_SHARE = 0.25, 0.9
"""Quantiles of the steps between slices. They find the parts of an uneven scan, and overlook a stray step."""
CROSS_STEP_MM = 1.0


def slice_mm(stack: Stack) -> float:
    """The thickness of the scan's coarsest part, or the step between its slices if that is more."""
    return max(stack.thickness_mm, _step(stack, COARSE_SHARE))


def is_low_resolution(stack: Stack) -> bool:
    return slice_mm(stack) > LOW_RESOLUTION_MM + EVEN_TOLERANCE_MM


def thickness_along(stack: Stack, axes: Floats, axis: int) -> float:
    """The least thickness that a plane across `axes[axis]` can honestly state."""
    if _faces(stack, axes) == axis:
        return slice_mm(stack)
    voxel = np.vstack([stack.pixel_steps, stack.normal * slice_mm(stack)])
    return float(np.linalg.norm(voxel @ axes[axis]))


def axial_step(stack: Stack, axes: Floats) -> float:
    """The source's own step. A direct coronal or sagittal scan resolves height by its pixels, so it gets a fine one."""
    step = _step(stack, FINE_SHARE)
    return step if _faces(stack, axes) == 2 else max(min(step, CROSS_STEP_MM), min(stack.pixel_mm))


def _faces(stack: Stack, axes: Floats) -> int:
    return int(np.abs(axes @ stack.normal).argmax())


def _step(stack: Stack, share: float) -> float:
    step = (
        np.diff(stack.depths).mean() if stack.is_even else np.quantile(np.diff(stack.depths), share, method="nearest")
    )
    return round(float(step), 3)
