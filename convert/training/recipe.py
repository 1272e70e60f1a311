"""Everything that decides what a run produces."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

SCRATCH_RATE, FINE_TUNE_RATE = 2e-3, 1e-4
SHIPPED = "shipped"
"""What `--from` takes for the model inside the package."""


@dataclass(frozen=True)
class Recipe:
    start: Path | None
    """The model to fine-tune; None to train from scratch."""
    scale: str
    planes: int
    patches: int | None
    """For each refiner. None leaves it to the starting model."""
    batch: int
    learning_rate: float
    seed: int
    same_patient: tuple[tuple[str, ...], ...]
    held_out: tuple[str, ...]

    @property
    def command(self) -> str:
        """For the model's card, which travels: it names no folder."""
        words = ["--from", self.start.name] if self.start else ["--scale", self.scale]
        words += ["--planes", str(self.planes), "--patches", str(self.patches), "--batch", str(self.batch)]
        words += ["--learning-rate", f"{self.learning_rate:g}", "--seed", str(self.seed)]
        words += [word for group in self.same_patient for word in ("--same-patient", *group)]
        words += ["--hold-out", *self.held_out] if self.held_out else []
        return shlex.join(["omline", "train", "DATA", "--out", "MODEL.onnx", *words])
