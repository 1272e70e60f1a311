"""The part of each head around one kind of landmark, as it was scanned and as other protocols would show it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from appliance.geometry.arrays import AIR_HU, Floats, to_stored
from appliance.geometry.frame import angles_to_axes
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.landmarks.labels import enclosing_grid
from appliance.landmarks.patches import Patch
from convert.dataset import LabelledHead, check_labels
from convert.evaluation.rescan import Subject, rescan
from convert.training.heads import THIN_MM, TrainingHead, to_device
from engines.refiner import PATCH_SHAPE

FIELD_PATCHES = 1.7
"""A patch is turned, stretched and shifted, so it needs this many of its own widths around it."""
THIN_SHARE = 0.3
"""Only a thin scan shows what thick slices lose, so those get at least this share of the draws."""
THICKNESSES_MM = (2, 3, 4, 5, 5, 5, 5, 5, 6, 7.5, 10)
TILT_DEG = (50.0, 40.0, 40.0)
PATCHES_PER_COPY, MOST_COPIES_BYTES = 50, 1 << 30
UNSTEPPED_MM = 1.25


@dataclass(frozen=True, eq=False)
class Surroundings:
    name: str
    """Of the landmark."""
    scans: list[TrainingHead]
    """The first is the real one."""
    is_thin: bool


def load_surroundings(
    heads: Sequence[LabelledHead], patch: Patch, budget: int, seed: int, device: torch.device
) -> tuple[list[Surroundings], Floats]:
    """What a run of `budget` patches cuts them from, and the chance of drawing each."""
    rng = np.random.default_rng(seed)
    thin = np.array([head.slice_mm <= THIN_MM for head in heads])
    share = max(THIN_SHARE, thin.mean())
    chances = np.where(thin, share / max(thin.sum(), 1), (1 - share) / max((~thin).sum(), 1))
    chances /= chances.sum() * len(patch.landmarks)
    field_mm = FIELD_PATCHES * PATCH_SHAPE[0] * patch.voxel_mm
    copies = min(budget / PATCHES_PER_COPY, MOST_COPIES_BYTES / (1.5 * field_mm**3))
    pool = []
    for head, is_thin, chance in zip(tqdm(heads, "reading", disable=None, leave=False), thin, chances, strict=True):
        volume = head.read_volume()
        check_labels(head, volume)
        whole = to_device(volume, head.point_array, torch.device("cpu"))
        for name in patch.landmarks:
            middle = head.points[name] + (0, *patch.middle_mm[1:]) @ whole.frame.axes
            real = _around(whole, middle, np.sqrt(2) * field_mm)
            smooth = Subject(_unstepped(real), head.point_array)
            subjects = [_resliced(smooth, middle, field_mm, rng) for _ in range(int(np.ceil(copies * chance)))]
            scans = [to_device(one.volume, one.points, device) for one in (Subject(real, whole.points), *subjects)]
            pool.append(Surroundings(name, scans, bool(is_thin)))
    return pool, np.repeat(chances, len(patch.landmarks))


def _around(head: TrainingHead, middle: Floats, width_mm: float) -> Volume:
    """The head's own voxels, not resampled."""
    grid = head.grid
    index, reach = grid.patient_to_index(middle), width_mm / 2 / grid.spacing
    first = np.floor(index - reach).clip(0, np.array(grid.size) - 2).astype(int)
    (i, j, k), (columns, rows, slices) = first, np.ceil(index + reach).astype(int).clip(first + 1) + 1
    hu = to_stored(head.hu[k:slices, j:rows, i:columns].numpy().copy())
    return Volume.of_grid(hu, Grid(grid.index_to_patient(first), grid.axes, grid.spacing, hu.shape[::-1]))


def _unstepped(volume: Volume) -> Volume:
    """Thick slices by cubic interpolation, since slicing a linear one again would blur it three times over."""
    grid = enclosing_grid(volume.stack)
    parts = np.array([1, 1, round(grid.spacing[2] / UNSTEPPED_MM)])
    if parts[2] < 2:
        return volume
    fine = Grid.around(grid.centre, grid.axes, grid.spacing / parts, grid.size * parts)
    return Volume.of_grid(to_stored(np.fmax(volume.sample(fine, "cubic"), AIR_HU)), fine)


def _resliced(subject: Subject, middle: Floats, field_mm: float, rng: np.random.Generator) -> Subject:
    turn = subject.frame.axes.T @ angles_to_axes(*rng.uniform(-1, 1, 3) * TILT_DEG)
    return rescan(subject, turn, rng.choice(THICKNESSES_MM), rng.random() - 0.5, middle, field_mm)
