"""The paper's comparison of detectors: each from scratch, on the very same planes."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from appliance.errors import UsageError
from convert.checkpoint import to_onnx
from convert.cost import count_cost
from convert.detection_metrics import DetectionMetrics, Examples, score
from convert.training.detector import fit_detector
from convert.training.loop import Schedule
from convert.training.material import read_material
from convert.training.progress import show_progress
from convert.training.recipe import Recipe
from engines.base import Tensor
from engines.card import ModelCard

FAMILIES = ("yolov3-tiny", "yolov5n", "yolov8n", "yolov8s", "yolo11n")
"""As ultralytics defines them, all with its anchor-free head."""
COLUMNS = (
    "detector",
    "mAP50",
    "precision",
    "recall",
    "F1",
    "M parameters",
    "GFLOPs",
    "MAC, MB",
    "PEI",
    "CPEI",
    "CPU s",
)
PLANES_AT_ONCE = 8


def compare_families(data: Path, recipe: Recipe, device: torch.device) -> str:
    """A Markdown table of each family's scores on the held-out patients."""
    from ultralytics.nn.tasks import DetectionModel  # only after convert.checkpoint has put ultralytics offline

    material = read_material(data, recipe, None)
    if not material.examples:
        raise UsageError("a comparison needs a second patient to hold out")
    print(material.summary, file=sys.stderr)
    card, sampler = material.card, material.load_sampler(device)
    schedule = Schedule(recipe.planes, recipe.batch, recipe.learning_rate, recipe.seed, fine_tune=False)
    rows: list[tuple[str, ...]] = [COLUMNS, ("---",) * len(COLUMNS)]
    for family in FAMILIES:
        torch.manual_seed(recipe.seed)
        network = DetectionModel(f"{family}.yaml", nc=len(card.classes), verbose=False).to(device)
        began = time.process_time()
        with TemporaryDirectory() as scratch, show_progress(recipe.planes, family) as on_step:
            trained = fit_detector(network, sampler, card, schedule, Path(scratch, "checkpoint"), on_step)
        seconds = time.process_time() - began
        rows.append(_row(family, _score(trained.cpu(), material.examples(), card), seconds))
        print(", ".join(rows[-1]), file=sys.stderr)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _score(network: torch.nn.Module, examples: Examples, card: ModelCard) -> DetectionMetrics:
    """In PyTorch, since the appliance's model format holds only YOLOv8's three detection levels."""

    def detect(planes: Tensor) -> Tensor:
        with torch.no_grad():
            return torch.cat([network(part)[0] for part in torch.from_numpy(planes).split(PLANES_AT_ONCE)]).numpy()

    cost = count_cost(to_onnx(network, card.input_size))
    return score(detect, examples, card, cost)


def _row(family: str, found: DetectionMetrics, seconds: float) -> tuple[str, ...]:
    rates = (f"{rate:.3f}" for rate in (found.map50, found.precision, found.recall, found.f1))
    sizes = (f"{found.parameters / 1e6:.2f}", f"{found.gflops:.2f}", f"{found.memory_access_mb:.0f}")
    return (family, *rates, *sizes, f"{found.pei:.3f}", f"{found.cpei:.3f}", f"{seconds:.0f}")
