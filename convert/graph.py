"""Rebuilds any ONNX export of YOLOv8 in one form: a dynamic batch, FP16 convolutions and FP32 box decoding.

An export bakes its batch size into the reshapes of its box decoding, and FP16 is only good to an eighth of a pixel
there. So the graph is cut after the last convolutions, and the decoding is written anew.
"""

from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from engines.card import STRIDES, ModelCard
from engines.errors import ModelError
from engines.model import INPUT, OUTPUT

BINS = 16
"""YOLOv8 gives each side of a box as a distribution over this many distances from the anchor."""
OLDEST_OPSET = 13
HALF_INPUT = "omline/planes"


def rebuild(source: onnx.ModelProto, card: ModelCard) -> onnx.ModelProto:
    """The input and the output are FP32."""
    opset = max((entry.version for entry in source.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset < OLDEST_OPSET:
        return rebuild(onnx.version_converter.convert_version(source, OLDEST_OPSET), card)
    sides, scores = _last_convolutions(source.graph, len(card.classes))
    trunk, weights = _trunk(source.graph, sides + scores)
    entry = helper.make_node("Cast", [INPUT], [HALF_INPUT], to=TensorProto.FLOAT16)
    decoder = _Decoder(sides, scores, card)
    graph = helper.make_graph(
        [entry, *trunk, *decoder.nodes],
        "omline",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", *card.input_shape])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", *card.output_shape])],
        [*weights, *decoder.constants],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)], producer_name="omline")


def require_half(model: onnx.ModelProto) -> None:
    """TensorRT has no FP16 switch: it builds the types that it infers, so this infers them too."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    if {types.get(node.output[0]) for node in graph.node if node.op_type == "Conv"} != {TensorProto.FLOAT16}:
        raise ModelError("some of its convolutions could not be cast to FP16")


def _last_convolutions(graph: onnx.GraphProto, classes: int) -> tuple[list[str], list[str]]:
    """The outputs of the convolutions with a bias and no activation: box sides and class scores, finest level first."""
    filters = {tensor.name: tensor.dims[0] for tensor in graph.initializer if tensor.dims}
    activated = {
        name for node in graph.node if node.op_type in ("Sigmoid", "BatchNormalization") for name in node.input
    }
    last = [node for node in graph.node if node.op_type == "Conv" and node.output[0] not in activated]
    sides, scores = (
        [node.output[0] for node in last if filters.get(node.input[1]) == count] for count in (4 * BINS, classes)
    )
    if not len(sides) == len(scores) == len(STRIDES):
        raise ModelError("it is not a YOLOv8 detector with four classes")
    return sides, scores


def _trunk(graph: onnx.GraphProto, outputs: list[str]) -> tuple[list[onnx.NodeProto], list[TensorProto]]:
    """The nodes and weights that `outputs` depend on, with all their arithmetic in FP16."""
    nodes: list[onnx.NodeProto] = []
    pictures = {HALF_INPUT}  # the tensors that are computed from the input
    for node in _ancestors(graph, outputs):
        inputs = [HALF_INPUT if name == graph.input[0].name else name for name in node.input]
        copy = helper.make_node(node.op_type, inputs, node.output, node.name)
        copy.attribute.extend(node.attribute)
        if node.op_type != "Shape" and pictures.intersection(inputs):
            pictures.update(node.output)
            if node.op_type == "Cast":
                copy = helper.make_node("Identity", inputs, node.output, node.name)
        nodes.append(copy)
    needed = {name for node in nodes for name in node.input}
    # Only weights are cast. The other floats of a trunk are Resize's scales, which ONNX wants in FP32.
    learned = {name for node in nodes if node.op_type in ("Conv", "BatchNormalization") for name in node.input}
    for node in nodes:  # exporters share equal weights through Identity
        if node.op_type == "Identity" and node.output[0] in learned:
            learned.add(node.input[0])
    weights = [_cast(item) if item.name in learned else item for item in graph.initializer if item.name in needed]
    return nodes, weights


def _ancestors(graph: onnx.GraphProto, outputs: list[str]) -> list[onnx.NodeProto]:
    """In running order, which FP16 exporters do not keep. A converted model's own first cast is left out."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name != HALF_INPUT}
    sources: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs]
    while pending:
        if (index := pending.pop()) not in sources:
            sources[index] = [makers[name] for name in graph.node[index].input if name in makers]
            pending += sources[index]
    return [graph.node[index] for index in TopologicalSorter(sources).static_order()]


def _cast(tensor: TensorProto) -> TensorProto:
    values = numpy_helper.to_array(tensor)
    if not np.abs(values).max() <= np.finfo(np.float16).max:
        raise ModelError(f"its weights {tensor.name} are not finite in FP16; the training probably diverged")
    return numpy_helper.from_array(values.astype(np.float16), tensor.name)


class _Decoder:
    """The nodes from the last convolutions to `OUTPUT`.

    None of them is a Conv or a MatMul, which OpenVINO would run in bfloat16.
    """

    def __init__(self, sides: list[str], scores: list[str], card: ModelCard) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        centres, strides = _anchors(card.input_size)
        logits = self._add("Reshape", self._join(sides, 4 * BINS), np.array([0, 4, BINS, -1]))
        weighted = self._add("Mul", self._add("Softmax", logits, axis=2), np.arange(BINS, dtype=np.float32)[:, None])
        distances = self._add("Mul", self._add("ReduceSum", weighted, np.array([2]), keepdims=0), strides)
        before, after = (self._add("Slice", distances, *np.array([[at], [at + 2], [1]])) for at in (0, 2))
        offsets = self._add("Mul", self._add("Sub", after, before), np.array(0.5, np.float32))
        rows = [
            self._add("Add", offsets, centres),
            self._add("Add", before, after),
            self._add("Sigmoid", self._join(scores, len(card.classes))),
        ]
        self.nodes.append(helper.make_node("Concat", rows, [OUTPUT], axis=1))

    def _join(self, levels: list[str], channels: int) -> str:
        single = (self._add("Cast", level, to=TensorProto.FLOAT) for level in levels)
        return self._add("Concat", *(self._add("Reshape", one, np.array([0, channels, -1])) for one in single), axis=2)

    def _add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        name = f"omline/{operator}_{len(self.nodes)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def _constant(self, values: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(values, f"omline/constant_{len(self.constants)}"))
        return self.constants[-1].name


def _anchors(size: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each anchor's centre in pixels, (2, anchors) as x and y, and its stride."""
    levels = [(np.indices((size // stride,) * 2)[::-1].reshape(2, -1) + 0.5) * stride for stride in STRIDES]
    strides = np.repeat(STRIDES, [level.shape[1] for level in levels])
    return np.concatenate(levels, axis=1).astype(np.float32), strides.astype(np.float32)
