"""YOLOv8 in PyTorch: from a checkpoint to a network, and from a network to ONNX. Needs the extra `train`."""

import copy
import io
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

from convert.offline import keep_ultralytics_offline
from engines.card import CLASSES
from engines.errors import ModelError
from engines.model import INPUT, OUTPUT

keep_ultralytics_offline()

import torch  # noqa: E402
from ultralytics.nn.tasks import DetectionModel, torch_safe_load  # noqa: E402

SCALES = {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"}
"""By the number of filters in the first convolution."""
FIRST_WEIGHTS = "model.0.conv.weight"
OPSET = 17


def new_network(scale: str = "n", classes: int = len(CLASSES)) -> Any:
    return DetectionModel(f"yolov8{scale}.yaml", nc=classes, verbose=False)


def load_network(path: Path) -> Any:
    """A float32 DetectionModel in eval mode, from an ultralytics checkpoint or a bare state dict."""
    return load_checkpoint(path)[0]


def load_checkpoint(path: Path) -> tuple[Any, dict[str, Any]]:
    """The network, and the class `names` and `imgsz` if ultralytics trained it."""
    saved = _unpickle(path)
    network: Any = saved.get("ema") or saved.get("model")
    if type(network) is DetectionModel:
        return network.float().eval(), {"names": network.names, "imgsz": (saved.get("train_args") or {}).get("imgsz")}
    try:
        network = new_network(SCALES[len(saved[FIRST_WEIGHTS])])
        network.load_state_dict(saved)
    except (KeyError, RuntimeError, TypeError):
        raise ModelError(f"{path} does not hold a YOLOv8 detector with four classes") from None
    return network.eval(), {}


def _unpickle(path: Path) -> dict[str, Any]:
    """Only tensors and known layers are rebuilt, so a checkpoint cannot run code."""
    if not path.is_file():
        raise ModelError(f"there is no model file at {path}")
    with tempfile.TemporaryDirectory() as folder:
        # Under a plain name: ultralytics insists on the suffix and strips quotes from paths.
        plain = shutil.copyfile(path, Path(folder) / "checkpoint.pt")
        try:
            saved, _ = torch_safe_load(plain, safe_only=True)
        except Exception:  # the unpickler raises whatever the damage leads it to
            raise ModelError(
                f"{path} is damaged, or holds more than the weights and layers of an ultralytics checkpoint"
            ) from None
    return saved


def to_onnx(network: Any, size: int) -> bytes:
    """FP32, a batch of one, with the batch norms folded into the convolutions."""
    network = copy.deepcopy(network).fuse(verbose=False)
    head = network.model[-1]
    head.export, head.format, head.shape = True, "onnx", None
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the tracer's remarks concern box decoding, which is replaced
        example = (torch.zeros(1, 3, size, size),)
        torch.onnx.export(
            network, example, file, input_names=[INPUT], output_names=[OUTPUT], opset_version=OPSET, dynamo=False
        )
    return file.getvalue()
