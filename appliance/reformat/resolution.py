"""What a scan can resolve, so that its reformats neither waste detail nor claim any."""

import numpy as np

from appliance.geometry.arrays import Floats
from appliance.geometry.stack import EVEN_TOLERANCE_MM, Stack

LOW_RESOLUTION_MM = 2.5
CROSS_STEP_MM = 1.0


def is_low_resolution(stack: Stack) -> bool:
    return stack.slice_mm > LOW_RESOLUTION_MM + EVEN_TOLERANCE_MM


def thickness_along(stack: Stack, axes: Floats, axis: int) -> float:
    """The least thickness that a plane across `axes[axis]` can honestly state."""
    if _faces(stack, axes) == axis:
        return stack.slice_mm
    voxel = np.vstack([stack.pixel_steps, stack.normal * stack.slice_mm])
    return float(np.linalg.norm(voxel @ axes[axis]))


def axial_step(stack: Stack, axes: Floats) -> float:
    """The source's own step. A direct coronal or sagittal scan resolves height by its pixels, so it gets a fine one."""
    step = stack.fine_step_mm
    return step if _faces(stack, axes) == 2 else max(min(step, CROSS_STEP_MM), min(stack.pixel_mm))


def _faces(stack: Stack, axes: Floats) -> int:
    return int(np.abs(axes @ stack.normal).argmax())
