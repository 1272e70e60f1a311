"""Decides what each series needs, and runs the jobs here or in workers."""

import errno
import hashlib
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol

from appliance import __version__
from appliance.batch.outcome import Outcome, Progress
from appliance.batch.shelf import Held, Receipt, Shelf
from appliance.batch.tools import Tools
from appliance.batch.workers import Worker, WorkerDied, cores, worker_count
from appliance.errors import internal_fault
from appliance.intake.series import Series
from appliance.job import Correction, Job
from appliance.outbox.result import Result
from engines.errors import EngineError, ModelError

WORKERS_FROM = 4
"""For fewer acquisitions, starting processes takes longer than it saves."""
OUTPUT_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
"""Every later series would fail in the same way."""


class Runs(Protocol):
    def run(self, job: Job, folder: Path, on_stage: Callable[[str], None]) -> Result: ...


@dataclass(frozen=True)
class Batch:
    shelf: Shelf
    tools: Tools
    progress: Progress
    model_digest: str
    correction: Correction | None = None

    def run(self, series: Iterable[Series]) -> None:
        """Each series ends in one call of `progress.finished`."""
        pending = []
        for acquisition in by_acquisition(series):
            if todo := [each for each in acquisition if not self._report_if_done(each)]:
                pending.append(todo)
        if len(pending) >= WORKERS_FROM:
            self._run_in_workers(pending)
        else:
            for acquisition in pending:
                self._run_acquisition(acquisition, self.tools)

    def _run_in_workers(self, acquisitions: Sequence[list[Series]]) -> None:
        self.tools.wait_for_engine()  # one that cannot start fails here, once; one that had to be built is now cached
        self.tools.close()
        count = worker_count(len(acquisitions))
        workers = [Worker(self.tools.setup, -(-cores() // count)) for _ in range(count)]
        idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            idle.put(worker)

        def run(acquisition: list[Series]) -> None:
            worker = idle.get()
            try:
                self._run_acquisition(acquisition, worker)
            finally:
                idle.put(worker)

        lanes = ThreadPoolExecutor(count)
        try:
            for future in as_completed([lanes.submit(run, acquisition) for acquisition in acquisitions]):
                future.result()
        finally:
            self.progress.mute()
            lanes.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.close()
            lanes.shutdown()

    def _run_acquisition(self, acquisition: list[Series], runs: Runs) -> None:
        for series in acquisition:
            began = time.perf_counter()
            try:
                outcome = self._run_series(series, runs)
            except Exception as error:
                if _stops_everything(error):
                    raise
                outcome = Outcome(series, fault=_describe(error))
            self.progress.finished(outcome._replace(seconds=time.perf_counter() - began))

    def _run_series(self, series: Series, runs: Runs) -> Outcome:
        latest = self.shelf.latest(series)
        correction = self._correction(series, latest)
        name, revision = self.shelf.free_name(series, latest.result.revision + 1 if latest else 1)
        sibling = self.shelf.sibling(series, self._receipt(series, None).recipe)
        job = Job(series, name, revision, latest.result.job if latest else None, sibling, correction)
        staged = self.shelf.stage(name)
        try:
            result = runs.run(job, staged, self.progress.stage)
            if self.correction and latest and result.status == "refused":  # a slip must not supersede a result
                return Outcome(series, result)
            self.shelf.put(staged, result, self._receipt(series, correction))
            return Outcome(series, result, self.shelf.out / name)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _report_if_done(self, series: Series) -> bool:
        latest = self.shelf.latest(series)
        if not latest or latest.receipt != self._receipt(series, self._correction(series, latest)):
            return False
        self.progress.finished(Outcome(series, latest.result, self.shelf.out / latest.result.job))
        return True

    def _correction(self, series: Series, latest: Held | None) -> Correction | None:
        """A person's landmarks outlive a change of settings, model or version, but not one of the images."""
        if self.correction or not latest or not latest.receipt or latest.receipt.content != series.content_digest:
            return self.correction
        result = latest.result
        if result.status != "aligned" or result.approved_by is None:
            return None
        return Correction({name: mark.lps_mm for name, mark in result.landmarks.items() if mark}, result.approved_by)

    def _receipt(self, series: Series, correction: Correction | None) -> Receipt:
        placed = correction and (sorted(correction.points.items()), correction.approved_by)
        recipe = repr((self.tools.setup.settings.model_dump_json(), self.model_digest, __version__, placed))
        return Receipt(
            series_key=series.key,
            acquisition_key=series.acquisition_key,
            content=series.content_digest,
            recipe=hashlib.sha256(recipe.encode()).hexdigest(),
        )


def by_acquisition(series: Iterable[Series]) -> list[list[Series]]:
    """Within each, the thinnest series comes first: it gives the best axes, which the others then share."""
    groups = defaultdict(list)
    for each in series:
        groups[each.acquisition_key or each.key].append(each)
    return [sorted(group, key=lambda each: (each.thickness_mm, -len(each), each.key)) for group in groups.values()]


def _stops_everything(error: Exception) -> bool:
    full = isinstance(error, OSError) and error.errno in OUTPUT_FAULTS
    return full or isinstance(error, ModelError) or bool(os.environ.get("OMLINE_DEBUG"))


def _describe(error: Exception) -> str:
    if isinstance(error, OSError | EngineError | WorkerDied):
        return str(error)
    return internal_fault(error)
