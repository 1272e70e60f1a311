"""The optimisation: a budget counted in planes, so that a seed gives the same model on a fast or a slow machine."""

from __future__ import annotations

import copy
import math
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from appliance.errors import UsageError
from convert.training.samples import Sampler, collate
from engines.card import STRIDES, ModelCard

LOSS_GAINS = SimpleNamespace(box=7.5, cls=0.7, dfl=1.5)
WEIGHT_DECAY = 0.05
GRADIENT_LIMIT = 10.0
WARM_UP_SHARE, WARM_UP_STEPS = 0.1, 150
LAST_RATE_SHARE = 0.01
AVERAGE_DECAY = 0.998
FROZEN_SHARE = 1 / 3
SMALL_PLANE_SHARE = 5 / 8
"""From scratch, most planes are cut to this share of the width, which trains 2.5 times as fast; the last are whole."""
BIN_FALLOFF = 1.5
"""In logits for each stride by which a side's distance from its anchor differs from the expected one."""
CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Step:
    number: int
    planes: int
    frozen: bool
    done: float
    """The share of the budget that earlier steps spent."""
    is_last: bool


@dataclass(frozen=True)
class Schedule:
    planes: int
    batch: int
    learning_rate: float
    seed: int
    fine_tune: bool

    def steps(self) -> Iterator[Step]:
        """Fine-tuning is the paper's: the backbone frozen first, then everything with half the batch."""
        spent = number = 0
        while spent < self.planes:
            frozen = self.fine_tune and spent < FROZEN_SHARE * self.planes
            planes = min(self.batch // 2 if self.fine_tune and not frozen else self.batch, self.planes - spent)
            yield Step(number, planes, frozen, spent / self.planes, spent + planes == self.planes)
            spent, number = spent + planes, number + 1

    def rate(self, step: Step) -> float:
        warm_up = min(1.0, max((step.number + 1) / WARM_UP_STEPS, step.done / WARM_UP_SHARE))
        cosine = (1 + math.cos(math.pi * step.done)) / 2
        return self.learning_rate * warm_up * (LAST_RATE_SHARE + (1 - LAST_RATE_SHARE) * cosine)


def fit(
    network: torch.nn.Module,
    sampler: Sampler,
    card: ModelCard,
    schedule: Schedule,
    checkpoint: Path,
    on_step: Callable[[Step, float], None],
) -> torch.nn.Module:
    """Trains `network` on its device and returns its running average. Goes on from `checkpoint` if that exists."""
    network.to(memory_format=torch.channels_last).train()
    network.args = LOSS_GAINS
    if not schedule.fine_tune:
        _start_at_box_size(network, card)
    average, criterion = copy.deepcopy(network).eval(), network.init_criterion()
    if schedule.fine_tune:  # a few heads in a small batch would spoil statistics that were taken from many
        for module in network.modules():
            module.train(not isinstance(module, torch.nn.BatchNorm2d))
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    parts = {"network": network, "average": average, "optimizer": optimizer}
    first, saved_at = _restore(checkpoint, parts), time.monotonic()
    backbone = network.model[: len(network.yaml["backbone"])]

    for step in schedule.steps():
        if step.number < first:
            continue
        rng = np.random.default_rng((schedule.seed, step.number))  # so a resumed run draws the same planes
        size = card.input_size if schedule.fine_tune or rng.random() < step.done**3 else _small_size(card)
        batch = collate([sampler(size, rng) for _ in range(step.planes)], card)
        backbone.requires_grad_(not step.frozen)
        loss = criterion(_predict(network, batch["img"]), batch)[0].sum() / step.planes
        if not loss.isfinite():
            raise UsageError("training diverged; start again with a lower --learning-rate")
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, GRADIENT_LIMIT)
        for group in optimizer.param_groups:
            group["lr"] = schedule.rate(step)
        optimizer.step()
        optimizer.zero_grad()
        _follow(average, network, min(AVERAGE_DECAY, (step.number + 1) / (step.number + 11)))
        if step.is_last or time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            _save(checkpoint, parts, step.number + 1)
            saved_at = time.monotonic()
        on_step(step, loss.item())
    return average


def _start_at_box_size(network: torch.nn.Module, card: ModelCard) -> None:
    """A new network draws boxes up to the size of the plane, which overlap a landmark's too little to learn from."""
    head = network.model[-1]
    for branch, stride in zip(head.cv2, head.stride.tolist(), strict=True):
        half_side = card.box_mm / card.mm_per_pixel / 2 / stride
        branch[-1].bias.data.copy_(-(torch.arange(head.reg_max) - half_side).abs().repeat(4) * BIN_FALLOFF)


def _small_size(card: ModelCard) -> int:
    return math.ceil(card.input_size * SMALL_PLANE_SHARE / max(STRIDES)) * max(STRIDES)


def _predict(network: torch.nn.Module, images: torch.Tensor) -> dict[str, object]:
    """In bfloat16 where the hardware has it, which is twice as fast; the loss is always taken in float32."""
    native = torch.cuda.is_bf16_supported(False) if images.is_cuda else torch.cpu._is_avx512_bf16_supported()
    with torch.autocast(images.device.type, torch.bfloat16, enabled=native):
        raw = network(images)
    return {**raw, "boxes": raw["boxes"].float(), "scores": raw["scores"].float()}


def _follow(average: torch.nn.Module, network: torch.nn.Module, decay: float) -> None:
    for mean, value in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
        if mean.is_floating_point():
            mean.lerp_(value, 1 - decay)


def _save(checkpoint: Path, parts: dict[str, torch.nn.Module | torch.optim.Optimizer], steps: int) -> None:
    unfinished = checkpoint.with_suffix(".part")
    torch.save({"steps": steps} | {name: part.state_dict() for name, part in parts.items()}, unfinished)
    unfinished.replace(checkpoint)


def _restore(checkpoint: Path, parts: dict[str, torch.nn.Module | torch.optim.Optimizer]) -> int:
    if not checkpoint.exists():
        return 0
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        raise UsageError(f"{checkpoint} cannot be read; remove it to start again") from None
    for name, part in parts.items():
        part.load_state_dict(state[name])
    return int(state["steps"])
