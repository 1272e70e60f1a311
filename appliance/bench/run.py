"""One whole benchmark: the service with series moved in whole, then with slices streaming, then the paper's recipe."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from appliance import __version__
from appliance.bench.figures import Baseline, Figures, spreads
from appliance.bench.hardware import GpuMemory, describe_hardware
from appliance.bench.service import running_service
from appliance.bench.trials import BACKLOG, Trials
from appliance.bench.workload import Workload
from appliance.outbox.result import Result
from appliance.render.renderer import WINDOW_CLASSES
from appliance.service.config import Config

SLOW_RUNS = 3
"""The most runs of the recipe, which takes many seconds a series."""


@dataclass(frozen=True)
class Plan:
    runs: int
    arrivals: Sequence[str]
    slices_per_second: float
    baseline: bool
    serve_options: Sequence[str]

    @property
    def series(self) -> int:
        """How many are processed in all, with those that warm up."""
        backlog = min(self.runs, BACKLOG) if "whole" in self.arrivals else 0
        return len(self.arrivals) * (1 + self.runs) + backlog + self.baseline


def run_bench(plan: Plan, workload: Workload, scratch: Path, on_series: Callable[[], object]) -> Figures:
    hardware = describe_hardware()
    whole = streamed = baseline = None
    peak_bytes = 0
    with GpuMemory() as gpu_memory:
        for arrival in plan.arrivals:
            quiet_seconds = 0 if arrival == "whole" else Config().quiet_seconds
            with running_service(scratch / arrival, quiet_seconds, plan.serve_options) as service:
                trials = Trials(service, workload, scratch / arrival, on_series)
                result = trials.warm_up()
                if arrival == "whole":
                    whole = trials.whole(plan.runs)
                else:
                    streamed = trials.streamed(plan.runs, plan.slices_per_second, quiet_seconds)
                peak_bytes = max(peak_bytes, service.peak_bytes())
    if plan.baseline:
        baseline = _run_recipe(workload, result, hardware.opengl, scratch, min(plan.runs, SLOW_RUNS))
        on_series()
    return Figures(
        version=__version__,
        hardware=hardware,
        input=workload.facts,
        engine=result.engine,
        engine_note=result.engine_note,
        model=result.model,
        whole=whole,
        streamed=streamed,
        peak_host_mb=round(peak_bytes / 1e6),
        peak_gpu_mb=gpu_memory.peak_mb,
        baseline=baseline,
    )


def _run_recipe(workload: Workload, result: Result, opengl: str, scratch: Path, runs: int) -> Baseline:
    """In a process of its own, with the whole machine and the same OpenGL as omline had."""
    source, answer = scratch / "recipe-source", scratch / "recipe.json"
    workload.export(source)
    window = next(name for backend, name in WINDOW_CLASSES.items() if opengl.lower().startswith(backend))
    order = {"source": str(source), "out": str(scratch / "recipe"), "axes": result.head_axes, "runs": runs}
    recipe = subprocess.run(
        [sys.executable, "-P", "-m", "convert.baseline", json.dumps(order), answer],
        env=os.environ | {"VTK_DEFAULT_OPENGL_WINDOW": window, "MESA_SHADER_CACHE_DISABLE": "true"},
        capture_output=True,
        text=True,
    )
    if recipe.returncode:
        raise ChildProcessError("the paper's recipe failed: " + recipe.stderr.strip().rpartition("\n")[2])
    measured = json.loads(answer.read_bytes())
    return Baseline(device=measured["device"], stages=spreads(measured["runs"]))
