"""The cost of the pictures for 160 slices of 512 x 512: `python -m tests.render.timing`."""

import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import psutil

from appliance.demo.phantom import axial_stack, scan_head
from appliance.render.products import write_3d
from appliance.render.renderer import Renderer
from appliance.report.evidence import gather_evidence
from appliance.report.products import write_report
from tests.render.cases import case_of, result_of, series_of

RUNS = 5


def measure(case, scratch):
    costs = defaultdict(list)
    with Renderer() as renderer:
        print(renderer.describe())
        child = psutil.Process(renderer.pid)
        print(f"renderer start-up: {sum(child.cpu_times()[:2]):.2f} CPU-s")

        def clocks():
            return time.process_time(), sum(child.cpu_times()[:2]), time.perf_counter()

        def timed(name, function, *arguments):
            before = clocks()
            answer = function(*arguments)
            costs[name].append([end - start for start, end in zip(before, clocks(), strict=True)])
            return answer

        for _ in range(RUNS + 1):
            with tempfile.TemporaryDirectory(dir=scratch) as name:
                views = timed("3D", write_3d, case, renderer, Path(name))
                evidence = timed("planes", gather_evidence, case)
                timed("report", write_report, case, result_of(case), views, Path(name), evidence)
        print(f"renderer memory: {child.memory_info().rss / 1e6:.0f} MB")
    for name, runs in costs.items():
        ours, theirs, wall = map(statistics.median, zip(*runs[1:], strict=True))
        print(f"{name}: {ours + theirs:.2f} CPU-s ({theirs:.2f} in the renderer), {wall:.2f} s")


if __name__ == "__main__":
    phantom = scan_head(axial_stack(0.45, 1.0, 512, 160), (-12, 6, 9), holder=True)
    with tempfile.TemporaryDirectory() as scratch:
        measure(case_of(phantom, series_of(phantom, Path(scratch) / "in")), scratch)
