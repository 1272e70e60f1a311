"""The engine and the renderer that jobs run on, started in the background."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from appliance.render.renderer import Renderer

if TYPE_CHECKING:
    from appliance.job import Job
    from appliance.outbox.result import Result
    from appliance.settings import JobSettings
    from engines.base import Engine


@dataclass(frozen=True)
class Setup:
    settings: JobSettings
    engine: str
    model: Path | None


class Tools(ExitStack):
    """Entering does not block, so that discovery and the pipeline's imports overlap with both start-ups."""

    def __init__(self, setup: Setup, threads: int | None = None) -> None:
        super().__init__()
        self.setup = setup
        self._threads = threads

    def __enter__(self) -> Self:
        self._renderer = self.enter_context(Renderer())
        from engines.choose import open_engine

        opened = self.enter_context(ExitStack())
        engine = open_engine(self.setup.engine, self.setup.model, threads=self._threads)
        self._engine: Future[Engine] = self.enter_context(ThreadPoolExecutor(1)).submit(opened.enter_context, engine)
        return self

    def wait_for_engine(self) -> Engine:
        """Raises whatever kept it from starting."""
        return self._engine.result()

    def run(self, job: Job, folder: Path, on_stage: Callable[[str], None] = lambda name: None) -> Result:
        from appliance.pipeline import run_job

        return run_job(job, folder, self.wait_for_engine(), self._renderer, self.setup.settings, on_stage)
