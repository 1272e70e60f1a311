"""Faults for a real service. Python loads this in each of its processes when this folder is on PYTHONPATH.

A file of the fault's name in the folder $OMLINE_TEST_FAULTS turns it on, and removing the file turns it off:

no-space      writing the tenth DICOM file of a job, or any after it, fails with ENOSPC
hang          listing any folder named `inbox` blocks, as on a dead mount
stand-in-gpu  a worker that starts now gets the CPU engine under the GPU engine's name
gpu           that stand-in fails to open, and fails on every call
"""

import errno
import os
import sys
import time
from collections import Counter
from pathlib import Path

SWITCHES = Path(os.environ["OMLINE_TEST_FAULTS"])
written = Counter()


def is_on(fault):
    return (SWITCHES / fault).exists()


def audit(event, arguments):
    if event == "open" and not isinstance(arguments[0], int) and arguments[2] & os.O_CREAT:
        staged = os.fsdecode(arguments[0]).partition("/.staging/")[2]
        if staged.endswith(".dcm") and is_on("no-space"):
            written[staged.partition("/")[0]] += 1
            if written[staged.partition("/")[0]] >= 10:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    elif event == "os.scandir" and "inbox" in str(arguments[0]):
        while is_on("hang"):
            (SWITCHES / "hanging").touch()
            time.sleep(0.05)


def install_stand_in_gpu():
    from engines import choose
    from engines.cpu import CpuEngine
    from engines.errors import EngineError

    class StandIn(choose.Engine):
        name = "tensorrt"

        def __init__(self, model, **_):
            super().__init__(model)
            self._cpu = CpuEngine(model)

        def _open(self):
            if is_on("gpu"):
                raise EngineError("the known-answer check failed")
            self._cpu.__enter__()

        def _run(self, planes, boxes):
            if is_on("gpu"):
                raise EngineError("an illegal memory access was encountered")
            boxes[:] = self._cpu.detect(planes)

        def _close(self):
            self._cpu.__exit__()

    choose.TensorRtEngine = StandIn


sys.addaudithook(audit)
if "appliance.service.worker.process" in sys.orig_argv and is_on("stand-in-gpu"):
    install_stand_in_gpu()
