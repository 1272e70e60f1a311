"""Runs the parts of an evaluation, shows each as it ends, and saves them together."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel

from appliance.errors import UsageError
from appliance.geometry.frame import degrees_between
from convert.dataset import LabelledHead, load_heads
from convert.detection_metrics import DetectionMetrics, evaluate_detector, format_metrics
from convert.evaluation.label_floor import LabelFloor, measure_label_floor
from convert.evaluation.repeatability import Repeatability, measure_repeatability
from convert.evaluation.stress import StressReport, run_stress
from convert.frame_metrics import FrameReport, Spread, align_volume, evaluate_frames
from convert.splits import hold_out
from engines.base import Engine
from engines.cpu import CpuEngine
from engines.model import Model


class Plan(BaseModel):
    method: str
    boxes: bool
    stress_cases: int
    poses: int
    precision: bool
    seed: int


class Evaluation(BaseModel):
    model: str
    engine: str
    plan: Plan
    frames: FrameReport
    label_floor: LabelFloor | None = None
    boxes: DetectionMetrics | None = None
    repeatability: Repeatability | None = None
    stress: StressReport | None = None
    fp16_against_fp32_deg: Spread | None = None


def choose_heads(folder: Path, split: str) -> list[LabelledHead]:
    heads = load_heads(folder)
    if split == "test":
        heads = [head for head in heads if head.split == "test"]
    elif split != "all":
        training, validation = hold_out(heads)
        heads = training if split == "train" else validation
    if not any(head.is_complete for head in heads):
        raise UsageError(f"{folder} has no fully labelled head in the split `{split}`; choose another with --split")
    return heads


def evaluate(
    engine: Engine, heads: Sequence[LabelledHead], plan: Plan, out: Path | None, show: Callable[[str], None]
) -> Evaluation:
    if out:
        out.mkdir(parents=True, exist_ok=True)
    complete = [head for head in heads if head.is_complete]
    frames = evaluate_frames(engine, heads, plan.method)
    result = Evaluation(model=engine.model.identity, engine=engine.description, plan=plan, frames=frames)
    show(f"{len(heads)} heads, method {plan.method}, model {result.model}, {result.engine}\n{frames}")
    if floor := measure_label_floor(complete, frames):
        result.label_floor = floor
        show(str(floor))
    if plan.boxes:
        result.boxes = evaluate_detector(engine, heads, out)
        show(format_metrics(result.boxes))
    if plan.poses:
        result.repeatability = measure_repeatability(engine, complete, plan.poses, plan.seed)
        show(str(result.repeatability))
    if plan.stress_cases:
        result.stress = run_stress(engine, complete, plan.stress_cases, plan.seed)
        show(str(result.stress))
    if plan.precision:
        result.fp16_against_fp32_deg = compare_precisions(engine.model, complete)
        show(f"FP16 against FP32, degrees: {result.fp16_against_fp32_deg}")
    if out:
        (out / "evaluation.json").write_text(result.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return result


def compare_precisions(model: Model, heads: Sequence[LabelledHead]) -> Spread | None:
    from convert.half import HalfEngine  # it imports onnx, which takes a second

    differences = []
    with HalfEngine(model) as half, CpuEngine(model, precision="fp32") as full:
        for head in heads:
            volume = head.read_volume()
            one, other = (align_volume(volume, engine).frame for engine in (half, full))
            differences.append(degrees_between(one.axes, other.axes) if one and other else None)
    return Spread.of(differences)
