"""`omline align`: the one-off form."""

from __future__ import annotations

import argparse
import gc
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from appliance.cli.main import EXIT_FAULT, EXIT_NOT_ALIGNED
from appliance.cli.options import add_job_options
from appliance.errors import UsageError

if TYPE_CHECKING:
    from appliance.batch.tools import Tools


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a folder, a file, a zip or a DICOMDIR")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="gets one folder for each series")
    parser.add_argument("--config", type=Path, metavar="FILE", help="take the job settings from a service's config")
    parser.add_argument("--series", metavar="UID", help="only the series with this SeriesInstanceUID")
    add_job_options(parser)
    manual = parser.add_argument_group("correcting by hand")
    manual.add_argument("--landmarks", type=Path, metavar="FILE", help="a 3D Slicer point list with the four landmarks")
    manual.add_argument("--approved-by", metavar="NAME", help="who approved them (default: your login name)")
    manual.add_argument("--labels", type=Path, metavar="DIR", help="keep them here to train on (default: OUT/.labels)")


def run(arguments: argparse.Namespace) -> int:
    began = time.perf_counter()
    for path in arguments.paths:
        if not path.exists():
            raise UsageError(f"there is no file or folder at {path}")
    if not arguments.landmarks and (arguments.approved_by is not None or arguments.labels):
        raise UsageError("--approved-by and --labels go with --landmarks")
    gc.disable()  # start-up makes no garbage, yet collecting would be a tenth of its time
    try:
        return _start(arguments, began)
    finally:
        gc.enable()


def _start(arguments: argparse.Namespace, began: float) -> int:
    from appliance.batch.tools import Setup, Tools
    from appliance.service.config import load_config

    config = load_config(arguments.config, engine=arguments.engine, method=arguments.method, model=arguments.model)
    with Tools(Setup(config.job_settings, config.engine, config.model)) as tools:
        return _align(arguments, tools, began)


def _align(arguments: argparse.Namespace, tools: Tools, began: float) -> int:
    from appliance.batch.correction import LABELS_FOLDER, check_one_scan, read_correction, save_labels
    from appliance.batch.outcome import Progress, printable, skip_lines
    from appliance.batch.runner import Batch
    from appliance.batch.shelf import Shelf, result_folders
    from appliance.batch.workers import read_headers
    from appliance.intake.discover import find_series

    out: Path = arguments.out
    correction = read_correction(arguments.landmarks, arguments.approved_by) if arguments.landmarks else None
    progress = Progress(began)
    found = find_series(
        arguments.paths,
        leave_out=[out, *result_folders(out)],
        read_all=lambda files: progress.reading(read_headers(files), len(files)),
    )
    series = [each for each in found.series if not each.skip and arguments.series in (None, each.uid)]
    if series:
        import appliance.pipeline  # noqa: F401  (while the engine is still starting)
    model = tools.wait_for_engine().model
    gc.freeze()
    gc.enable()
    if correction:
        check_one_scan(series)
    if not series:
        if found.series:
            with Shelf(out) as shelf:
                shelf.record_skips(found)
        causes = skip_lines(found) or ["there are no images"]
        cause = causes[0] + f" (and {len(causes) - 1} more skipped)" * (len(causes) > 1)
        cause = f"none has the UID {arguments.series}" if arguments.series else cause
        print(printable(f"omline: no CT series to align: {cause}"), file=sys.stderr)
        return EXIT_NOT_ALIGNED
    with Shelf(out) as shelf:
        shelf.record_skips(found)
        progress.begin(found, len(series))
        try:
            Batch(shelf, tools, progress, model.digest, correction).run(series)
            if correction:
                save_labels(progress.outcomes, correction, arguments.labels or out / LABELS_FOLDER)
        finally:
            progress.end()
    statuses = {outcome.status for outcome in progress.outcomes}
    return EXIT_FAULT if "failed" in statuses else 0 if statuses == {"aligned"} else EXIT_NOT_ALIGNED
