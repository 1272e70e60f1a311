"""Builds a model's serialized TensorRT engine (its "plan"), with either build of TensorRT."""

import importlib
from dataclasses import dataclass
from functools import cache
from typing import Any

from engines.card import ModelCard
from engines.errors import EngineError, NotInstalled
from engines.model import INPUT, Model

RTX_MODULE = "tensorrt_rtx"
BATCH_PIXELS = 128 * 256 * 256
"""One batch holds a whole sweep of the shipped model's planes, in 100 MB of pinned memory."""


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]


class TensorRt:
    """The installed TensorRT, with the one logger that it allows a process."""

    def __init__(self, api: Any) -> None:
        self.api = api
        self.is_rtx = api.__name__ == RTX_MODULE
        self.version = f"{api.__name__} {api.__version__}"
        self._errors: list[str] = []
        errors = self._errors

        class Logger(api.ILogger):  # type: ignore[misc]
            def __init__(self) -> None:
                api.ILogger.__init__(self)

            def log(self, severity: Any, message: str) -> None:
                if severity in (api.ILogger.ERROR, api.ILogger.INTERNAL_ERROR):
                    errors[:] = [message]

        self.logger = Logger()

    def require(self, outcome: Any, action: str) -> Any:
        """TensorRT reports a failure by returning None or False, and tells the logger why."""
        cause = self._errors.pop() if self._errors else "it gave no reason"
        if outcome is None or outcome is False:
            raise EngineError(f"{self.version} could not {action}: {' '.join(cause.split())}")
        return outcome


@cache
def load_tensorrt() -> TensorRt:
    """`tensorrt` comes first: it also serves the cards that `tensorrt-rtx` declines."""
    for name in ("tensorrt", RTX_MODULE):
        try:
            return TensorRt(importlib.import_module(name))
        except (ImportError, OSError) as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                raise EngineError(f"{name} is installed but does not load: {error}") from error
    raise NotInstalled("TensorRT is not installed (it comes with the extra `rtx` or `gpu`)")


def max_batch(card: ModelCard) -> int:
    return BATCH_PIXELS // card.input_size**2


def build_plan(trt: TensorRt, model: Model, gpu: Gpu) -> bytes:
    """`tensorrt` builds for the current CUDA context's GPU; `tensorrt-rtx` needs only the compute capability."""
    api = trt.api
    builder = api.Builder(trt.logger)
    network = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = api.OnnxParser(network, trt.logger)
    trt.require(parser.parse(model.data), f"read {model.path}")
    _require_half(api, network, model)
    profile, largest = builder.create_optimization_profile(), max_batch(model.card)
    profile.set_shape(INPUT, *((batch, *model.card.input_shape) for batch in (1, largest // 2, largest)))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    if trt.is_rtx:
        major, minor = gpu.capability
        target = api.ComputeCapability.__members__.get(f"SM{major}{minor}")
        if target is None:
            raise EngineError(f"{trt.version} does not support compute capability {major}.{minor}; use the extra `gpu`")
        config.num_compute_capabilities = 1
        trt.require(config.set_compute_capability(target, 0), f"target compute capability {major}.{minor}")
    return bytes(trt.require(builder.build_serialized_network(network, config), "build the engine"))


def _require_half(api: Any, network: Any, model: Model) -> None:
    """A strongly typed network is built in the types that its layers have, so an FP32 graph would stay FP32."""
    layers = (network.get_layer(index) for index in range(network.num_layers))
    types = {layer.get_output(0).dtype for layer in layers if layer.type == api.LayerType.CONVOLUTION}
    if types != {api.DataType.HALF}:
        raise EngineError(f"the convolutions of {model.path} are not all FP16; `omline convert` casts them")
