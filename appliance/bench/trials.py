"""Sends series to a running service and times them from the outside."""

import itertools
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from appliance.bench.figures import END_TO_END, Spread, Streamed, Timings, Whole, spreads
from appliance.bench.service import Service
from appliance.bench.workload import Workload
from appliance.errors import UsageError
from appliance.outbox.publish import sync_tree
from appliance.outbox.result import Result

BACKLOG = 4
"""The most series that wait at once when throughput is measured."""
AROUND_THE_JOB = "intake and publish"


class Trials:
    def __init__(self, service: Service, workload: Workload, scratch: Path, on_series: Callable[[], object]) -> None:
        self._service = service
        self._workload = workload
        self._scratch = scratch
        self._on_series = on_series
        self._numbers = itertools.count()

    def warm_up(self) -> Result:
        self._move_in(self._export())
        return self._collect(1)[0]

    def whole(self, runs: int) -> Whole:
        timings: list[Timings] = []
        cpu_seconds, copies_ms = [], []
        for _ in range(runs):
            export = self._export()
            cpu_before, began = self._service.cpu_seconds(), time.perf_counter()
            source = self._move_in(export)
            (folder,) = self._service.wait_for_results(1)
            elapsed_ms = 1000 * (time.perf_counter() - began)
            cpu_seconds.append(self._service.cpu_seconds() - cpu_before)
            read_mb, written_mb = _megabytes(source), _megabytes(folder)
            copies_ms.append(self._plain_copy_ms(source, folder))
            stages = dict(self._collect(1)[0].timings_ms)
            around_ms = elapsed_ms - stages.pop("total")
            timings.append({**stages, AROUND_THE_JOB: around_ms, END_TO_END: elapsed_ms})
        return Whole(
            stages=spreads(timings),
            cpu_seconds_per_series=round(statistics.median(cpu_seconds), 2),
            series_per_hour=self._series_per_hour(min(runs, BACKLOG)),
            read_mb=read_mb,
            written_mb=written_mb,
            plain_copy_ms=round(statistics.median(copies_ms), 1),
        )

    def streamed(self, runs: int, slices_per_second: float, quiet_seconds: float) -> Streamed:
        late_ms = []
        for _ in range(runs):
            export = self._export()
            folder = self._service.inbox / export.name
            folder.mkdir()
            began = time.perf_counter()
            for index, file in enumerate(sorted(export.iterdir())):
                time.sleep(max(0.0, began + index / slices_per_second - time.perf_counter()))
                file.rename(folder / file.name)
            landed = time.perf_counter()
            self._service.wait_for_results(1)
            late_ms.append(1000 * max(0.0, time.perf_counter() - landed - quiet_seconds))
            self._collect(1)
        return Streamed(
            slices_per_second=slices_per_second, quiet_seconds=quiet_seconds, after_quiet=Spread.of(late_ms)
        )

    def _series_per_hour(self, count: int) -> float:
        exports = [self._export() for _ in range(count)]
        began = time.perf_counter()
        for export in exports:
            self._move_in(export)
        self._service.wait_for_results(count)
        elapsed = time.perf_counter() - began
        self._collect(count)
        return round(3600 * count / elapsed)

    def _export(self) -> Path:
        folder = self._scratch / f"series-{next(self._numbers)}"
        self._workload.export(folder)
        return folder

    def _move_in(self, export: Path) -> Path:
        return export.rename(self._service.inbox / export.name)

    def _collect(self, count: int) -> list[Result]:
        """Takes the results away, as a site would, and their sources too."""
        folders = self._service.wait_for_results(count)
        results = [Result.read(folder) for folder in folders]
        for result in results:
            _require_full_job(result, self._workload.facts.slices)
            self._on_series()
        for folder in (*folders, *self._service.inbox.glob("series-*")):
            shutil.rmtree(folder)
        return results

    def _plain_copy_ms(self, source: Path, result: Path) -> float:
        copy = self._scratch / "copy"
        began = time.perf_counter()
        for file in source.iterdir():
            file.read_bytes()
        sync_tree(shutil.copytree(result, copy))
        elapsed = time.perf_counter() - began
        shutil.rmtree(copy)
        return 1000 * elapsed


def _require_full_job(result: Result, slices: int) -> None:
    """A refusal or a lost product is quick, and would flatter the figures."""
    if result.reason and result.status == "refused":
        raise UsageError(f"this series cannot be benchmarked, because it is refused: {result.reason.message}")
    if result.source.slices != slices:
        raise ChildProcessError(f"the service published {result.source.slices} of {slices} slices")
    if result.degraded:
        raise ChildProcessError(f"the service did not do the whole job: {' '.join(result.degraded)}")


def _megabytes(folder: Path) -> float:
    return round(sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6, 1)
