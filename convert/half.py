"""Runs a model on the CPU with every FP16 tensor really rounded to FP16, to show what a GPU's arithmetic costs.

CPU runtimes widen an FP16 graph to FP32. ONNX's reference evaluator does not; its slowest operators are replaced
here. Convolutions sum in FP32 and round their result, as tensor cores do.
"""

from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from scipy.ndimage import maximum_filter
from scipy.special import expit

from engines.base import Engine, Tensor
from engines.model import INPUT


class HalfEngine(Engine):
    name = "fp16"

    def _open(self) -> None:
        graph = onnx.load_from_string(self.model.data)
        self._evaluator = ReferenceEvaluator(graph, new_ops=[Conv, MaxPool, Resize, Sigmoid])

    def _run(self, planes: Tensor, boxes: Tensor) -> None:
        for plane, row in zip(planes, boxes, strict=True):
            row[:] = self._evaluator.run(None, {INPUT: plane[None]})[0][0]  # type: ignore[index]

    def _close(self) -> None:
        del self._evaluator


class Conv(OpRun):
    def _run(self, x: Any, weights: Any, bias: Any, **attributes: Any) -> tuple[Any]:  # type: ignore[override]
        pad, stride = attributes["pads"][0], attributes["strides"][0]
        padded = np.pad(x[0].astype(np.float32), ((0, 0), (pad, pad), (pad, pad)))
        windows = sliding_window_view(padded, weights.shape[2:], axis=(1, 2))[:, ::stride, ::stride]
        sums = np.tensordot(weights.astype(np.float32), windows, ((1, 2, 3), (0, 3, 4)))
        return ((sums + bias[:, None, None])[None].astype(x.dtype),)


class MaxPool(OpRun):
    def _run(self, x: Any, **attributes: Any) -> tuple[Any]:  # type: ignore[override]
        pooled = maximum_filter(x.astype(np.float32), (1, 1, *attributes["kernel_shape"]), mode="nearest")
        return (pooled.astype(x.dtype),)


class Resize(OpRun):
    def _run(self, x: Any, _: Any, scales: Any, **__: Any) -> tuple[Any]:  # type: ignore[override]
        return (x.repeat(int(scales[2]), axis=2).repeat(int(scales[3]), axis=3),)


class Sigmoid(OpRun):
    def _run(self, x: Any) -> tuple[Any]:  # type: ignore[override]
        return (expit(x.astype(np.float32)).astype(x.dtype),)
