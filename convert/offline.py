"""Left alone, ultralytics installs packages, sends analytics and keeps settings in the home folder."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from importlib.util import find_spec

from engines.errors import ModelError


def require_training_extra() -> None:
    if not (find_spec("torch") and find_spec("ultralytics")):
        raise ModelError("this needs torch and ultralytics; install omline with the extra `train`")


@cache
def keep_ultralytics_offline() -> None:
    """Call before importing ultralytics, which reads these variables once."""
    require_training_extra()
    settings = tempfile.mkdtemp(prefix="omline-ultralytics-")
    atexit.register(shutil.rmtree, settings, ignore_errors=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=settings)
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))  # ultralytics would make it 1
