"""All the code that only a GPU can run. Everything here must be called from one thread."""

from typing import Any

import numpy as np

from engines.base import Tensor
from engines.card import ModelCard
from engines.errors import NoGpu, NotInstalled
from engines.model import INPUT, OUTPUT
from engines.plan import Gpu, TensorRt, max_batch


def import_driver() -> Any:
    try:
        import pycuda.driver
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name in ("pycuda", "pycuda.driver"):
            raise NotInstalled("pycuda is not installed (it comes with the extra `rtx` or `gpu`)") from None
        raise NoGpu(f"pycuda does not load; is the NVIDIA driver installed? ({error})") from error
    return pycuda.driver


class Device:
    """Makes the first visible GPU current on this thread, until `close`."""

    def __init__(self, cuda: Any) -> None:
        try:
            cuda.init()
            device = cuda.Device(0)
        except cuda.Error as error:
            raise NoGpu(f"CUDA found no usable GPU ({error})") from error
        self.gpu = Gpu(device.name(), tuple(device.compute_capability()))
        # TensorRT, like every user of the CUDA runtime, shares the primary context; a private one would clash.
        self._context = device.retain_primary_context()
        self._context.push()

    def close(self) -> None:
        self._context.pop()


class Session:
    """A loaded plan, with its stream and buffers. Dropping it frees them."""

    def __init__(self, cuda: Any, trt: TensorRt, plan: bytes, card: ModelCard) -> None:
        self._cuda, self._trt = cuda, trt
        self._runtime = trt.api.Runtime(trt.logger)
        self._engine = trt.require(self._runtime.deserialize_cuda_engine(plan), "load the engine")
        self._context = trt.require(self._engine.create_execution_context(), "create an execution context")
        self._stream = cuda.Stream()
        self._planes = cuda.pagelocked_empty((max_batch(card), *card.input_shape), np.float32)
        self._boxes = cuda.pagelocked_empty((max_batch(card), *card.output_shape), np.float32)
        self._device_planes = cuda.mem_alloc(self._planes.nbytes)
        self._device_boxes = cuda.mem_alloc(self._boxes.nbytes)
        trt.require(self._context.set_tensor_address(INPUT, int(self._device_planes)), "bind the input")
        trt.require(self._context.set_tensor_address(OUTPUT, int(self._device_boxes)), "bind the output")

    def run(self, planes: Tensor, boxes: Tensor) -> None:
        """At most `max_batch` planes."""
        count = len(planes)
        self._planes[:count] = planes
        self._trt.require(self._context.set_input_shape(INPUT, planes.shape), "set the batch size")
        self._cuda.memcpy_htod_async(self._device_planes, self._planes[:count], self._stream)
        self._trt.require(self._context.execute_async_v3(self._stream.handle), "run the engine")
        self._cuda.memcpy_dtoh_async(self._boxes[:count], self._device_boxes, self._stream)
        self._stream.synchronize()
        boxes[:] = self._boxes[:count]
