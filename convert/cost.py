"""What a network costs for one plane, counted from its ONNX graph."""

from math import prod
from typing import NamedTuple

from engines.runtime import import_openvino

BYTES_PER_VALUE = 4
LAYERS = ("Convolution", "GroupConvolution", "MatMul")


class Cost(NamedTuple):
    parameters: int
    """The weights and biases of the convolutions, with their batch norms folded in."""
    gflops: float
    """Two operations for each multiply-add of a convolution or a matrix product."""
    memory_access_mb: float
    """The inputs, weights and outputs of those same layers, in FP32."""


def count_cost(data: bytes) -> Cost:
    network = import_openvino().Core().read_model(data)  # ONNX's own shape inference stops at the first Slice
    network.reshape([1, *list(network.input(0).partial_shape)[1:]])
    parameters = operations = values = 0
    for layer in network.get_ordered_ops():
        if layer.get_type_name() not in LAYERS:
            continue
        source, weights, result = (list(port.get_shape()) for port in (*layer.inputs(), layer.output(0)))
        is_product = layer.get_type_name() == "MatMul"
        parameters += 0 if is_product else prod(weights) + result[1]
        operations += 2 * prod(result) * (source[-1] if is_product else prod(weights) // result[1])
        values += prod(source) + prod(weights) + prod(result)
    return Cost(parameters, operations / 1e9, values * BYTES_PER_VALUE / 1e6)
