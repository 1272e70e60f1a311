"""A model is one ONNX file that carries its card, as `omline convert` and `omline train` write it."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from engines.card import ModelCard, parse_card
from engines.errors import ModelError

SHIPPED_MODEL = Path(__file__).parent / "models" / "omline.onnx"
SHIPPED_WEIGHTS = SHIPPED_MODEL.with_suffix(".pt")
"""The same network as a state dict, with its batch norms still apart, for fine-tuning."""
CARD_KEY = "omline.card"
INPUT, OUTPUT = "images", "boxes"
MAX_MODEL_BYTES = 1 << 30
"""Four times YOLOv8x in FP32."""


@dataclass(frozen=True)
class Model:
    path: Path
    card: ModelCard
    data: bytes = field(repr=False)
    """The file as it was read, so that what runs is what `digest` names, even if the file is replaced."""
    digest: str

    @property
    def identity(self) -> str:
        return f"{self.path.stem}@{self.digest[:12]}"


def load_model(path: Path | None = None) -> Model:
    path = path or SHIPPED_MODEL
    data = read_model_file(path)
    card = metadata(parse_onnx(data, path)).get(CARD_KEY)
    if card is None:
        raise ModelError(f"{path} has no model card; `omline convert {path}` makes a model that has one")
    return Model(path, parse_card(card, path), data, hashlib.sha256(data).hexdigest())


def read_model_file(path: Path) -> bytes:
    if not path.is_file():
        raise ModelError(f"there is no model file at {path}")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ModelError(f"{path} is over {MAX_MODEL_BYTES >> 20} MB, far larger than any YOLOv8")
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from None


def parse_onnx(data: bytes, path: Path) -> onnx.ModelProto:
    if is_checkpoint(data):
        raise ModelError(f"{path} is a PyTorch checkpoint; `omline convert {path}` makes a model of it")
    if _is_tensorrt_engine(data):
        raise ModelError(
            f"{path} is a TensorRT engine, which only suits the machine that built it; "
            "give `omline convert` the .pt or .onnx file that it was made from"
        )
    try:
        graph = onnx.load_from_string(data)
    except DecodeError:
        graph = onnx.ModelProto()
    if not graph.graph.node:
        raise ModelError(f"{path} is not an ONNX model, or is cut short")
    return graph


def metadata(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}


def is_checkpoint(data: bytes) -> bool:
    """PyTorch saves zip archives."""
    return data.startswith(b"PK\x03\x04")


def _is_tensorrt_engine(data: bytes) -> bool:
    """Bare, or behind the length-prefixed JSON header that ultralytics writes."""
    return data.startswith((b"ftrt", b"ptrt")) or data[2:6] == b'\0\0{"'
