"""Scans the synthetic head in any pose on any stack of slices, so that the true answer is known exactly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from appliance.demo import anatomy
from appliance.demo.surroundings import BODY_STEP_MM, body_below, head_holder
from appliance.geometry.arrays import AIR_HU, Floats, Mask, SampledHU
from appliance.geometry.frame import HeadFrame, angles_to_axes
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Volume
from appliance.landmarks.points import NAMES

MIDDLE = np.array([0.0, -12.0, 48.0])
"""The middle of the cranial cavity in the head's frame. The scalp is 85 mm above it, and the chin 150 below."""
NOISE_HU = 4.0
SAMPLE_STEP_MM = 1.5
"""A voxel of the head is the mean of samples at most this far apart."""


@dataclass(frozen=True, eq=False)
class Phantom:
    """A scan and its truth, in patient coordinates."""

    volume: Volume
    landmarks: dict[str, Floats]
    frame: HeadFrame
    marker: Floats
    """The centre of a bead of `anatomy.MARKER_HU` on the left temple."""


def axial_stack(pixel_mm: float = 1.0, slice_mm: float = 2.0, matrix: int = 256, slices: int = 90) -> Stack:
    """Even, untilted slices centred on (0, 0, 0)."""
    return Stack.of_grid(Grid.around(np.zeros(3), np.eye(3), (pixel_mm, pixel_mm, slice_mm), (matrix, matrix, slices)))


def scan_head(
    stack: Stack,
    pose: Sequence[float] = (0.0, 0.0, 0.0),
    centre: ArrayLike = (0.0, 0.0, 0.0),
    seed: int = 0,
    *,
    holder: bool = False,
    body: bool = False,
) -> Phantom:
    """`pose` is pitch, roll and yaw in degrees, about MIDDLE, which lies at `centre`. The seed sets the noise."""
    axes, middle = angles_to_axes(*pose), np.asarray(centre, float)
    frame = HeadFrame(axes, middle - MIDDLE @ axes)
    hu, grid = anatomy.head()
    scene = [Volume.of_grid(hu, replace(grid, origin=frame.head_to_patient(grid.origin), axes=axes))]
    if holder:
        scene += head_holder(middle)
    if body:
        scene.append(body_below(frame.head_to_patient(anatomy.NECK_END)))

    # Drawing noise for every voxel would take as long as the scan, so slices take theirs from one pool.
    random, pixels = np.random.default_rng(seed), stack.rows * stack.columns
    noise = NOISE_HU * random.standard_normal(2 * pixels, np.float32)
    scan = np.empty((len(stack), stack.rows, stack.columns), np.int16)
    reached = np.array([_slices_through(part, stack) for part in scene])
    for k, start in enumerate(random.integers(pixels, size=len(stack))):
        plane = _scan_slice(compress(scene, reached[:, k]), stack, k, SAMPLE_STEP_MM if reached[0, k] else BODY_STEP_MM)
        scan[k] = np.rint(plane + noise[start : start + pixels].reshape(plane.shape))

    points = [np.multiply(point, (side, 1, 1)) for point in (anatomy.EYE, anatomy.EAC) for side in (1, -1)]
    landmarks = dict(zip(NAMES, frame.head_to_patient(points), strict=True))
    return Phantom(Volume(scan, stack), landmarks, frame, frame.head_to_patient(anatomy.MARKER))


def _slices_through(part: Volume, stack: Stack) -> Mask:
    depths = part.stack.corners() @ stack.normal
    return (stack.depths > depths.min() - stack.thickness_mm) & (stack.depths < depths.max() + stack.thickness_mm)


def _scan_slice(scene: Iterable[Volume], stack: Stack, k: int, sample_step_mm: float) -> SampledHU:
    voxel_mm = np.array([*stack.pixel_mm, stack.thickness_mm])
    across, down, _ = samples = np.ceil(voxel_mm / sample_step_mm).astype(int)
    centre = stack.origins[k] + np.array([stack.columns - 1, stack.rows - 1]) / 2 @ stack.pixel_steps
    axes = np.array([stack.along_row, stack.along_column, stack.normal])
    grid = Grid.around(centre, axes, voxel_mm / samples, samples * (stack.columns, stack.rows, 1))
    hu = np.full(grid.size[::-1], AIR_HU, np.float32)
    for part in scene:
        np.fmax(hu, part.sample(grid), out=hu)
    plane = hu.mean(axis=0)
    return np.mean([plane[j::down, i::across] for j in range(down) for i in range(across)], axis=0)
