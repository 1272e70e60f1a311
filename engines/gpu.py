"""The TensorRT engine. One thread owns the CUDA context, and it serves no plane before it passes the known answer."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from engines.base import Engine, Tensor
from engines.cache import PlanCache
from engines.cpu import CpuEngine
from engines.cuda import Device, Session, import_driver
from engines.errors import EngineError, ModelError
from engines.known_answer import disagreement, probe_planes
from engines.model import Model
from engines.plan import build_plan, load_tensorrt, max_batch


class TensorRtEngine(Engine):
    name = "tensorrt"

    def __init__(self, model: Model, *, cache: Path | None = None) -> None:
        super().__init__(model)
        self.cached: Path | None = None
        """The file of the engine in use, once open."""
        self._cache = cache
        self._owner = ThreadPoolExecutor(1, thread_name_prefix="gpu")
        self._device: Device | None = None
        self._session: Session | None = None

    def _open(self) -> None:
        try:
            self._on_owner(self._start)
        except BaseException:
            self._close()
            raise

    def _run(self, planes: Tensor, boxes: Tensor) -> None:
        self._on_owner(lambda: self._run_batches(planes, boxes))

    def _close(self) -> None:
        with contextlib.suppress(EngineError):  # a broken context cannot be released cleanly
            self._on_owner(self._stop)
        self._owner.shutdown()

    def _on_owner(self, work: Callable[[], None]) -> None:
        def guarded() -> Exception | None:
            """Hands over no traceback: its frames would keep GPU objects alive, to be freed on the wrong thread."""
            try:
                work()
            except (EngineError, ModelError) as error:
                return type(error)(str(error))
            except Exception as error:  # pycuda and TensorRT raise many unrelated types
                return EngineError(f"the GPU failed: {' '.join(str(error).split()) or type(error).__name__}")
            return None

        if fault := self._owner.submit(guarded).result():
            raise fault

    def _start(self) -> None:
        self._cuda = import_driver()
        trt = load_tensorrt()
        self._device = Device(self._cuda)
        gpu = self._device.gpu
        self.description = f"{trt.version}, FP16, {gpu.name}"
        cache = PlanCache(self._cache, self.model, trt, gpu)
        if path := cache.find():
            with contextlib.suppress(EngineError, OSError):  # perhaps from another machine or driver: build anew
                self._adopt(path.read_bytes())
                self.cached = path
                return
        self._session = None
        plan = build_plan(trt, self.model, gpu)
        self._adopt(plan)
        with contextlib.suppress(OSError):  # a read-only cache costs a build at each start, not the GPU
            self.cached = cache.store(plan)

    def _adopt(self, plan: bytes) -> None:
        """The check fills a whole batch and starts another, which also warms the kernels."""
        card = self.model.card
        self._session = Session(self._cuda, load_tensorrt(), plan, card)
        probe = probe_planes(card)
        with CpuEngine(self.model, precision="fp32") as reference:
            expected = reference.detect(probe)
        order = np.arange(max_batch(card) + len(probe)) % len(probe)
        boxes = np.empty_like(expected[order])
        self._run_batches(probe[order], boxes)
        if fault := disagreement(boxes, expected[order]):
            raise EngineError(f"the GPU failed the known-answer check: {fault}")

    def _run_batches(self, planes: Tensor, boxes: Tensor) -> None:
        assert self._session is not None
        batch = max_batch(self.model.card)
        for start in range(0, len(planes), batch):
            self._session.run(planes[start : start + batch], boxes[start : start + batch])

    def _stop(self) -> None:
        self._session = None
        if self._device is not None:
            self._device.close()
            self._device = None
