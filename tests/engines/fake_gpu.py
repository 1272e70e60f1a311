"""Stands in for pycuda and TensorRT's runtime, to inject faults. It is no evidence that the GPU path works."""

import threading
from types import SimpleNamespace

import numpy as np

GOOD_PLAN = b"good plan"


class CudaError(Exception):
    pass


class FakeGpu:
    """Answers from the CPU engine. `fault` names the call that goes wrong; `threads` records every caller."""

    Error = CudaError

    def __init__(self, answer):
        self.fault = None
        self.threads = set()
        self.contexts = 0
        self.builds = 0
        self._answer = answer
        self._memory = {}
        self._bound = {}
        self._plan = None

    def _works(self, call):
        self.threads.add(threading.get_ident())
        return self.fault != call

    def _do(self, call):
        if not self._works(call):
            raise CudaError(f"{call} failed:\n an illegal memory access was encountered")

    # pycuda.driver

    def init(self):
        self._do("init")

    def Device(self, index):
        return SimpleNamespace(
            name=lambda: "Fake", compute_capability=lambda: (8, 9), retain_primary_context=lambda: self
        )

    def push(self):
        self._do("push")
        self.contexts += 1

    def pop(self):
        self._do("pop")
        self.contexts -= 1

    def Stream(self):
        return SimpleNamespace(handle=1, synchronize=lambda: self._do("synchronize"))

    pagelocked_empty = staticmethod(np.zeros)

    def mem_alloc(self, size):
        self._do("mem_alloc")
        self._memory[len(self._memory)] = None
        return len(self._memory) - 1

    def memcpy_htod_async(self, address, array, stream):
        self._memory[address] = array.copy()

    def memcpy_dtoh_async(self, array, address, stream):
        array[:] = self._memory[address]

    # TensorRT

    def build_plan(self, trt, model, gpu):
        self.builds += 1
        return GOOD_PLAN

    def Runtime(self, logger):
        return self

    def deserialize_cuda_engine(self, plan):
        self._plan = plan
        return self if self._works("deserialize") and plan != b"unloadable plan" else None

    def create_execution_context(self):
        return self if self._works("context") else None

    def set_tensor_address(self, name, address):
        self._bound[name] = address
        return True

    def set_input_shape(self, name, shape):
        return self._works("shape")

    def execute_async_v3(self, stream):
        boxes = self._answer(self._memory[self._bound["images"]])
        if self.fault == "wrong" or self._plan != GOOD_PLAN:
            boxes[:, 4:] = 0
        self._memory[self._bound["boxes"]] = boxes * np.nan if self.fault == "nan" else boxes
        return self._works("execute")
