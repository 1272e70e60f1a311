"""Built TensorRT engines on disk. Losing one costs a rebuild and nothing else."""

import hashlib
import os
import re
import uuid
from pathlib import Path

from engines.model import Model
from engines.plan import Gpu, TensorRt, max_batch

FORMAT = 1
CHECKSUM_DIGITS = 16


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "omline"


class PlanCache:
    """The place of one model's engine, for one version of TensorRT and one kind of GPU.

    The file is a bare plan, which NVIDIA's tools can open. Its name ends in a checksum, because TensorRT
    trusts the bytes that it is given.
    """

    def __init__(self, folder: Path | None, model: Model, trt: TensorRt, gpu: Gpu) -> None:
        self.folder = folder or default_cache()
        major, minor = gpu.capability
        card = "" if trt.is_rtx else gpu.name  # an RTX plan suits every card of its compute capability
        key = f"v{FORMAT} {model.digest[:16]} {trt.version} sm{major}{minor} {card} batch{max_batch(model.card)}"
        self._key = re.sub(r"[^\w.]+", "-", key)

    def find(self) -> Path | None:
        """The engine's file, if there is one and it is intact."""
        try:
            return next((path for path in self._entries() if path == self._path(path.read_bytes())), None)
        except OSError:
            return None

    def store(self, plan: bytes) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        for old in self._entries():
            old.unlink(missing_ok=True)
        write_whole(self._path(plan), plan)
        return self._path(plan)

    def _entries(self) -> list[Path]:
        return list(self.folder.glob(f"{self._key}.*.engine"))

    def _path(self, plan: bytes) -> Path:
        return self.folder / f"{self._key}.{hashlib.sha256(plan).hexdigest()[:CHECKSUM_DIGITS]}.engine"


def write_whole(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
