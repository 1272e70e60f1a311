"""`omline status`."""

import argparse
import json

from appliance.errors import UsageError
from appliance.service.locate import add_location_options, state_folder
from appliance.service.status import as_text, gather


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_location_options(parser, "state")
    parser.add_argument("--recent", type=int, default=10, metavar="N", help="how many finished jobs (default: 10)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--metrics", action="store_true", help="print Prometheus metrics")


def run(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.recent <= 100_000:
        raise UsageError("--recent takes a number from 0 to 100000")
    state = state_folder(arguments)
    if arguments.metrics:
        from appliance.service.metrics import metrics_text

        print(metrics_text(state), end="")
    else:
        status = gather(state, arguments.recent)
        print(json.dumps(status, indent=2) if arguments.json else as_text(status))
    return 0
