"""Measures what old files in the inbox cost: `python -m tests.service.old_files`.

A service each for an empty inbox, for old files in many folders and for old files in one. For each it prints the idle
CPU, and the time around the job itself for a series of 160 slices that is moved in, with no quiet time.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from appliance.demo.export import slice_datasets, write_series
from appliance.demo.phantom import axial_stack
from appliance.geometry.volume import Volume
from tests.support.service import Service

SLICES, TRIALS = 160, 5
PATIENCE_SECONDS = 1200


def fill(inbox, count, per_folder):
    for number in range(count):
        folder = inbox / f"{number // per_folder}" if per_folder else inbox
        if per_folder and not number % per_folder:
            folder.mkdir()
        (folder / f"{number}.old").write_bytes(b"old")


def overhead_ms(service, seed, *, flat):
    """From the first rename to the ledger's record of the result, less the job. In a flat inbox, file by file."""
    air = np.random.default_rng(0).integers(-1010, -990, (SLICES, 32, 32), np.int16)
    volume = Volume(hu=air, stack=axial_stack(1.0, 1.0, 32, SLICES))
    files = write_series(slice_datasets(volume, seed), service.prepare(f"new{seed}"))
    began = time.time()
    if flat:
        for file in files:
            file.rename(service.inbox / f"{seed}-{file.name}")
    else:
        service.move_in(f"new{seed}")
    result = service.wait_for_results(seed + 1)[-1]
    return 1000 * (service.published()[-1].published_at - began) - result.timings_ms["total"]


def cpu_seconds(service):
    return sum(sum(each.cpu_times()[:2]) for each in [psutil.Process(service.process.pid), *service.descendants()])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.service.old_files", description=__doc__)
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--idle-seconds", type=float, default=400, help="long enough to hold a sweep of every file")
    arguments = parser.parse_args()
    layouts = {"empty": (0, 0), "folders": (arguments.files, SLICES), "flat": (arguments.files, 0)}
    with ExitStack() as stack:
        root, services = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for name, (count, per_folder) in layouts.items():
            service = services[name] = Service(root / name, quiet_seconds=0, long_quiet_seconds=0)
            fill(service.inbox, count, per_folder)
            stack.enter_context(service)
            first = overhead_ms(service, 0, flat=False)
            unread = service.health().unread_files
            service.wait_for(lambda service=service: not service.health().unread_files, PATIENCE_SECONDS)
            print(f"{name}: {cpu_seconds(service):.0f} CPU-seconds to start and index", flush=True)
            print(f"{name}: {first:.0f} ms around the first job, with {unread:,} old files still unread")
            for way, start in (("a folder moved in", 1), ("files moved in one by one", 1 + TRIALS)):
                trials = [overhead_ms(service, seed, flat=start > 1) for seed in range(start, start + TRIALS)]
                print(f"{name}: {statistics.median(trials):.0f} ms around the job for {way}", flush=True)
        before = {name: cpu_seconds(service) for name, service in services.items()}
        time.sleep(arguments.idle_seconds)
        for name, service in services.items():
            share = (cpu_seconds(service) - before[name]) / arguments.idle_seconds
            memory = psutil.Process(service.process.pid).memory_info().rss / 1e6
            print(f"{name}: idle CPU {share:.2%} of one core; the main process holds {memory:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
