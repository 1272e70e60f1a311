"""Picks the engine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from engines.base import Engine
from engines.cpu import CpuEngine
from engines.errors import EngineError, NotInstalled
from engines.gpu import TensorRtEngine
from engines.model import load_model

CHOICES = ("auto", "tensorrt", "cpu")


@contextmanager
def open_engine(
    choice: str = "auto", model: Path | None = None, *, cache: Path | None = None, threads: int | None = None
) -> Iterator[Engine]:
    """`auto` takes the GPU if it passes the known-answer check, else the CPU with a note that says why.

    `cache` holds built TensorRT engines and `threads` limits the CPU engine.
    """
    if choice not in CHOICES:
        raise ValueError(f"the engine must be one of {', '.join(CHOICES)}, not {choice!r}")
    loaded = load_model(model)
    engine: Engine = CpuEngine(loaded, threads=threads)
    with ExitStack() as stack:
        if choice != "cpu":
            try:
                engine = stack.enter_context(TensorRtEngine(loaded, cache=cache))
            except EngineError as error:
                if choice == "tensorrt":
                    raise
                engine.note, engine.degraded = str(error), not isinstance(error, NotInstalled)
        if isinstance(engine, CpuEngine):
            stack.enter_context(engine)
        yield engine
