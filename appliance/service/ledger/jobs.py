"""The ledger's jobs: queries, and the one place where a job changes state."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from appliance.service.ledger.database import Database
from appliance.service.ledger.files import FileIndex
from appliance.service.ledger.lifecycle import OPEN, WITH_RESULT, WITHOUT_RESULT, Event, State, advance
from appliance.service.ledger.record import COLUMNS, JobRecord
from appliance.service.logs import log

ROUTINE = (Event.CHANGE, Event.ACCEPT, Event.START, Event.FINISH, Event.COMMIT)
"""Moves that are logged only when debugging: a slow export repeats them many times."""


def _in(states: Iterable[State]) -> str:
    return "state IN ({})".format(", ".join(f"'{state}'" for state in states))


class Ledger:
    """Opening one takes under a millisecond. Use one per thread: `with Ledger(state) as ledger`."""

    def __init__(self, state: Path, *, create: bool = False, clock: Callable[[], float] = time.time) -> None:
        self.database = Database(state, create=create)
        self.files = FileIndex(self.database)
        self.clock = clock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()

    def find(self, label: str) -> JobRecord | None:
        return self._first("name = ?1 OR id = (CASE WHEN ?1 GLOB 'job-[0-9]*' THEN substr(?1, 5) END)", label)

    def queue(self) -> list[JobRecord]:
        """The open jobs, oldest first."""
        return self.in_state(*OPEN)

    def in_state(self, *states: State) -> list[JobRecord]:
        return self._select(f"{_in(states)} ORDER BY +id")

    def recent(self, limit: int, states: Iterable[State] = (*WITH_RESULT, *WITHOUT_RESULT)) -> list[JobRecord]:
        """The closed jobs, or those in `states`, the last to change first."""
        return self._select(f"+{_in(states)} ORDER BY updated_at DESC, id DESC LIMIT ?", limit)

    def published_since(self, moment: float, limit: int = 5000) -> list[JobRecord]:
        """For trends: the last `limit` results after `moment`, oldest first."""
        return self._select("published_at >= ? ORDER BY published_at DESC LIMIT ?", moment, limit)[::-1]

    def counts(self) -> dict[State, int]:
        rows = self.database.execute("SELECT state, count(*) FROM jobs GROUP BY state")
        return {State(state): count for state, count in rows}

    def outcomes(self) -> list[tuple[str, str | None, int]]:
        """How many results were published with each status and reason."""
        query = "SELECT status, reason_code, count(*) FROM jobs WHERE published_at NOT NULL GROUP BY 1, 2"
        return [(status, code, count) for status, code, count in self.database.execute(query)]

    def histogram(self, column: str, bounds: Sequence[float]) -> tuple[list[float], float]:
        """Over the published results: how many are at or below each bound, then how many in all; and their sum."""
        sums = ", ".join([*(f"total({column} <= ?)" for _ in bounds), f"count({column})", f"total({column})"])
        *counts, total = self.database.execute(
            f"SELECT {sums} FROM jobs WHERE published_at NOT NULL", *bounds
        ).fetchone()
        return counts, total

    def latest(self, series_key: str) -> JobRecord | None:
        return self._first("series_key = ?", series_key)

    def current_result(self, series_key: str) -> JobRecord | None:
        """The published revision that no other has superseded."""
        return self._first(f"series_key = ? AND +{_in([State.PUBLISHED])}", series_key)

    def instances(self, job: JobRecord) -> bytes:
        return self.database.execute("SELECT instances FROM jobs WHERE id = ?", job.id).fetchone()[0]

    def sibling(self, series_key: str, acquisition_key: str | None) -> JobRecord | None:
        """The aligned series of the same acquisition whose axes count: one that a person set, or else the first."""
        where = f"acquisition_key = ? AND series_key != ? AND status = 'aligned' AND +{_in([State.PUBLISHED])}"
        return self._first(where, acquisition_key, series_key, order="correction IS NULL, published_at")

    def requests(self) -> list[JobRecord]:
        return self._select(f"{_in([State.RECEIVING])} AND requested ORDER BY +id")

    def open(self, series_key: str, event: Event = Event.CHANGE, **values: Any) -> JobRecord:
        """The series' job that ended without a result starts afresh; after a result, a new job does."""
        with self.database.transaction():
            job = self.latest(series_key)
            if job and job.state in WITHOUT_RESULT:
                fresh = {"attempts": 0, "interruptions": 0, "reason": None, "reason_code": None, "requested": False}
                return self.move(job, event, **fresh | values)
            now = self.clock()
            row = {"series_key": series_key, "state": State.RECEIVING, "created_at": now, "updated_at": now, **values}
            statement = f"INSERT INTO jobs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
            return self._get(self.database.execute(statement, *row.values()).lastrowid)

    def move(self, job: JobRecord, event: Event, **values: Any) -> JobRecord:
        """Applies an event of the lifecycle, and sets the given columns with it."""
        with self.database.transaction():
            before = self._get(job.id).state
            job = self.update(job, state=advance(before, event), updated_at=self.clock(), **values)
            if job.state is State.REPEATED:
                self.database.execute("DELETE FROM jobs WHERE id = ?", job.id)
        level = logging.DEBUG if event in ROUTINE else logging.ERROR if event is Event.GIVE_UP else logging.INFO
        facts = {"status": job.status, "slices": job.slices, "code": job.reason_code, "reason": job.reason}
        log(level, job.state, job=job.label, was=before, on=event, latency_seconds=job.latency_seconds, **facts)
        return job

    def update(self, job: JobRecord, **values: Any) -> JobRecord:
        assignments = ", ".join(f"{column} = ?" for column in values)
        self.database.execute(f"UPDATE jobs SET {assignments} WHERE id = ?", *values.values(), job.id)
        return self._get(job.id)

    def _get(self, number: int | None) -> JobRecord:
        return self._select("id = ?", number)[0]

    def _first(self, where: str, *values: Any, order: str = "id DESC") -> JobRecord | None:
        return next(iter(self._select(f"{where} ORDER BY {order} LIMIT 1", *values)), None)

    def _select(self, where: str, *values: Any) -> list[JobRecord]:
        rows = self.database.execute(f"SELECT {COLUMNS} FROM jobs WHERE {where}", *values)
        return [JobRecord.of_row(row) for row in rows]
