"""What a run learns from and is judged on: labelled volumes, or slices with boxes drawn on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from appliance.errors import UsageError
from convert.dataset import LabelledHead, load_heads
from convert.detection_metrics import Examples, head_examples
from convert.labelimg.manifest import MANIFEST
from convert.labelimg.slices import card_for, load_slices, slice_examples
from convert.splits import PatientScan, Scan, hold_out, join_patients, mark_validation
from convert.training.heads import load_pool
from convert.training.pictures import PictureSampler
from convert.training.recipe import Recipe
from convert.training.samples import HeadSampler, Sampler
from engines.card import ModelCard


@dataclass(frozen=True)
class Material:
    card: ModelCard
    summary: str
    """How much is trained on and held out. It names nobody."""
    fingerprint: str
    """Changes with the training labels."""
    load_sampler: Callable[[torch.device], Sampler]
    examples: Callable[[], Examples] | None
    """The held-out planes; None with only one patient."""
    training: Sequence[LabelledHead] = ()
    held_out: Sequence[LabelledHead] = ()
    """Of each part, those with all landmarks in 3D, which also train the refiners and give frame errors."""


def read_material(folder: Path, recipe: Recipe, start: ModelCard | None) -> Material:
    """`start` is the card of the model to fine-tune."""
    card = start or ModelCard(provenance=recipe.command)
    return (_from_slices if (folder / MANIFEST).exists() else _from_volumes)(folder, recipe, card)


def _from_volumes(folder: Path, recipe: Recipe, card: ModelCard) -> Material:
    training, held_out = _split(load_heads(folder), recipe)
    if not any(head.points for head in training):
        raise UsageError(f"{folder} has no head with landmarks to train on, apart from those marked test or validation")
    return Material(
        card,
        _summary(training, held_out),
        repr([(head.name, head.slice_mm, head.point_array.tolist()) for head in training]),
        lambda device: HeadSampler(*load_pool(training, recipe.planes, recipe.seed, device), card),
        (lambda: head_examples(held_out, card)) if any(head.points for head in held_out) else None,
        [head for head in training if head.is_complete],
        [head for head in held_out if head.is_complete],
    )


def _from_slices(folder: Path, recipe: Recipe, start: ModelCard) -> Material:
    scans, cut_by = load_slices(folder)
    training, held_out = _split(scans, recipe)
    if not any(len(scan.boxes) for scan in training):
        raise UsageError(f"{folder} has no box to train on, apart from those of scans marked validation")
    card = card_for(training, cut_by).model_copy(update={"classes": start.classes})
    return Material(
        card,
        _summary(training, held_out),
        repr([(one.picture.name, one.boxes.tolist()) for scan in training for one in scan.slices]),
        lambda device: PictureSampler(training, card, device),
        (lambda: slice_examples(held_out, card)) if any(len(scan.boxes) for scan in held_out) else None,
    )


def _split(scans: Sequence[Scan], recipe: Recipe) -> tuple[list[Scan], list[Scan]]:
    return hold_out(join_patients(mark_validation(scans, recipe.held_out), recipe.same_patient))


def _summary(training: Sequence[PatientScan], held_out: Sequence[PatientScan]) -> str:
    trained, held = (
        f"{len(part)} scans of {len({scan.patient for scan in part})} patients" for part in (training, held_out)
    )
    return f"{trained} trained on; {held} held out"
