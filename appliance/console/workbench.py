"""Holds the pixels of the scans that people are correcting, and lets go of them when they stop."""

import threading
from dataclasses import dataclass

from appliance.console.results import Patient
from appliance.errors import UsageError
from appliance.geometry.arrays import Floats
from appliance.geometry.volume import Volume
from appliance.intake.pixels import read_volume
from appliance.landmarks.cavity import find_cavity
from appliance.landmarks.head_range import no_head
from appliance.pipeline import head_of
from appliance.service.config import Config
from appliance.service.inbox.sources import load_series
from appliance.service.ledger.record import JobRecord

MOST_SCANS = 2
IDLE_SECONDS = 300


@dataclass(frozen=True, eq=False)
class Scan:
    volume: Volume
    head_centre: Floats
    patient: Patient
    fingerprint: str
    patient_key: str


class Workbench:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._scans: dict[int, Scan] = {}
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def scan(self, job: JobRecord) -> Scan:
        """Raises Refusal or UsageError if no landmarks could make a result of the job's series."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(IDLE_SECONDS, self._clear)
            self._timer.daemon = True
            self._timer.start()
            scan = self._scans.pop(job.id, None)
            if len(self._scans) >= MOST_SCANS:
                del self._scans[next(iter(self._scans))]
            self._scans[job.id] = scan or _read(self._config, job)
            return self._scans[job.id]

    def _clear(self) -> None:
        with self._lock:
            self._scans.clear()


def _read(config: Config, job: JobRecord) -> Scan:
    try:
        series = load_series(config, job)
        head = head_of(series)
        head.check_gaps()
        volume, patient = read_volume(head), Patient.of_header(series.header)
    except OSError:
        raise UsageError("the files of this series cannot be read from the inbox; export it again") from None
    cavity = find_cavity(volume)
    if cavity is None:
        raise no_head()
    return Scan(volume, cavity.centre, patient, series.fingerprint, series.typical_image.patient_key)
