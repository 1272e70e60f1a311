"""The one interface that both engines obey."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from engines.errors import EngineError
from engines.model import Model
from engines.refiner import Refiner

Tensor = NDArray[np.float32]


class Engine(ABC):
    """Construction is cheap; a `with` block holds the resources. Any thread may call `detect`."""

    name: ClassVar[str]

    def __init__(self, model: Model) -> None:
        self.model = model
        self.note: str | None = None
        """Why this is not the GPU, if that was wanted."""
        self.degraded = False
        """The GPU libraries are installed, yet the GPU failed; `note` says how."""
        self.description = self.name
        """The runtime, the device and the arithmetic, once open."""
        self.refiners: dict[str, Refiner] = {}
        """Those that the model has, once open."""
        self._is_open = False
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        self.refiners = {kind: Refiner(graph, self.model.path) for kind, graph in self.model.refiners.items()}
        self._open()
        self._is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._is_open = False
            self._close()

    def detect(self, planes: Tensor) -> Tensor:
        """(n, 3, size, size) windowed planes to (n, 8, anchors) boxes and scores, which the caller owns."""
        card = self.model.card
        if planes.shape[1:] != card.input_shape:
            raise ValueError(f"each plane must have shape {card.input_shape}, not {planes.shape[1:]}")
        boxes = np.full((len(planes), *card.output_shape), np.nan, np.float32)
        with self._turn:
            if not self._is_open:
                raise EngineError(f"the {self.name} engine is not open")
            self._run(planes, boxes)
        if not np.isfinite(boxes).all():
            raise EngineError(f"the {self.name} engine returned values that are not finite")
        return boxes

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _run(self, planes: Tensor, boxes: Tensor) -> None:
        """Fills `boxes`. `planes` may be a strided or read-only view."""

    @abstractmethod
    def _close(self) -> None: ...
