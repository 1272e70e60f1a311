"""How the trained model does on the held-out patients, beside the model that it started from."""

from __future__ import annotations

from pydantic import BaseModel, Field

from appliance import __version__
from convert.cost import count_cost
from convert.detection_metrics import DetectionMetrics, score
from convert.frame_metrics import FrameReport, evaluate_frames
from convert.training.material import Material
from convert.training.recipe import Recipe
from engines.cpu import CpuEngine
from engines.model import Model


class Scores(BaseModel):
    detection: DetectionMetrics | None
    frames: FrameReport | None
    """None when the labels are boxes on slices."""

    def cells(self) -> dict[str, str]:
        cells: dict[str, str] = {}
        if found := self.detection:
            rates = {"mAP50": found.map50, "precision": found.precision, "recall": found.recall}
            cells |= {name: f"{rate:.4f}" for name, rate in rates.items()}
        if frames := self.frames:
            cells["aligned"] = f"{sum(head.status == 'aligned' for head in frames.heads)} of {len(frames.heads)}"
            errors = frames.frame_deg
            cells["median frame error"] = f"{errors.median:.2f} deg" if errors else "-"
            cells["worst frame error"] = f"{errors.worst:.2f} deg" if errors else "-"
        return cells


class TrainingReport(BaseModel):
    version: int = Field(default=1, serialization_alias="schema")
    command: str
    data: str
    before: Scores | None
    after: Scores

    @property
    def text(self) -> str:
        if not self.after.cells():
            return "Nothing was held out, so the model is untested. Label a second patient."
        columns = {title: s.cells() for title, s in (("before", self.before), ("after", self.after)) if s}
        rows = [("held-out patients", *columns)]
        rows += [(name, *(cells.get(name, "-") for cells in columns.values())) for name in self.after.cells()]
        return "\n".join(f"{name:20}" + "".join(f"{cell:>12}" for cell in cells) for name, *cells in rows)

    @property
    def provenance(self) -> str:
        figures = ", ".join(f"{name} {cell}" for name, cell in self.after.cells().items()) or "not measured"
        return f"Made by omline {__version__}: {self.command}\nData: {self.data}.\nHeld out: {figures}."


def compare_models(
    recipe: Recipe, material: Material, before: Model | None, after: Model, threads: int
) -> TrainingReport:
    return TrainingReport(
        command=recipe.command,
        data=material.summary,
        before=_measure(before, material, threads) if before else None,
        after=_measure(after, material, threads),
    )


def _measure(model: Model, material: Material, threads: int) -> Scores:
    with CpuEngine(model, threads=threads) as engine:
        # Exported pictures have one size, which the starting model may not share.
        examples = material.examples if model.card.input_shape == material.card.input_shape else None
        return Scores(
            detection=score(engine.detect, examples(), model.card, count_cost(model.data)) if examples else None,
            frames=evaluate_frames(engine, material.held_out) if material.held_out else None,
        )
