"""The detector's passes: a sweep of the whole head, then close looks along the orbitomeatal plane."""

import numpy as np

from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from appliance.geometry.volume import Volume
from appliance.landmarks.planes import cut_planes
from appliance.landmarks.votes import Votes, read_votes
from engines.base import Engine

SWEEP_STEP_MM = 3.0
USUAL_SPAN_MM, WIDE_SPAN_MM = (-99.0, 30.0), (-114.0, 66.0)
"""Heights from the middle of the cranial cavity: where eyes and canals lie in a whole head, and in a cropped one."""
FORWARD_MM = 8.0
"""Planes are centred this far in front of the canals, as in training."""
CLOSE_STEP_MM, CLOSE_PLANES = 1.0, 8
SQUARE_STEP_REACHES = 0.45
"""Square boxes give a height only by where they stop, so the planes must reach past that on both sides."""
JITTER_PIXELS = 4
"""Half the detector's finest stride."""


def sweep(
    volume: Volume,
    engine: Engine,
    axes: Floats,
    centre: Floats,
    step_mm: float = SWEEP_STEP_MM,
    span_mm: tuple[float, float] = USUAL_SPAN_MM,
) -> Votes:
    card = engine.model.card
    step_mm = min(step_mm, card.reach_mm)
    heights = (volume.stack.corners() - centre) @ axes[2]
    low, high = np.clip([heights.min(), heights.max()], *span_mm)
    middle = centre + np.array([0, -FORWARD_MM, (low + high) / 2]) @ axes
    planes = cut_planes(volume, card, axes, middle, step_mm, int((high - low) / step_mm) + 1)
    return read_votes(engine.detect(planes.images), planes.grid, card)


def look_closely(volume: Volume, engine: Engine, frame: HeadFrame) -> Votes:
    """Planes around the frame's own, each seen as it is and mirrored.

    The detector's small errors repeat with its stride and differ by side. Shifting each view by a few pixels, and
    mirroring, lets them average out.
    """
    card = engine.model.card
    centre = frame.head_to_patient((0, -FORWARD_MM, 0))
    step_mm = CLOSE_STEP_MM if card.box == "depth_coded" else SQUARE_STEP_REACHES * card.reach_mm
    planes = cut_planes(volume, card, frame.axes, centre, step_mm, CLOSE_PLANES, margin=JITTER_PIXELS)
    turn = np.arange(CLOSE_PLANES)
    shifts = np.stack([3 * turn, 5 * turn + turn // 4], axis=1) % (2 * JITTER_PIXELS)
    size = card.input_size
    views = [
        image[:, y : y + size, x : x + size]
        for images in (planes.images, planes.images[..., ::-1])
        for image, (x, y) in zip(images, shifts, strict=True)
    ]
    boxes = engine.detect(np.stack(views))
    boxes[:, :2] += np.tile(shifts, (2, 1))[..., None]
    direct, mirrored = np.split(boxes, 2)
    mirrored[:, 0] = planes.grid.size[0] - mirrored[:, 0]
    return read_votes(direct, planes.grid, card) + read_votes(mirrored, planes.grid, card).sides_swapped()


def every_slice(volume: Volume, engine: Engine, centre: Floats) -> Votes:
    """One plane in each slice as scanned, which is the paper's way. Stacks that are not axial are cut axially."""
    stack, card = volume.stack, engine.model.card
    up = stack.normal * np.sign(stack.normal[2])
    if up[2] < np.sqrt(0.5):
        return sweep(volume, engine, np.eye(3), centre, stack.step_mm, WIDE_SPAN_MM)
    posterior = np.cross(up, (1, 0, 0)) / np.linalg.norm(np.cross(up, (1, 0, 0)))
    axes = np.array([np.cross(posterior, up), posterior, up])
    middles = centre - FORWARD_MM * posterior + np.outer((stack.origins - centre) @ up, up)
    planes = [cut_planes(volume, card, axes, middle, SWEEP_STEP_MM, 1) for middle in middles]
    boxes = engine.detect(np.concatenate([plane.images for plane in planes]))
    votes = [read_votes(found[None], plane.grid, card) for found, plane in zip(boxes, planes, strict=True)]
    return sum(votes[1:], start=votes[0])
