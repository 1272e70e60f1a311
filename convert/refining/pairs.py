"""Two patches of one made-up patient, as two scanners would show the same landmark."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from appliance.geometry.arrays import Floats
from appliance.geometry.frame import angles_to_axes
from appliance.landmarks.patches import Patch, side_axes
from appliance.landmarks.points import NAMES
from convert.refining.network import patch_voxels
from convert.refining.surroundings import Surroundings
from convert.training.scanner import metal, vary_contrast
from convert.training.views import sample_voxels
from engines.refiner import PATCH_SHAPE

TURN_DEG, SHEAR = 5.0, 0.03
WAVES, WAVE_PER_VOXEL, WAVE_HEIGHT_MM = 4, 0.1, 0.7
REAL_SHARE_OF_THIN = 0.6
NOISE_FIELDS, MOST_NOISE_HU, METAL_SHARE = 64, 50.0, 0.05

Change = Callable[[torch.Tensor, torch.Tensor, np.random.Generator], torch.Tensor]
"""From a patch's HU, and each voxel's (3, ...) millimetres from the landmark, to other HU."""


@dataclass(frozen=True)
class Lesson:
    """What one refiner has to cope with."""

    patch: Patch
    guess_mm: float
    """The standard deviation, on each axis, of the guess that it starts from."""
    rigid_mm: tuple[float, float]
    """The tissue within the first radius slides against that beyond the second, so it must be looked at itself."""
    slide_mm: float
    change_patient: Change
    change_scan: Change
    steadiness: float
    """The weight of a pair's agreeing with each other, against that of agreeing with the label."""


class Example(NamedTuple):
    hu: torch.Tensor
    offset: Floats
    """The right answer, in voxels."""
    is_thin: bool


@dataclass(frozen=True, eq=False)
class PairSampler:
    pool: Sequence[Surroundings]
    chances: Floats
    lesson: Lesson

    def __call__(self, rng: np.random.Generator) -> list[Example]:
        place = self.pool[rng.choice(len(self.pool), p=self.chances)]
        first, second = rng.integers(1, len(place.scans), size=2)
        if not place.is_thin or rng.random() < REAL_SHARE_OF_THIN:
            first = 0
        patient = rng.integers(2**32)
        return [self._example(place, scan, np.random.default_rng(patient), rng) for scan in (first, second)]

    def _example(
        self, place: Surroundings, number: int, patient: np.random.Generator, rng: np.random.Generator
    ) -> Example:
        """`patient` draws the same anatomy for both patches of a pair, and `rng` whatever differs between them."""
        lesson, scan = self.lesson, place.scans[number]
        tensor, voxel_mm = scan.hu.new_tensor, lesson.patch.voxel_mm
        offset = rng.normal(0, lesson.guess_mm, 3)
        local = _voxels(scan.hu.device) * voxel_mm + tensor(lesson.patch.middle_mm - offset)[:, None]
        steps = _shape(patient) @ side_axes(place.name, scan.frame.axes) @ scan.grid.axes.T / scan.grid.spacing
        landmark = scan.grid.patient_to_index(scan.points[NAMES.index(place.name)])
        size = np.array(scan.grid.size)
        where = tensor(2 * steps / size).T @ self._warp(local, patient) + tensor((2 * landmark + 1) / size - 1)[:, None]
        hu = sample_voxels(scan.hu, where.T.reshape(*PATCH_SHAPE, 3))
        local = local.reshape(3, *PATCH_SHAPE)
        hu = _vary_scanner(lesson.change_patient(hu, local, patient), local, rng)
        return Example(lesson.change_scan(hu, local, rng), offset / voxel_mm, place.is_thin)

    def _warp(self, local: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """Leaves the landmark where it is."""
        lesson, tensor = self.lesson, local.new_tensor
        waves = tensor(rng.normal(0, WAVE_PER_VOXEL / lesson.patch.voxel_mm, (WAVES, 3)))
        phases = tensor(rng.uniform(0, 2 * np.pi, (WAVES, 1)))
        heights = tensor(rng.normal(0, WAVE_HEIGHT_MM, (3, WAVES)))
        inner, outer = lesson.rigid_mm
        outside = ((distances(local) - inner) / (outer - inner)).clamp(0, 1)
        slide = tensor(rng.normal(0, lesson.slide_mm, (3, 1)))
        return local + heights @ ((waves @ local + phases).sin() - phases.sin()) + slide * outside


def distances(local: torch.Tensor) -> torch.Tensor:
    return local.square().sum(dim=0).sqrt()


def _shape(rng: np.random.Generator) -> Floats:
    """Another size and build, in a frame that is a few degrees off."""
    scale = np.exp(rng.uniform(-0.12, 0.15) + rng.uniform(-0.08, 0.08, 3))
    return angles_to_axes(*rng.normal(0, TURN_DEG, 3)) @ (np.diag(scale) + rng.normal(0, SHEAR, (3, 3)))


def _vary_scanner(hu: torch.Tensor, local: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    hu = vary_contrast(hu, rng) + _noise(hu.device)[rng.integers(NOISE_FIELDS)] * (rng.random() ** 3 * MOST_NOISE_HU)
    if rng.random() < METAL_SHARE:
        across, down, above = local - local.new_tensor(rng.normal(0, (20, 20, 8)))[:, None, None, None]
        hu += metal(across, down, rng) * (above.abs() < rng.uniform(2, 8))
    return hu


@cache
def _voxels(device: torch.device) -> torch.Tensor:
    return patch_voxels().flatten(1).to(device)


@cache
def _noise(device: torch.device) -> torch.Tensor:
    """Half of it white and half grainy. Drawing it afresh for each patch would slow training by a tenth."""
    white = torch.randn(NOISE_FIELDS, 1, *PATCH_SHAPE, generator=torch.Generator().manual_seed(0))
    grainy = 4 * torch.nn.functional.avg_pool3d(white[::2], 3, stride=1, padding=1)
    return torch.cat([white[1::2], grainy])[:, 0].to(device)
