"""`omline serve`."""

import argparse

from appliance.cli.options import add_job_options
from appliance.errors import UsageError
from appliance.service.locate import FOLDER_OPTIONS, add_location_options, config_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_location_options(parser, *FOLDER_OPTIONS)
    parser.add_argument(
        "--quiet-seconds",
        type=float,
        metavar="S",
        help="the wait after the last file of a series that looks whole (default: 2)",
    )
    add_job_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from appliance.service.serve import serve

    missing = [f"--{name}" for name in FOLDER_OPTIONS if getattr(arguments, name) is None]
    if missing and config_file(arguments) is None:
        raise UsageError(f"give --config FILE, or else {' and '.join(missing)}")
    serve(arguments)
    return 0
