"""A small 3D network that places one landmark within a patch around it."""

import numpy as np
from numpy.typing import NDArray

from engines.errors import EngineError, ModelError
from engines.runtime import import_openvino, last_line

PATCH_SHAPE = (24, 24, 24)


class Refiner:
    """It takes under a millisecond a patch, so every engine runs it on the CPU, in FP32. Any thread may call it."""

    def __init__(self, graph: bytes, source: object) -> None:
        core = import_openvino().Core()
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        try:
            self._compiled = core.compile_model(core.read_model(graph), "CPU", options)
            shapes = tuple(self._compiled.input().shape), tuple(self._compiled.output().shape)
        except RuntimeError as error:
            raise ModelError(f"a refiner of {source} cannot be run: {last_line(error)}") from None
        if shapes != ((1, *PATCH_SHAPE), (1, 3)):
            raise ModelError(f"a refiner of {source} is not one that `omline train` made")

    def locate(self, patch: NDArray[np.float32]) -> NDArray[np.float64]:
        """From a patch's HU to how far its landmark lies from where it was expected: columns, rows and slices."""
        try:
            offset = self._compiled.create_infer_request().infer(patch[None])[0][0].astype(float)
        except RuntimeError as error:
            raise EngineError(f"a refiner failed: {last_line(error)}") from error
        if not np.isfinite(offset).all():
            raise EngineError("a refiner returned values that are not finite")
        return offset
