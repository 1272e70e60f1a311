"""bench.json. It holds no patient data and no paths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from appliance.outbox.result import Record

END_TO_END = "end to end"
Timings = dict[str, float]
"""One series: milliseconds by stage."""


class Spread(Record):
    """Milliseconds. A percentile is always a time that was measured, so with few runs p95 and p99 are the slowest."""

    p50: float
    p95: float
    p99: float
    runs: list[float]

    @classmethod
    def of(cls, runs: Sequence[float]) -> Spread:
        rounded = [round(run, 1) for run in runs]
        p50, p95, p99 = np.percentile(rounded, (50, 95, 99), method="inverted_cdf").tolist()
        return cls(p50=p50, p95=p95, p99=p99, runs=rounded)


def spreads(runs: Sequence[Timings]) -> dict[str, Spread]:
    stages = dict.fromkeys(stage for run in runs for stage in run)
    return {stage: Spread.of([run[stage] for run in runs if stage in run]) for stage in stages}


class Input(Record):
    source: str
    slices: int
    rows: int
    columns: int
    syntax: str


class Hardware(Record):
    cpu: str
    cores: int
    memory_gb: float
    gpu: str | None
    opengl: str
    system: str


class Whole(Record):
    """Each series is moved in at once, with no quiet time."""

    stages: dict[str, Spread]
    cpu_seconds_per_series: float
    series_per_hour: float
    """With several series waiting."""
    read_mb: float
    written_mb: float
    plain_copy_ms: float
    """To read the source's bytes, then copy the result's and flush them to disk."""


class Streamed(Record):
    """Slices arrive one by one, and the service waits for silence as it does by default."""

    slices_per_second: float
    quiet_seconds: float
    after_quiet: Spread


class Baseline(Record):
    device: str
    stages: dict[str, Spread]


class Figures(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    version: str
    hardware: Hardware
    input: Input
    engine: str
    engine_note: str | None
    model: str
    whole: Whole | None
    streamed: Streamed | None
    peak_host_mb: float
    peak_gpu_mb: float | None
    """Above what the GPU held before the service started. None without an NVIDIA GPU."""
    baseline: Baseline | None

    @property
    def speedup(self) -> float | None:
        if not (self.whole and self.baseline):
            return None
        return self.baseline.stages[END_TO_END].p50 / self.whole.stages[END_TO_END].p50
