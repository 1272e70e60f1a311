"""A model is one ONNX file that carries its card and any refiners, as `omline convert` and `omline train` write it."""

import base64
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from engines.card import ModelCard, parse_card
from engines.errors import ModelError

SHIPPED_MODEL = Path(__file__).parent / "models" / "omline.onnx"
CARD_KEY = "omline.card"
REFINER_KEYS = {kind: f"omline.refiner.{kind}" for kind in ("eye", "canal")}
"""Each holds an ONNX file of its own, in base64."""
INPUT, OUTPUT = "images", "boxes"
GRAPH_FIELD, METADATA_FIELD = 7, 14
"""Field numbers of ONNX's ModelProto."""
MAX_MODEL_BYTES = 1 << 30
"""Four times YOLOv8x in FP32."""


@dataclass(frozen=True)
class Model:
    path: Path
    card: ModelCard
    data: bytes = field(repr=False)
    """The file as it was read, so that what runs is what `digest` names, even if the file is replaced."""
    digest: str
    refiners: dict[str, bytes] = field(repr=False)

    @classmethod
    def of_bytes(cls, path: Path, card: ModelCard, data: bytes) -> Self:
        return cls(path, card, data, hashlib.sha256(data).hexdigest(), read_refiners(data, path))

    @property
    def identity(self) -> str:
        return f"{self.path.stem}@{self.digest[:12]}"


def load_model(path: Path | None = None) -> Model:
    path = path or SHIPPED_MODEL
    data = read_model_file(path)
    card = read_metadata(data, path).get(CARD_KEY)
    if card is None:
        raise ModelError(f"{path} has no model card; `omline convert {path}` makes a model that has one")
    return Model.of_bytes(path, parse_card(card, path), data)


def read_model_file(path: Path) -> bytes:
    if not path.is_file():
        raise ModelError(f"there is no model file at {path}")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ModelError(f"{path} is over {MAX_MODEL_BYTES >> 20} MB, far larger than any YOLOv8")
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from None


def read_refiners(data: bytes, path: Path) -> dict[str, bytes]:
    facts = read_metadata(data, path)
    try:
        return {kind: base64.b64decode(facts[key], validate=True) for kind, key in REFINER_KEYS.items() if key in facts}
    except ValueError:
        raise ModelError(f"a refiner of {path} is damaged") from None


def to_metadata(card: ModelCard, refiners: dict[str, bytes]) -> dict[str, str]:
    encoded = {REFINER_KEYS[kind]: base64.b64encode(graph).decode() for kind, graph in refiners.items()}
    return {CARD_KEY: card.model_dump_json(), **encoded}


def read_metadata(data: bytes, path: Path) -> dict[str, str]:
    """Of an ONNX file, read as bare protobuf: importing `onnx` would add half a second to every start."""
    if is_checkpoint(data):
        raise ModelError(f"{path} is a PyTorch checkpoint; `omline convert {path}` makes a model of it")
    if _is_tensorrt_engine(data):
        raise ModelError(
            f"{path} is a TensorRT engine, which only suits the machine that built it; "
            "give `omline convert` the .pt or .onnx file that it was made from"
        )
    try:
        fields = _fields(data)
        if any(number == GRAPH_FIELD for number, _ in fields):
            entries = (dict(_fields(entry)) for number, entry in fields if number == METADATA_FIELD)
            return {entry.get(1, b"").decode(): entry.get(2, b"").decode() for entry in entries}
    except (DecodeError, UnicodeDecodeError):
        pass
    raise ModelError(f"{path} is not an ONNX model, or is cut short")


def _fields(message: bytes) -> list[tuple[int, bytes]]:
    found = UnknownFieldSet(Empty.FromString(message))
    return [(item.field_number, item.data) for item in found if isinstance(item.data, bytes)]


def is_checkpoint(data: bytes) -> bool:
    """PyTorch saves zip archives."""
    return data.startswith(b"PK\x03\x04")


def _is_tensorrt_engine(data: bytes) -> bool:
    """Bare, or behind the length-prefixed JSON header that ultralytics writes."""
    return data[1:4] == b"trt" or data[2:6] == b'\0\0{"'
