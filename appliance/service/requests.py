"""What a person can ask of the service. A request is a row in the ledger, so it also waits for a stopped service."""

import json
from dataclasses import asdict

from appliance.delivery.queue import DeliveryQueue
from appliance.errors import UsageError
from appliance.job import Correction
from appliance.service.config import Config
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import OPEN, Event
from appliance.service.ledger.record import JobRecord


def retry(config: Config, label: str) -> str:
    """Sends again what a PACS rejected, or else runs the job again. Returns a sentence that says which."""
    with Ledger(config.state) as ledger:
        job = _find(ledger, label)
        if job.name and DeliveryQueue(config.state, config.pacs).resend(job.name):
            return f"{job.label} is queued for the PACS again."
        latest = ledger.latest(job.series_key) or job
        _request(ledger, job, latest.correction)
    return f"{job.label} is queued again" + (", and will come out as a new revision." if job.result_json else ".")


def request_correction(config: Config, label: str, correction: Correction) -> JobRecord:
    """Queues a manual revision of the job's series, and returns its new job."""
    with Ledger(config.state) as ledger:
        return _request(ledger, _find(ledger, label), json.dumps(asdict(correction)))


def correction_of(job: JobRecord) -> Correction | None:
    if job.correction is None:
        return None
    stored = json.loads(job.correction)
    return Correction({name: (x, y, z) for name, (x, y, z) in stored["points"].items()}, stored["approved_by"])


def _find(ledger: Ledger, label: str) -> JobRecord:
    job = ledger.find(label) if label.isascii() else None
    if job is None:
        raise UsageError(f"there is no job {label!r}; `omline status` lists the jobs")
    return job


def _request(ledger: Ledger, job: JobRecord, correction: str | None) -> JobRecord:
    with ledger.database.transaction(durable=True):
        latest = ledger.latest(job.series_key) or job
        if latest.state in OPEN:
            raise UsageError(f"this series is already in the queue, as {latest.label}; wait until that is done")
        if not ledger.files.files_of(job.series_key):
            raise UsageError(f"the files of {job.label} are no longer in the inbox; export the series again")
        return ledger.open(job.series_key, Event.RETRY, requested=True, correction=correction)
