"""Trains the YOLOv8 detector."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from convert.training.loop import Schedule, Step, fast_arithmetic, optimise
from convert.training.samples import Sampler, collate
from engines.card import STRIDES, ModelCard

LOSS_GAINS = SimpleNamespace(box=7.5, cls=0.7, dfl=1.5)
SMALL_PLANE_SHARE = 5 / 8
"""From scratch, most planes are cut to this share of the width, which trains 2.5 times as fast; the last are whole."""
BIN_FALLOFF = 1.5
"""In logits for each stride by which a side's distance from its anchor differs from the expected one."""


def fit_detector(
    network: torch.nn.Module,
    sampler: Sampler,
    card: ModelCard,
    schedule: Schedule,
    checkpoint: Path,
    on_step: Callable[[Step, float], None],
) -> torch.nn.Module:
    network.to(memory_format=torch.channels_last).train()
    network.args = LOSS_GAINS
    if schedule.fine_tune:  # a few heads in a small batch would spoil statistics that were taken from many
        for module in network.modules():
            module.train(not isinstance(module, torch.nn.BatchNorm2d))
    else:
        _start_at_box_size(network, card)
    criterion, backbone = network.init_criterion(), network.model[: len(network.yaml["backbone"])]

    def loss(step: Step, rng: np.random.Generator) -> torch.Tensor:
        size = card.input_size if schedule.fine_tune or rng.random() < step.done**3 else _small_size(card)
        batch = collate([sampler(size, rng) for _ in range(step.size)], card)
        backbone.requires_grad_(not step.frozen)
        with fast_arithmetic(batch["img"].device):
            raw = network(batch["img"])
        exact = {**raw, "boxes": raw["boxes"].float(), "scores": raw["scores"].float()}
        return criterion(exact, batch)[0].sum() / step.size

    return optimise(network, loss, schedule, checkpoint, on_step)


def _start_at_box_size(network: torch.nn.Module, card: ModelCard) -> None:
    """A new network draws boxes up to the size of the plane, which overlap a landmark's too little to learn from."""
    head = network.model[-1]
    for branch, stride in zip(head.cv2, head.stride.tolist(), strict=True):
        half_side = card.box_mm / card.mm_per_pixel / 2 / stride
        branch[-1].bias.data.copy_(-(torch.arange(head.reg_max) - half_side).abs().repeat(4) * BIN_FALLOFF)


def _small_size(card: ModelCard) -> int:
    return math.ceil(card.input_size * SMALL_PLANE_SHARE / max(STRIDES)) * max(STRIDES)
