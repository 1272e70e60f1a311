"""Starts the service."""

import argparse
import logging
import os

from appliance import __version__
from appliance.service.alarm import Alarm
from appliance.service.config import config_from_arguments
from appliance.service.health import HealthBoard
from appliance.service.ledger.jobs import Ledger
from appliance.service.locate import record_options
from appliance.service.lock import sole_service
from appliance.service.logs import log, start_logging
from appliance.service.worker.handle import Worker

UMASK = 0o027
"""Results are for the service's user and one group."""


def serve(arguments: argparse.Namespace) -> None:
    """Runs until SIGTERM or SIGINT."""
    config = config_from_arguments(arguments)
    os.umask(UMASK)
    for name, mode in (("state", 0o700), ("outbox", 0o750), ("inbox", 0o750)):
        folder = getattr(config, name)
        try:
            folder.mkdir(mode, parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(f"cannot use {folder} as the {name} folder: {error.strerror}") from None
    with Alarm() as alarm, sole_service(config.state):
        record_options(arguments, config.state)
        health = HealthBoard(config.state)
        with Ledger(config.state, create=True), Worker(config, health) as worker:
            # Imported while the worker, which takes longer, is loading.
            from appliance.service.supervisor import Supervisor

            start_logging()
            log(logging.INFO, "starting", version=__version__, inbox=config.inbox, outbox=config.outbox)
            Supervisor(config, worker, health, alarm).run()
