"""From a trained YOLOv8 to a validated model file with its card."""

import ast
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from convert.cards import infer_card
from convert.graph import rebuild, require_half
from engines.base import Tensor
from engines.cache import write_whole
from engines.card import ModelCard, parse_card
from engines.errors import ModelError
from engines.known_answer import FIRING_SCORE, disagreement, probe_planes
from engines.model import CARD_KEY, Model, is_checkpoint, read_metadata, read_model_file, read_refiners, to_metadata
from engines.runtime import import_openvino, last_line

GRAPH_FAULTS = (ModelError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def export_model(source: Path, out: Path, card: ModelCard | dict[str, Any] | None = None) -> Model:
    """`source` is an ultralytics checkpoint, a state dict or ONNX; `card` is a whole card or some of its keys.

    Nothing is written unless the new graph is valid, is FP16, and answers as the source does.
    """
    stated = card.model_dump() if isinstance(card, ModelCard) else card or {}
    data = read_model_file(source)
    if out.exists() and out.samefile(source):
        raise ModelError(f"the result would replace {source}; choose another --out")
    data, card = _from_checkpoint(source, stated) if is_checkpoint(data) else _from_onnx(source, data, stated)
    refiners = read_refiners(data, source)
    try:
        graph = rebuild(onnx.load_from_string(data), card)
        onnx.helper.set_model_props(graph, to_metadata(card, refiners))
        onnx.checker.check_model(graph, full_check=True)
        require_half(graph)
        model = Model.of_bytes(out, card, graph.SerializeToString())
        _check_answers(data, model)
    except GRAPH_FAULTS as error:
        raise ModelError(f"cannot convert {source}: {error}") from None
    except RuntimeError as error:
        raise ModelError(f"cannot convert {source}: {last_line(error)}") from None
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out, model.data)
    return model


def _from_checkpoint(source: Path, stated: dict[str, Any]) -> tuple[bytes, ModelCard]:
    from convert.checkpoint import load_checkpoint, to_onnx

    network, facts = load_checkpoint(source)
    card = infer_card(source, facts.get("names"), facts.get("imgsz"), stated)
    try:
        return to_onnx(network, card.input_size), card
    except RuntimeError as error:
        raise ModelError(f"cannot convert {source}: {last_line(error)}") from None


def _from_onnx(source: Path, data: bytes, stated: dict[str, Any]) -> tuple[bytes, ModelCard]:
    facts = read_metadata(data, source)
    try:
        graph = onnx.load_from_string(data).graph
        names = dict(ast.literal_eval(facts["names"])) if "names" in facts else None
        trained_size = ast.literal_eval(facts["imgsz"])[0] if "imgsz" in facts else None
        _, channels, rows, columns = (dim.dim_value or None for dim in graph.input[0].type.tensor_type.shape.dim)
    except (DecodeError, LookupError, SyntaxError, TypeError, ValueError):
        raise ModelError(f"{source} is not an export of a YOLOv8 detector") from None
    if any(map(onnx.external_data_helper.uses_external_data, graph.initializer)):
        raise ModelError(f"{source} keeps its weights in another file; export it as one file")
    if channels not in (3, None) or rows != columns:
        raise ModelError(f"{source} takes {channels} x {rows} x {columns}; omline needs three square channels")
    if CARD_KEY in facts:
        stated = parse_card(facts[CARD_KEY], source).model_dump() | stated
    card = infer_card(source, names, rows or trained_size, stated)
    if rows not in (None, card.input_size):
        raise ModelError(f"{source} takes {rows} pixels a side, but the card's input_size is {card.input_size}")
    return data, card


def _check_answers(source: bytes, model: Model) -> None:
    probe = probe_planes(model.card)
    found, expected = _run(model.data, probe), _run(source, probe)
    if expected.shape != found.shape:
        raise ModelError("its output is not YOLOv8's boxes and scores; export it without NMS")
    if fault := disagreement(found, expected):
        raise ModelError(f"the FP16 model does not answer as its source does: {fault}")
    _require_sides(found[0], model.card)


def _require_sides(answer: Tensor, card: ModelCard) -> None:
    """The first probe plane is straight, so the patient's left is the right half of the picture."""
    on_own_side = [
        (answer[0, scores.argmax()] > card.input_size / 2) == name.startswith("left")
        for name, scores in zip(card.classes, answer[4:], strict=True)
        if scores.max() >= FIRING_SCORE
    ]
    if len(on_own_side) > 1 and not any(on_own_side):
        raise ModelError("its left and right are swapped; `left` must mean the patient's left, not the picture's")


def _run(graph: bytes, planes: Tensor) -> Tensor:
    """In FP32, as one batch or at whatever batch size the graph is fixed to."""
    core = import_openvino().Core()
    network = core.read_model(graph)
    fixed = network.input(0).partial_shape[0]
    batch = fixed.get_length() if fixed.is_static else len(planes)
    network.reshape([batch, *planes.shape[1:]])
    run = core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    starts = range(0, len(planes), batch)
    answers = [run(planes.take(range(start, start + batch), axis=0, mode="wrap"))[0] for start in starts]
    return np.concatenate(answers)[: len(planes)].astype(np.float32)
