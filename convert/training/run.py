"""One run of `omline train`: the starting point, the fit, the model files and the report."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch

from appliance.errors import UsageError
from convert.checkpoint import load_network, new_network
from convert.export import export_model
from convert.training.loop import Schedule, fit
from convert.training.material import Material, read_material
from convert.training.progress import show_progress
from convert.training.recipe import Recipe
from convert.training.report import compare_models
from engines.cache import write_whole
from engines.errors import ModelError
from engines.model import CARD_KEY, Model, load_model, read_metadata, read_model_file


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
        out.parent.mkdir(parents=True, exist_ok=True)
        checkpoint = _checkpoint_path(out, recipe, material)
        print(f"{material.summary}; {'resuming' if checkpoint.exists() else 'starting'} on {device}", file=sys.stderr)

        schedule = Schedule(recipe.planes, recipe.batch, recipe.learning_rate, recipe.seed, fine_tune=bool(before))
        sampler = material.load_sampler(device)
        with show_progress(recipe.planes, "training") as on_step:
            trained = fit(network.to(device), sampler, material.card, schedule, checkpoint, on_step)
        weights = scratch / "trained.pt"
        torch.save(trained.to("cpu", torch.float16, memory_format=torch.contiguous_format).state_dict(), weights)

        after = export_model(weights, scratch / "after.onnx", material.card)
        report = compare_models(recipe, material, before, after, torch.get_num_threads())
        provenance = f"{report.provenance}\n{notes}".strip()
        out.with_suffix(".pt").write_bytes(weights.read_bytes())
        out.with_suffix(".report.json").write_text(report.model_dump_json(indent=1), encoding="utf-8")
        write_whole(out, _with_provenance(after, provenance))
    checkpoint.unlink()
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


def _with_provenance(model: Model, provenance: str) -> bytes:
    graph = onnx.load_from_string(model.data)
    card = model.card.model_copy(update={"provenance": provenance})
    onnx.helper.set_model_props(graph, {CARD_KEY: card.model_dump_json()})
    return graph.SerializeToString()


def _checkpoint_path(out: Path, recipe: Recipe, material: Material) -> Path:
    """Named after all that decides the result, so that only the same run ever resumes from it."""
    start = recipe.start.with_suffix(".pt").read_bytes() if recipe.start else b""
    digest = hashlib.sha256(start + (recipe.command + material.fingerprint).encode()).hexdigest()
    return out.with_name(f"{out.stem}.{digest[:8]}.checkpoint")
