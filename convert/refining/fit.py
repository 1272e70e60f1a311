"""Trains one refiner, on the labels and on agreeing with itself across slice thicknesses."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from convert.dataset import LabelledHead
from convert.refining.network import RefinerNetwork
from convert.refining.pairs import Lesson, PairSampler
from convert.refining.surroundings import load_surroundings
from convert.training.loop import Schedule, Step, optimise
from convert.training.progress import show_progress

BATCH = 16
SCRATCH_RATE, FINE_TUNE_RATE = 2e-3, 2e-4
LABEL_MM, PAIR_MM, VOTE_MM = 0.4, 0.2, 1.0
"""Errors beyond these pull no harder, so a poor label does little harm."""
VOTE_WEIGHT, THICK_PAIR_WEIGHT = 0.15, 0.5
STEADY_FROM = 1 / 3
"""Agreement gains its weight over this share of a run from scratch: a network that sees nothing agrees perfectly."""


def fit_refiner(
    kind: str,
    lesson: Lesson,
    heads: Sequence[LabelledHead],
    start: bytes | None,
    budget: int,
    seed: int,
    device: torch.device,
    checkpoint: Path,
) -> bytes:
    """The refiner as ONNX, after `budget` patches. `start` is one to fine-tune."""
    torch.manual_seed(seed)
    network = RefinerNetwork.from_onnx(start) if start else RefinerNetwork()
    network.to(device, memory_format=torch.channels_last_3d).train()
    sampler = PairSampler(*load_surroundings(heads, lesson.patch, budget, seed, device), lesson)

    def loss(step: Step, rng: np.random.Generator) -> torch.Tensor:
        patches, offsets, thin = zip(*(one for _ in range(0, step.size, 2) for one in sampler(rng)), strict=True)
        answers, votes = network.vote(torch.stack(patches))
        truth, voxel_mm = answers.new_tensor(np.array(offsets)), lesson.patch.voxel_mm
        errors = (answers - truth) * voxel_mm
        trust = answers.new_tensor(np.where(thin[::2], 1, THICK_PAIR_WEIGHT))[:, None]
        steadiness = lesson.steadiness * (1 if start else min(1, step.done / STEADY_FROM))
        return (
            _robust(errors, LABEL_MM).mean()
            + steadiness * (trust * _robust(errors[::2] - errors[1::2], PAIR_MM)).mean()
            + VOTE_WEIGHT * _robust((votes - truth[..., None]) * voxel_mm, VOTE_MM).mean()
        )

    schedule = Schedule(budget, BATCH, FINE_TUNE_RATE if start else SCRATCH_RATE, seed, fine_tune=False)
    with show_progress(budget, f"{kind} refiner", "patches") as on_step:
        return optimise(network, loss, schedule, checkpoint, on_step).to_onnx()


def _robust(errors: torch.Tensor, knee: float) -> torch.Tensor:
    return (errors.square() + knee**2).sqrt() - knee
