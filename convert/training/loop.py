"""The optimisation: a budget counted in examples, so that a seed gives the same model on a fast or a slow machine."""

from __future__ import annotations

import copy
import math
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from appliance.errors import UsageError

WEIGHT_DECAY = 0.05
GRADIENT_LIMIT = 10.0
WARM_UP_SHARE, WARM_UP_STEPS = 0.1, 150
LAST_RATE_SHARE = 0.01
AVERAGE_DECAY = 0.998
FROZEN_SHARE = 1 / 3
CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Step:
    number: int
    size: int
    frozen: bool
    done: float
    """The share of the budget that earlier steps spent."""
    is_last: bool


@dataclass(frozen=True)
class Schedule:
    budget: int
    batch: int
    learning_rate: float
    seed: int
    fine_tune: bool

    def steps(self) -> Iterator[Step]:
        """Fine-tuning is the paper's: the backbone frozen first, then everything with half the batch."""
        spent = number = 0
        while spent < self.budget:
            frozen = self.fine_tune and spent < FROZEN_SHARE * self.budget
            size = min(self.batch // 2 if self.fine_tune and not frozen else self.batch, self.budget - spent)
            yield Step(number, size, frozen, spent / self.budget, spent + size == self.budget)
            spent, number = spent + size, number + 1

    def rate(self, step: Step) -> float:
        warm_up = min(1.0, max((step.number + 1) / WARM_UP_STEPS, step.done / WARM_UP_SHARE))
        cosine = (1 + math.cos(math.pi * step.done)) / 2
        return self.learning_rate * warm_up * (LAST_RATE_SHARE + (1 - LAST_RATE_SHARE) * cosine)


def optimise(
    network: torch.nn.Module,
    step_loss: Callable[[Step, np.random.Generator], torch.Tensor],
    schedule: Schedule,
    checkpoint: Path,
    on_step: Callable[[Step, float], None],
) -> torch.nn.Module:
    """Trains `network` on its device and returns its running average. Goes on from `checkpoint` if that exists."""
    average = copy.deepcopy(network).eval()
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    parts = {"network": network, "average": average, "optimizer": optimizer}
    first, saved_at = _restore(checkpoint, parts), time.monotonic()

    for step in schedule.steps():
        if step.number < first:
            continue
        loss = step_loss(step, np.random.default_rng((schedule.seed, step.number)))  # so a resumed run draws alike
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


def fast_arithmetic(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it, which is twice as fast. A loss is always taken in float32."""
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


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
