"""`omline retry`."""

import argparse

from appliance.service.locate import add_location_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="the job's name, as `omline status` shows it")
    add_location_options(parser, "state")


def run(arguments: argparse.Namespace) -> int:
    from appliance.service.config import config_from_arguments
    from appliance.service.health import read_health
    from appliance.service.requests import retry

    config = config_from_arguments(arguments)
    print(retry(config, arguments.job))
    if read_health(config.state).condition == "stopped":
        print("The service is not running; it takes this up when it starts.")
    return 0
