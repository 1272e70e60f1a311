"""What the service and its worker say to each other."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appliance.job import Job
    from appliance.outbox.result import Result
    from appliance.settings import JobSettings


@dataclass(frozen=True)
class Setup:
    engine: str
    model: Path | None
    cache: Path
    settings: JobSettings


@dataclass(frozen=True)
class Run:
    job: Job
    folder: Path


@dataclass(frozen=True)
class Cancel:
    """Heeded at the start of the next stage."""


@dataclass(frozen=True)
class Ready:
    engine: str
    model: str
    gpu_problem: str | None


@dataclass(frozen=True)
class Stage:
    name: str


@dataclass(frozen=True)
class Done:
    """The folder is whole and synced."""

    result: Result


class Cause(Enum):
    CANCELLED = auto()
    NO_SPACE = auto()
    GPU = auto()
    """The worker was using the GPU, and is replaced by one that does not."""
    ENGINE = auto()
    MODEL = auto()
    CRASH = auto()
    ERROR = auto()


@dataclass(frozen=True)
class Failed:
    cause: Cause
    message: str = ""
