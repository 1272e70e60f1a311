"""The durable queue of results on their way to each PACS.

Each delivery keeps its own copy of its images, since the site may collect the outbox folder at any moment. The copy is
one uncompressed zip: one file to sync, with a checksum for each image.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
import time
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from appliance.errors import UsageError

if TYPE_CHECKING:
    from appliance.delivery.settings import Destination
    from appliance.outbox.result import Result

SCHEMA_VERSION = 1
KEEP_FAILED_SECONDS = 30 * 86400
ORPHAN_SECONDS = 3600
"""A spool file that no delivery names is left this long, since its row may be about to be written."""

_FOLDER, _DATABASE = "delivery", "queue.sqlite"
_UNLISTED = "it is no longer in the config"

# waiting -> sent | failed; failed -> waiting (resend) | expired. A withdrawn delivery is deleted.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    destination TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'sent', 'failed', 'expired')),
    spool TEXT NOT NULL,
    unsent TEXT NOT NULL,
    not_before REAL NOT NULL,
    next_try REAL NOT NULL,
    withheld INTEGER NOT NULL,
    held INTEGER NOT NULL DEFAULT 0,
    begun INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    first_failed REAL,
    problem TEXT,
    UNIQUE (job, destination)
);
CREATE INDEX IF NOT EXISTS by_state ON deliveries (state, destination, next_try);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Delivery:
    """One result for one PACS."""

    id: int
    job: str
    spool: Path
    unsent: tuple[str, ...]
    failures: int


@dataclass(frozen=True)
class Backlog:
    """How one PACS stands, counted in results."""

    destination: str
    waiting: int
    failed: int
    sent: int
    oldest_due: float | None
    """When the longest-waiting result was first free to go, on the scale of `time.time()`."""
    problem: str | None


@contextlib.contextmanager
def _transaction(database: Path) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
            if connection.execute("PRAGMA user_version").fetchone()[0] > SCHEMA_VERSION:
                raise UsageError(f"{database} was written by a newer omline; install that version again")
            # With a rollback journal, only EXTRA makes the last commit outlast a power cut.
            connection.execute("PRAGMA synchronous = EXTRA")
            yield connection
    except sqlite3.DatabaseError as error:
        raise OSError(f"cannot use the delivery queue {database}: {error}") from error


def summarize(state: Path) -> list[Backlog]:
    """For status and metrics. A PACS appears once something has been queued for it."""
    database = state / _FOLDER / _DATABASE
    if not database.exists():
        return []
    with _transaction(database) as db:
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            return []
        # The last row of each PACS wins: the latest trouble of a result that is still waiting, else of a failed one.
        problems = dict(
            db.execute(
                """SELECT destination, problem FROM deliveries
                   WHERE state IN ('waiting', 'failed') AND problem IS NOT NULL ORDER BY state, next_try"""
            )
        )
        rows = db.execute(
            """SELECT destination, sum(state = 'waiting'), sum(state = 'failed'), sum(state = 'sent'),
                      min(iif(state = 'waiting' AND NOT held, not_before, NULL))
               FROM deliveries GROUP BY destination"""
        )
        return [
            Backlog(name, waiting, failed, sent, oldest_due, problems.get(name))
            for name, waiting, failed, sent, oldest_due in rows
        ]


class DeliveryQueue:
    """Safe to use from any thread or process. A fault of the disk or the database is an OSError."""

    def __init__(self, state: Path, destinations: Sequence[Destination]) -> None:
        self.destinations = tuple(destinations)
        self._folder = state / _FOLDER
        self._database = self._folder / _DATABASE
        self._folder.mkdir(mode=0o750, parents=True, exist_ok=True)
        with _transaction(self._database) as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                db.executescript(_SCHEMA)

    def enqueue(self, job: str, folder: Path, result: Result, not_before: float) -> None:
        """Queues the result in `folder` for each PACS that does not have it yet. On return the folder may go."""
        from appliance.delivery.selection import images_for, is_withheld

        with _transaction(self._database) as db:
            known = {name for (name,) in db.execute("SELECT destination FROM deliveries WHERE job = ?", (job,))}
        wanted = {
            destination: images
            for destination in self.destinations
            if destination.name not in known and (images := images_for(destination, result.status, folder))
        }
        if not wanted:
            return
        spool = self._write_spool(folder, {image for images in wanted.values() for image in images})
        with _transaction(self._database) as db:
            db.executemany(
                """INSERT OR IGNORE INTO deliveries (job, destination, spool, unsent, not_before, next_try, withheld)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6)""",
                [
                    (job, pacs.name, spool, json.dumps(images), not_before, is_withheld(pacs, result.status))
                    for pacs, images in wanted.items()
                ],
            )

    def hold(self, job: str) -> None:
        """Keeps back a result that may be about to be superseded, until it is released or withdrawn."""
        with _transaction(self._database) as db:
            db.execute("UPDATE deliveries SET held = 1 WHERE job = ? AND NOT begun AND NOT held", (job,))

    def release(self, job: str) -> None:
        with _transaction(self._database) as db:
            db.execute("UPDATE deliveries SET held = 0 WHERE job = ? AND held", (job,))

    def withdraw(self, job: str) -> None:
        """Drops a superseded result. A PACS that has begun to get it gets the rest: half a series is worse."""
        self._end("DELETE FROM deliveries WHERE job = ? AND NOT begun", job)

    def delivered(self, job: str) -> bool:
        """Each PACS took what was queued for it, and for one at least that was the result and not a notice of it."""
        with _transaction(self._database) as db:
            query = "SELECT min(state = 'sent') AND NOT min(withheld) FROM deliveries WHERE job = ?"
            return bool(db.execute(query, (job,)).fetchone()[0])

    def resend(self, job: str) -> bool:
        """Queues again what a PACS rejected of this job, and tells whether there was any."""
        with _transaction(self._database) as db:
            revived = db.execute(
                """UPDATE deliveries SET state = 'waiting', failures = 0, first_failed = NULL
                   WHERE state = 'failed' AND job = ? AND problem != ?""",
                (job, _UNLISTED),
            )
            return revived.rowcount > 0

    def restart(self) -> None:
        """The config or the PACS may have been put right since the last run, so everything gets a fresh try."""
        names = json.dumps([destination.name for destination in self.destinations])
        with _transaction(self._database) as db:
            db.execute(
                """UPDATE deliveries SET state = 'waiting', failures = 0, next_try = not_before, problem = NULL
                   WHERE state IN ('waiting', 'failed') AND destination IN (SELECT value FROM json_each(?))""",
                (names,),
            )
            db.execute(
                """UPDATE deliveries SET state = 'failed', first_failed = ifnull(first_failed, ?), problem = ?
                   WHERE state IN ('waiting', 'failed') AND destination NOT IN (SELECT value FROM json_each(?))""",
                (time.time(), _UNLISTED, names),
            )

    def next_due(self, destination: str, now: float) -> Delivery | None:
        with _transaction(self._database) as db:
            row = db.execute(
                """SELECT id, job, spool, unsent, failures FROM deliveries
                   WHERE state = 'waiting' AND destination = ? AND next_try <= ? AND NOT held
                   ORDER BY next_try, id LIMIT 1""",
                (destination, now),
            ).fetchone()
        return row and Delivery(row[0], row[1], self._folder / row[2], tuple(json.loads(row[3])), row[4])

    def begin(self, delivery: Delivery) -> bool:
        """From here on the delivery cannot be held or withdrawn. False if it just has been."""
        with _transaction(self._database) as db:
            return db.execute("UPDATE deliveries SET begun = 1 WHERE id = ? AND NOT held", (delivery.id,)).rowcount > 0

    def record_progress(self, delivery: Delivery, unsent: Sequence[str]) -> None:
        self._update(delivery, "unsent = ?", json.dumps(unsent))

    def postpone(self, delivery: Delivery, until: float, problem: str) -> None:
        self._update(delivery, "next_try = ?, failures = failures + 1, problem = ?", until, problem)

    def fail(self, delivery: Delivery, problem: str) -> None:
        self._update(
            delivery, "state = 'failed', problem = ?, first_failed = ifnull(first_failed, ?)", problem, time.time()
        )

    def finish(self, delivery: Delivery) -> None:
        self._end("UPDATE deliveries SET state = 'sent', problem = NULL WHERE id = ?", delivery.id)

    def tidy(self, now: float) -> None:
        """Lets go of the copies of long-failed deliveries, and of any that a crash left behind."""
        self._end(
            "UPDATE deliveries SET state = 'expired' WHERE state = 'failed' AND first_failed < ?",
            now - KEEP_FAILED_SECONDS,
        )
        old = set()
        for path in self._folder.glob("*.zip"):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < now - ORPHAN_SECONDS:
                    old.add(path.name)
        self._remove_unneeded(old)

    def _update(self, delivery: Delivery, assignments: str, *values: object) -> None:
        with _transaction(self._database) as db:
            db.execute(f"UPDATE deliveries SET {assignments} WHERE id = ?", (*values, delivery.id))

    def _end(self, statement: str, value: object) -> None:
        with _transaction(self._database) as db:
            spools = {spool for (spool,) in db.execute(f"{statement} RETURNING spool", (value,))}
        self._remove_unneeded(spools)

    def _remove_unneeded(self, spools: set[str]) -> None:
        with _transaction(self._database) as db:
            rows = db.execute("SELECT spool FROM deliveries WHERE state IN ('waiting', 'failed')").fetchall()
        for spool in spools - {spool for (spool,) in rows}:
            (self._folder / spool).unlink(missing_ok=True)

    def _write_spool(self, folder: Path, images: set[str]) -> str:
        from appliance.outbox.publish import sync

        path = self._folder / f"{uuid.uuid4().hex}.zip"
        try:
            path.touch(mode=0o600)
            with zipfile.ZipFile(path, "w") as archive:
                for image in sorted(images):
                    archive.writestr(image, (folder / image).read_bytes())
            sync(path)
            sync(self._folder)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path.name
