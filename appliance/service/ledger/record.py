"""One row of the jobs table."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from appliance.service.ledger.lifecycle import State

if TYPE_CHECKING:
    from appliance.outbox.result import Result


@dataclass(frozen=True)
class JobRecord:
    """Times are seconds since the epoch. Nothing here names a patient."""

    id: int
    series_key: str
    state: State
    created_at: float
    updated_at: float
    name: str | None
    """The result's folder in the outbox; None until the series has been looked at."""
    revision: int
    supersedes: str | None
    requested: bool
    """A person asked for it, so it runs although no file is new."""
    correction: str | None
    """JSON of a `Correction`."""
    attempts: int
    """Runs in which the worker crashed, hung or raised."""
    interruptions: int
    """Runs in which the whole service died."""
    slices: int | None
    acquisition_key: str | None
    staged: str | None
    send_after: float | None
    status: str | None
    """The result's: aligned, partial or refused."""
    reason_code: str | None
    reason: str | None
    """Why it is waiting, skipped, dropped, set aside, partial or refused."""
    latency_seconds: float | None
    """From the last file, or the request, to publication."""
    confidence: float | None
    """Of the weakest landmark that was found."""
    published_at: float | None
    result_json: str | None

    @classmethod
    def of_row(cls, row: sqlite3.Row) -> JobRecord:
        return cls(**{**dict(row), "state": State(row["state"]), "requested": bool(row["requested"])})

    @property
    def label(self) -> str:
        """What logs and pages call the job, and what `omline retry` takes."""
        return self.name or f"job-{self.id}"

    @property
    def result(self) -> Result | None:
        """As published, even after the site has collected the folder."""
        from appliance.outbox.result import Result

        return Result.model_validate_json(self.result_json) if self.result_json else None


COLUMNS = ", ".join(field.name for field in fields(JobRecord))
