"""omline doctor: checks folders, disk, GPU, engine, OpenGL and PACS, and gives the fix for each fault."""

import argparse
import os

from appliance.cli.main import EXIT_FAULT
from appliance.service.locate import DEFAULT_CONFIG, FOLDER_OPTIONS, add_location_options, config_file, recall_options

SERVICE_USER = "omline"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_location_options(parser, *FOLDER_OPTIONS)


def run(arguments: argparse.Namespace) -> int:
    from appliance.doctor.examine import become, examine
    from appliance.doctor.finding import Finding
    from appliance.service.config import config_from_arguments

    arguments = recall_options(arguments)
    path = config_file(arguments)
    installed = path is not None and path.absolute() == DEFAULT_CONFIG
    as_service = installed and os.geteuid() == 0
    if as_service:
        become(SERVICE_USER)
    config = config_from_arguments(arguments)
    source = str(path or "no file; the defaults")
    print(Finding("ok", "config", f"{source}, checked as the user {SERVICE_USER}" if as_service else source))
    failures = 0
    for finding in examine(config, installed=installed):
        print(finding, flush=True)
        failures += finding.level == "FAIL"
    print(f"{failures} to mend." if failures else "omline can work here.")
    return EXIT_FAULT if failures else 0
