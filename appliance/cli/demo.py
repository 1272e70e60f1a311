"""`omline demo`: a tilted synthetic head goes through the watched folder of the real service."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from appliance.cli.main import EXIT_FAULT, EXIT_NOT_ALIGNED
from appliance.cli.options import add_job_options

if TYPE_CHECKING:
    from appliance.geometry.frame import HeadFrame
    from appliance.outbox.result import Result

MOST_ERROR_DEG = {"refined": 2.0, "paper": 6.0}
"""The paper takes each angle on its own, which is only roughly right for a head that is turned about all three axes."""
MIN_FREE_MB = 150
"""Room for one result. The service's own reserve would keep the demo off a small disk."""
PRODUCTS = {
    "report.html": "open this in a browser",
    "axial": "the straightened series",
    "slabs": "reading series",
    "3d": "the skull's mesh and views",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("omline-demo"), metavar="DIR", help="gets a new folder for each run"
    )
    add_job_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from appliance.demo.trial import Trial

    trial = Trial.under(arguments.out)
    options = [f"--{name}={value}" for name in ("engine", "method", "model") if (value := getattr(arguments, name))]
    config = trial.log.with_name("omline.toml")
    config.write_text(f"min_free_mb = {MIN_FREE_MB}\n", encoding="utf-8")
    with trial.serving([f"--config={config}", *options]) as service:
        print("Starting the service and scanning a synthetic head", flush=True)
        from appliance.demo.export import slice_datasets, write_series
        from appliance.demo.sample import sample_head

        head = sample_head()
        datasets = slice_datasets(head.volume)
        engine = trial.wait_until_ready(service)
        print(f"Exporting {len(datasets)} slices to {trial.inbox} (engine: {engine})", flush=True)
        write_series(datasets, trial.inbox / "export")
        (trial.inbox / "export" / "done").touch()
        job = trial.wait_for_job(service)

    if job.result is None:
        raise ChildProcessError(f"the series ended as {job.state}: {job.reason} See {trial.log}")
    print(f"The result came {job.latency_seconds:.1f} s after the last slice: {job.status}")
    status = _compare(head.frame, job.result)
    print(f"\nResults are in {trial.outbox / job.label}")
    for name, what in PRODUCTS.items():
        if (trial.outbox / job.label / name).exists():
            print(f"  {name:13}{what}")
    return status


def _compare(known: HeadFrame, result: Result) -> int:
    """Prints the truth beside the answer, and returns the exit status."""
    import numpy as np

    from appliance.geometry.frame import axes_to_angles, degrees_between

    for remark in filter(None, (result.reason and result.reason.message, *result.degraded)):
        print(remark)
    if result.status != "aligned":
        return EXIT_NOT_ALIGNED
    axes = np.array(result.head_axes)
    print(f"\n{'degrees':9}" + "".join(f"{name:>8}" for name in known.angles._fields))
    for title, angles in (("known", known.angles), ("found", axes_to_angles(axes))):
        print(f"{title:9}" + "".join(f"{angle:8.1f}" for angle in angles))
    error = degrees_between(axes, known.axes)
    is_wrong = error > MOST_ERROR_DEG[result.method]
    print(f"The found frame is {error:.2f} degrees from the known one" + (", which is too far." if is_wrong else "."))
    return EXIT_FAULT if is_wrong else 0
