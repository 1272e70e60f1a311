"""Measures `omline align` on the synthetic head: python -m tests.align.measure {sizes,archive,syntaxes}"""

import argparse
import copy
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from pydicom import uid

from appliance.bench.workload import FIELD_MM, LENGTH_MM, POSE, synthetic_workload
from appliance.demo.export import slice_datasets
from appliance.demo.phantom import axial_stack, scan_head
from appliance.intake.pixels import read_volume
from appliance.outbox.result import Result
from tests.intake.exports import encode, only_series, save
from tests.intake.forms import LOSSLESS

MATRIX = 512
THINNEST_MM = 0.58
"""A scan with more slices than the head holds at this thickness goes on down the body."""
SAMPLE_SECONDS = 0.05


def run_align(source, out):
    """Wall seconds, CPU seconds, and samples of the resident megabytes of the command with its children."""
    began, before, samples = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN), []
    command = [sys.executable, "-m", "appliance", "align", source, "--out", out]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(each.memory_info().rss for each in (process, *process.children(True))) / 1e6)
            time.sleep(SAMPLE_SECONDS)
    if process.returncode:
        sys.exit(f"omline align exited {process.returncode}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, sum(after[:2]) - sum(before[:2]), np.array(samples)


def sizes(scratch, counts):
    print("slices  length mm  cold s  of which the job s  CPU s  peak MB")
    for count in counts or (160, 300, 1600):
        step = max(LENGTH_MM / count, THINNEST_MM)
        stack = axial_stack(FIELD_MM / MATRIX, step, MATRIX, count)
        stack = replace(stack, origins=stack.origins + np.array([0, 0, (LENGTH_MM - count * step) / 2]))
        save(slice_datasets(scan_head(stack, POSE, body=True).volume), scratch / "in")
        os.sync()
        wall, cpu, megabytes = run_align(scratch / "in", scratch / str(count))
        job = Result.read(next((scratch / str(count)).iterdir())).timings_ms["total"] / 1000
        print(f"{count:6} {count * step:10.0f} {wall:7.1f} {job:19.1f} {cpu:6.1f} {megabytes.max():8.0f}", flush=True)
        shutil.rmtree(scratch / "in")


def archive(scratch, counts):
    count, slices, matrix = [*counts, *(100, 160, MATRIX)[len(counts) :]]
    workload = synthetic_workload(slices, matrix, None)
    for number in range(count):
        workload.export(scratch / "in" / str(number))
    os.sync()
    psutil.cpu_percent()  # of the whole machine, since nobody waits for the workers' renderers and counts their time
    wall, _, megabytes = run_align(scratch / "in", scratch / "out")
    print(f"{count} series of {slices} x {matrix} x {matrix}: {wall:.0f} s, cores {psutil.cpu_percent():.0f}% busy")
    print("peak MB in each quarter:", *(f"{part.max():.0f}" for part in np.array_split(megabytes, 4)))
    print(f"again, with nothing left to do: {run_align(scratch / 'in', scratch / 'out')[0]:.1f} s")


def syntaxes(scratch, counts):
    datasets = synthetic_workload(counts[0] if counts else 160, MATRIX, None).datasets
    print("best of 3, ms a slice              headers CPU  pixels CPU  both, wall")
    for syntax in (uid.ExplicitVRLittleEndian, *LOSSLESS):
        save(encode(copy.deepcopy(datasets), syntax), scratch)
        runs = []
        for _ in range(3):
            began, before = time.perf_counter(), time.process_time()
            series, between = only_series(scratch), time.process_time()
            read_volume(series)
            runs.append((between - before, time.process_time() - between, time.perf_counter() - began))
        print(
            "{:34} {:11.2f} {:11.2f} {:11.2f}".format(syntax.keyword, *np.min(runs, axis=0) * 1000 / len(datasets)),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("sizes", "archive", "syntaxes"))
    parser.add_argument("counts", nargs="*", type=int, help="slices; for an archive: series, slices and matrix")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        globals()[arguments.what](Path(folder), arguments.counts)
