"""One run of `omline train`: the starting point, the fit, the model files and the report."""

from __future__ import annotations

import hashlib
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch

from appliance.errors import UsageError
from convert.checkpoint import load_network, new_network
from convert.export import export_model
from convert.refining.fit import fit_refiner
from convert.refining.lessons import LESSONS
from convert.training.detector import fit_detector
from convert.training.loop import Schedule
from convert.training.material import Material, read_material
from convert.training.progress import show_progress
from convert.training.recipe import Recipe
from convert.training.report import compare_models
from engines.cache import write_whole
from engines.card import ModelCard
from engines.errors import ModelError
from engines.model import CARD_KEY, Model, load_model, read_metadata, read_model_file, to_metadata

DETECTOR = "detector"


def choose_device(choice: str, threads: int) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise UsageError("PyTorch finds no CUDA device here; use --device cpu")
    torch.set_num_threads(threads)
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


def train(data: Path, out: Path, recipe: Recipe, device: torch.device, notes: str) -> str:
    """Writes the model to `out`, with its weights and its report beside it. Returns the report as text."""
    torch.manual_seed(recipe.seed)
    with TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        before = _starting_model(recipe.start, scratch) if recipe.start else None
        network = _starting_network(recipe.start, scratch) if recipe.start else new_network(recipe.scale)
        material = read_material(data, recipe, before.card if before else None)
        recipe = replace(recipe, patches=_patches(recipe, material, before))
        out.parent.mkdir(parents=True, exist_ok=True)
        checkpoints = _checkpoint_paths(out, recipe, material)
        state = "resuming" if any(path.exists() for path in checkpoints.values()) else "starting"
        print(f"{material.summary}; {state} on {device}", file=sys.stderr)

        if recipe.planes:
            schedule = Schedule(recipe.planes, recipe.batch, recipe.learning_rate, recipe.seed, fine_tune=bool(before))
            sampler, checkpoint = material.load_sampler(device), checkpoints[DETECTOR]
            with show_progress(recipe.planes, DETECTOR) as on_step:
                network = fit_detector(network.to(device), sampler, material.card, schedule, checkpoint, on_step)
            del sampler  # its scans would stay in the device's memory beside the refiners'
        weights = scratch / "trained.pt"
        torch.save(network.to("cpu", torch.float16, memory_format=torch.contiguous_format).state_dict(), weights)
        detector = export_model(weights, scratch / "after.onnx", material.card)

        refiners = _fit_refiners(recipe, material, before, device, checkpoints)
        after = _assemble(detector, material.card, refiners)
        report = compare_models(recipe, material, before, after, torch.get_num_threads())
        card = material.card.model_copy(update={"provenance": f"{report.provenance}\n{notes}".strip()})
        out.with_suffix(".pt").write_bytes(weights.read_bytes())
        out.with_suffix(".report.json").write_text(report.model_dump_json(indent=1), encoding="utf-8")
        write_whole(out, _assemble(detector, card, refiners).data)
    for checkpoint in checkpoints.values():
        checkpoint.unlink(missing_ok=True)
    return report.text


def _starting_model(start: Path, scratch: Path) -> Model:
    """The ONNX file has the card and the .pt file the weights; either name stands for the pair."""
    model, weights = start.with_suffix(".onnx"), start.with_suffix(".pt")
    read_model_file(start)
    if not weights.exists():
        raise UsageError(f"fine-tuning needs the weights that {start} was made from, as {weights}")
    has_card = model.exists() and CARD_KEY in read_metadata(read_model_file(model), model)
    return load_model(model) if has_card else export_model(weights, scratch / f"{start.stem}.onnx")


def _starting_network(start: Path, scratch: Path) -> torch.nn.Module:
    """By way of bare weights, as the result will be saved: a network that cannot be is refused before the long part.

    This also thaws the layers, which ultralytics freezes in its own checkpoints.
    """
    bare = scratch / f"{start.stem}.weights"
    torch.save(load_network(start.with_suffix(".pt")).state_dict(), bare)
    try:
        return load_network(bare)
    except ModelError:
        raise UsageError(f"{start} is not a stock YOLOv8, so it cannot be fine-tuned") from None


def _patches(recipe: Recipe, material: Material, before: Model | None) -> int:
    if recipe.patches is None:  # new refiners from a site's few heads would spoil a good detector's answers
        return recipe.planes if material.training and (before is None or before.refiners) else 0
    if recipe.patches and not material.training:
        raise UsageError("--patches needs training heads with all four landmarks in 3D; boxes on slices are not enough")
    return recipe.patches


def _fit_refiners(
    recipe: Recipe, material: Material, before: Model | None, device: torch.device, checkpoints: dict[str, Path]
) -> dict[str, bytes]:
    """Refiners that have not seen these labels would pull the landmarks back from them, so none is carried over."""
    heads, budget, starts = material.training, recipe.patches, before.refiners if before else {}
    if not budget:
        return {}
    return {
        kind: fit_refiner(kind, lesson, heads, starts.get(kind), budget, recipe.seed, device, checkpoints[kind])
        for kind, lesson in LESSONS.items()
    }


def _assemble(detector: Model, card: ModelCard, refiners: dict[str, bytes]) -> Model:
    graph = onnx.load_from_string(detector.data)
    onnx.helper.set_model_props(graph, to_metadata(card, refiners))
    return Model.of_bytes(detector.path, card, graph.SerializeToString())


def _checkpoint_paths(out: Path, recipe: Recipe, material: Material) -> dict[str, Path]:
    """Named after all that decides the result, so that only the same run ever resumes from it."""
    files = sorted({recipe.start, recipe.start.with_suffix(".pt")}) if recipe.start else []
    start = b"".join(file.read_bytes() for file in files)
    digest = hashlib.sha256(start + (recipe.command + material.fingerprint).encode()).hexdigest()
    return {part: out.with_name(f"{out.stem}.{digest[:8]}.{part}.checkpoint") for part in (DETECTOR, *LESSONS)}
