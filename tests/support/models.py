"""Variants of the shipped model."""

import onnx

from engines.model import SHIPPED_MODEL, load_model, to_metadata

SHIPPED_WEIGHTS = SHIPPED_MODEL.with_suffix(".pt")


def save_shipped_with(refiners, path):
    """The shipped detector with these refiners, and its weights beside it."""
    model = load_model()
    graph = onnx.load_from_string(model.data)
    onnx.helper.set_model_props(graph, to_metadata(model.card, refiners))
    onnx.save(graph, path)
    path.with_suffix(".pt").write_bytes(SHIPPED_WEIGHTS.read_bytes())
    return path
