"""Picks the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from engines.base import Engine
from engines.cpu import CpuEngine
from engines.errors import EngineError
from engines.model import load_model


@contextmanager
def open_engine(
    choice: str = "auto", model: Path | None = None, *, cache: Path | None = None, threads: int | None = None
) -> Iterator[Engine]:
    if choice == "tensorrt":
        raise EngineError("no GPU")
    with CpuEngine(load_model(model), threads=threads) as engine:
        yield engine
