"""Where a training plane lies in a head, and the cut itself."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import torch
from torch.nn import functional

from appliance.geometry.arrays import AIR_HU, Floats
from appliance.geometry.frame import angles_to_axes
from convert.boxes import OTHER_SIDE
from convert.training.heads import TrainingHead
from engines.card import ModelCard

TILT_DEG = (45.0, 25.0, 35.0)
STRAIGHT_SHARE, STRAIGHT_TILT = 0.4, 0.1
"""The last pass, which sets the angles, sees an almost straight head."""
AIMED_SHARE, AIMED_WITHIN_REACHES = 0.6, 1.4
"""Most planes pass near a landmark, some just too far from it for a box."""
HEIGHT_MM = 115.0
OFF_CENTRE_MM = 11.0
WAVES, WAVE_PER_MM, WAVE_HEIGHT_MM = 4, 0.03, 1.5
WARP_ITERATIONS = 8
KNOTS = 33
"""The warp is smooth, so it is computed on this many points a side and interpolated."""


@dataclass(frozen=True, eq=False)
class View:
    """Maps plane coordinates (mm along the columns, along the rows, and above the plane) to patient coordinates."""

    origin: Floats
    steps: Floats
    """Rows: the move in the patient for one millimetre of each plane coordinate. Left-handed in a mirror."""
    shift: Floats = field(default_factory=lambda: np.zeros(3))
    waves: Floats = field(default_factory=lambda: np.zeros((0, 7)))
    """A sine warp a row: its wave vector, its phase, and its displacement."""

    def plane_to_patient(self, points: Floats) -> Floats:
        shifted = points + self.shift
        return self.origin + shifted @ self.steps + self._warp(shifted)

    def patient_to_plane(self, points: Floats) -> Floats:
        inverse, shifted = np.linalg.inv(self.steps), np.zeros_like(points)
        for _ in range(WARP_ITERATIONS):
            shifted = (points - self.origin - self._warp(shifted)) @ inverse
        return shifted - self.shift

    def marks(self, points: Floats) -> Floats:
        """The four landmarks in plane coordinates. In a mirror, the left ones are the right ones."""
        marks = self.patient_to_plane(points)
        return marks[OTHER_SIDE] if np.linalg.det(self.steps) < 0 else marks

    def _warp(self, points: Floats) -> Floats:
        return np.sin(points @ self.waves[:, :3].T + self.waves[:, 3]) @ self.waves[:, 4:]


def random_view(head: TrainingHead, card: ModelCard, size: int, rng: np.random.Generator) -> View:
    """Another patient in another pose: turned, scaled, sheared, warped and, half of the time, mirrored."""
    tilt = STRAIGHT_TILT if rng.random() < STRAIGHT_SHARE else np.sqrt(rng.random())
    pose = angles_to_axes(*rng.uniform(-1, 1, 3) * TILT_DEG * tilt)
    infant = rng.uniform(0, 0.3) if rng.random() < 0.1 else 0.0
    scale = np.exp(rng.uniform(-0.14, 0.14) + rng.uniform(-0.09, 0.09, 3) + infant) * (rng.choice((-1, 1)), 1, 1)
    shape = np.diag(scale) + rng.normal(0, 0.025, (3, 3))
    waves = rng.normal(0, [WAVE_PER_MM] * 3 + [2 * np.pi] + [WAVE_HEIGHT_MM] * 3, (WAVES, 7))
    view = View(head.frame.origin, pose @ shape @ head.frame.axes, waves=waves)

    target = view.patient_to_plane(head.points[rng.integers(len(head.points))])
    if np.isfinite(target).all() and rng.random() < AIMED_SHARE:
        height = target[2] + rng.uniform(-1, 1) * AIMED_WITHIN_REACHES * card.reach_mm
    else:
        height = rng.uniform(-1, 1) * rng.random() ** 0.3 * HEIGHT_MM
    slack = (card.input_size - size) / 2 * card.mm_per_pixel  # a small plane leans toward its landmark
    lean = np.nan_to_num(target[:2]).clip(-slack, slack) * np.sqrt(rng.random(2))
    return replace(view, shift=np.array([*lean + rng.normal(0, OFF_CENTRE_MM, 2), height]))


def plane_knots(card: ModelCard, size: int) -> Floats:
    """(3, KNOTS, KNOTS, 3): plane coordinates over each channel, from its first pixel's centre to its last's."""
    along = np.linspace(-1, 1, KNOTS) * (size - 1) / 2 * card.mm_per_pixel
    z, y, x = np.meshgrid(card.channel_offsets_mm, along, along, indexing="ij")
    return np.stack([x, y, z], axis=-1)


def between_knots(values: Floats, size: int, device: torch.device) -> torch.Tensor:
    """(3, KNOTS, KNOTS, n) -> (3, size, size, n)."""
    knots = torch.from_numpy(values).to(device, torch.float32).permute(0, 3, 1, 2)
    weights = _knot_weights(size, device)
    return (weights.T @ (knots @ weights)).permute(0, 2, 3, 1)


@cache
def _knot_weights(size: int, device: torch.device) -> torch.Tensor:
    """(KNOTS, size): linear interpolation as a matrix, which is several times as fast as `interpolate`."""
    return functional.interpolate(torch.eye(KNOTS, device=device)[None], size, mode="linear", align_corners=True)[0]


def cut(head: TrainingHead, view: View, card: ModelCard, size: int) -> torch.Tensor:
    """(3, size, size) HU, as `Volume.sample` gives them: linear, out to the faces of the outermost voxels."""
    index = head.grid.patient_to_index(view.plane_to_patient(plane_knots(card, size)))
    return sample_voxels(head.hu, between_knots((2 * index + 1) / head.grid.size - 1, size, head.hu.device))


def sample_voxels(voxels: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    """`where` is (..., 3), from -1 to 1 between the scan's faces. Beyond them is air."""
    hu = functional.grid_sample(voxels[None, None], where[None], padding_mode="border", align_corners=False)[0, 0]
    x, y, z = where.abs().unbind(dim=-1)
    return hu.masked_fill_(torch.maximum(torch.maximum(x, y), z) > 1, AIR_HU)


def to_grey(hu: torch.Tensor, card: ModelCard) -> torch.Tensor:
    """The card's window."""
    grey = torch.full_like(hu, card.window_out[0])
    for low, high, rise in zip(card.window_hu, card.window_hu[1:], np.diff(card.window_out), strict=False):
        grey.add_(hu.clamp(low, high).sub_(low), alpha=float(rise) / (high - low))
    return grey
