"""OpenVINO, which runs every network that the GPU does not."""

import sys
from types import ModuleType


def import_openvino() -> ModuleType:
    """OpenVINO without its model converter, whose mere import sends a usage event and writes to $HOME."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def last_line(error: Exception) -> str:
    """OpenVINO puts its C++ call stack before the cause."""
    return str(error).strip().rpartition("\n")[2]
