"""What the pages of one request need from the service."""

from flask import abort, current_app

from appliance.service.config import Config
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.record import JobRecord


def config() -> Config:
    return current_app.config["OMLINE"]


def open_ledger() -> Ledger:
    return Ledger(config().state)


def find_job(number: int) -> JobRecord:
    """Pages go by the job's number, which it has from its first file on. Its name comes later, and can change."""
    with open_ledger() as ledger:
        return ledger.find(f"job-{number}") or abort(404, "There is no such job.")
