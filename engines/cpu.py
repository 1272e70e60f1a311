"""The CPU engine: OpenVINO, one plane per core at a time."""

import os
from typing import Any, Literal

from engines.base import Engine, Tensor
from engines.errors import EngineError, ModelError
from engines.model import Model
from engines.runtime import import_openvino, last_line

Precision = Literal["fastest", "fp32"]


class CpuEngine(Engine):
    """`fastest` is bfloat16 convolutions on a CPU that has them, else FP32. Boxes are decoded in FP32 either way."""

    name = "cpu"

    def __init__(self, model: Model, *, threads: int | None = None, precision: Precision = "fastest") -> None:
        super().__init__(model)
        self._threads = threads or len(os.sched_getaffinity(0))
        self._precision = precision
        self._queue: Any = None

    def _open(self) -> None:
        openvino = import_openvino()
        core, card = openvino.Core(), self.model.card
        has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        arithmetic = "bf16" if has_bf16 and self._precision == "fastest" else "f32"
        options = {
            "INFERENCE_PRECISION_HINT": arithmetic,
            "NUM_STREAMS": self._threads,
            "INFERENCE_NUM_THREADS": self._threads,
            "ENABLE_CPU_PINNING": False,  # resampling and rendering share the cores
        }
        try:
            network = core.read_model(self.model.data)
            network.reshape([1, *card.input_shape])
            compiled = core.compile_model(network, "CPU", options)
        except RuntimeError as error:
            raise ModelError(f"{self.model.path} cannot be run: {last_line(error)}") from None
        if tuple(compiled.output().shape) != (1, *card.output_shape):
            raise ModelError(f"the output of {self.model.path} does not fit its card; convert it again")
        self._queue = openvino.AsyncInferQueue(compiled, 2 * self._threads)  # one runs while the next is filled
        self._queue.set_callback(_collect)
        self.description = f"OpenVINO {openvino.__version__.split('-')[0]}, {arithmetic}, {self._threads} threads"

    def _run(self, planes: Tensor, boxes: Tensor) -> None:
        try:
            for plane, row in zip(planes, boxes, strict=True):
                self._queue[self._queue.get_idle_request_id()].get_input_tensor().data[0] = plane
                self._queue.start_async(userdata=row)
            self._queue.wait_all()
        except RuntimeError as error:
            raise EngineError(f"the CPU engine failed: {last_line(error)}") from error

    def _close(self) -> None:
        self._queue = None


def _collect(request: Any, row: Tensor) -> None:
    row[:] = request.get_output_tensor().data[0]
