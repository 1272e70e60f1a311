"""Labelled heads in the memory of the training device, with thick-slice scans made from the thin ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from appliance.geometry.arrays import AIR_HU, Floats
from appliance.geometry.frame import HeadFrame, angles_to_axes
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.landmarks.labels import enclosing_grid
from convert.dataset import LabelledHead, check_labels
from convert.evaluation.rescan import Subject, rescan

FINEST_MM = 0.75
"""Finer scans are resampled to this, which the detector's pixels cannot tell apart, to bound the memory."""
REACH_MM = 170.0
"""No training plane looks much further than this from the middle of the head."""
MIDDLE_AHEAD_OF_CANALS_MM = 8.0

THIN_MM = 1.5
THIN_SHARE = 0.4
"""Thin scans have the sharpest labels and alone can be re-sliced, so they get at least this share of the draws."""
RESLICED_SHARE = 0.65
RESLICED_SCANS = 72
RESLICED_PER_HEAD = 24
PLANES_PER_RESLICED_SCAN = 500
"""A short run would never look at most of the re-sliced scans, so it makes fewer."""
RESLICED_THICKNESSES_MM = (2, 3, 4, 5, 5, 5, 5, 6)
RESLICED_TILT_DEG = (35.0, 25.0, 35.0)


@dataclass(frozen=True, eq=False)
class TrainingHead:
    hu: torch.Tensor
    """float32 (slices, rows, columns), with air where nothing was scanned."""
    grid: Grid
    points: Floats
    """(4, 3), NaN for a landmark that the scan lacks."""
    frame: HeadFrame
    """Its origin is the middle of the head, in the orbitomeatal plane."""


def to_device(volume: Volume, points: Floats, device: torch.device) -> TrainingHead:
    whole = enclosing_grid(volume.stack)
    frame = _middle_frame(points, whole)
    spacing = np.maximum(whole.spacing, FINEST_MM)
    middle, reach = whole.patient_to_index(frame.origin), REACH_MM / whole.spacing
    first = np.clip(np.floor(middle - reach), 0, np.array(whole.size) - 1)
    last = np.clip(np.ceil(middle + reach), first, np.array(whole.size) - 1)
    columns, rows, slices = ((last - first) * (whole.spacing / spacing) + 1).astype(int).tolist()
    grid = Grid(whole.index_to_patient(first), whole.axes, spacing, (columns, rows, slices))
    return TrainingHead(torch.from_numpy(np.fmax(volume.sample(grid), AIR_HU)).to(device), grid, points, frame)


def reslice(subject: Subject, rng: np.random.Generator, device: torch.device) -> TrainingHead:
    """The head as if it had lain otherwise in a scanner that averages over thick slices."""
    turn = subject.frame.axes.T @ angles_to_axes(*rng.uniform(-1, 1, 3) * RESLICED_TILT_DEG)
    thick = rescan(subject, turn, rng.choice(RESLICED_THICKNESSES_MM), rng.random())
    return to_device(thick.volume, thick.points, device)


def load_pool(
    heads: Sequence[LabelledHead], planes: int, seed: int, device: torch.device
) -> tuple[list[TrainingHead], Floats]:
    """The scans for a run of `planes` planes, and the chance of drawing each."""
    rng = np.random.default_rng(seed)
    thin = [head for head in heads if head.slice_mm <= THIN_MM and head.is_complete]
    thin_share = max(THIN_SHARE, len(thin) / len(heads))
    wanted = min(RESLICED_SCANS, planes // PLANES_PER_RESLICED_SCAN)
    copies = int(np.clip(wanted // max(len(thin), 1), 1, RESLICED_PER_HEAD))
    pool, chances = [], []
    for head in tqdm(heads, "reading", unit="head", disable=None, leave=False):
        volume = head.read_volume()
        check_labels(head, volume)
        pool.append(to_device(volume, head.point_array, device))
        if head in thin:
            pool += [reslice(Subject(volume, head.point_array), rng, device) for _ in range(copies)]
            chances += [thin_share / len(thin) * p for p in (1 - RESLICED_SHARE, *[RESLICED_SHARE / copies] * copies)]
        else:
            chances.append((1 - thin_share) / (len(heads) - len(thin)))
    return pool, np.array(chances) / sum(chances)


def _middle_frame(points: Floats, grid: Grid) -> HeadFrame:
    known = points[np.isfinite(points).all(axis=1)]
    if len(known) < len(points):
        height = known[:, 2].mean() - grid.centre[2] if len(known) else 0.0
        return HeadFrame(np.eye(3), grid.centre + np.array([0, 0, height]))
    frame = HeadFrame.from_points(points)
    return HeadFrame(frame.axes, frame.head_to_patient((0, -MIDDLE_AHEAD_OF_CANALS_MM, 0)))
