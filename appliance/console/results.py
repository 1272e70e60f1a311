"""What the console shows of a result's folder. The site may collect that folder at any moment."""

import io
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL import Image
from pydicom import Dataset, dcmread
from pydicom.errors import InvalidDicomError

from appliance.report.identity import identify
from appliance.service.ledger.record import JobRecord

REPORT_FILE, SUMMARY_FILE = "report.html", "summary.png"
THUMBNAIL_PIXELS = (360, 240)


@dataclass(frozen=True)
class Patient:
    name: str
    id: str
    accession: str

    @classmethod
    def of_header(cls, header: Dataset) -> "Patient":
        identity = identify(header)
        return cls(identity["Patient"], identity["Patient ID"], identity["Accession"])


@dataclass(frozen=True)
class Listing:
    job: JobRecord
    patient: Patient | None
    in_outbox: bool


def result_folder(outbox: Path, job: JobRecord) -> Path | None:
    return outbox / job.name if job.name and job.published_at else None


def listing(outbox: Path, job: JobRecord) -> Listing:
    """The ledger names no patient, so the name comes from the summary image's header."""
    folder = result_folder(outbox, job)
    with suppress(OSError, InvalidDicomError):
        if folder and (folder / REPORT_FILE).is_file():
            capture = next(folder.glob("summary/*.dcm"), None)
            return Listing(job, _patient_in(capture) if capture else None, in_outbox=True)
    return Listing(job, None, in_outbox=False)


@lru_cache(maxsize=256)
def _patient_in(capture: Path) -> Patient:
    return Patient.of_header(dcmread(capture, stop_before_pixels=True))


@lru_cache(maxsize=256)
def thumbnail(folder: Path) -> bytes:
    """A JPEG. A published folder never changes, so its name is enough of a key."""
    with Image.open(folder / SUMMARY_FILE) as summary:
        summary.thumbnail(THUMBNAIL_PIXELS)
        return jpeg(summary.convert("RGB"))


def jpeg(picture: Image.Image) -> bytes:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=92)
    return encoded.getvalue()
