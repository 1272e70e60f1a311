"""The SQLite file and its schema."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from appliance.errors import UsageError

LEDGER_FILE = "ledger.sqlite"
BUSY_SECONDS = 20

MIGRATIONS = (
    """
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        series_key TEXT NOT NULL,
        state TEXT NOT NULL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        name TEXT,
        revision INTEGER NOT NULL DEFAULT 1,
        supersedes TEXT,
        requested INTEGER NOT NULL DEFAULT 0,
        correction TEXT,
        attempts INTEGER NOT NULL DEFAULT 0,
        interruptions INTEGER NOT NULL DEFAULT 0,
        slices INTEGER,
        acquisition_key TEXT,
        staged TEXT,
        send_after REAL,
        status TEXT,
        reason_code TEXT,
        reason TEXT,
        latency_seconds REAL,
        confidence REAL,
        published_at REAL,
        result_json TEXT,
        instances BLOB
    );
    CREATE INDEX jobs_by_series ON jobs (series_key, id);
    CREATE INDEX jobs_by_state ON jobs (state);
    CREATE INDEX jobs_by_change ON jobs (updated_at);
    CREATE INDEX jobs_by_name ON jobs (name);
    CREATE INDEX jobs_by_acquisition ON jobs (acquisition_key);
    CREATE INDEX jobs_by_publication ON jobs (published_at, status, reason_code, latency_seconds, confidence);
    CREATE UNIQUE INDEX one_undecided_job ON jobs (series_key)
        WHERE state IN ('receiving', 'queued', 'running', 'staged');

    CREATE TABLE files (
        folder BLOB NOT NULL,
        name BLOB NOT NULL,
        signature TEXT NOT NULL,
        skip_code TEXT,
        PRIMARY KEY (folder, name)
    ) WITHOUT ROWID;
    CREATE INDEX files_by_skip ON files (skip_code) WHERE skip_code IS NOT NULL;

    CREATE TABLE members (
        folder BLOB NOT NULL,
        name BLOB NOT NULL,
        series_key TEXT NOT NULL,
        PRIMARY KEY (folder, name, series_key),
        FOREIGN KEY (folder, name) REFERENCES files ON DELETE CASCADE
    ) WITHOUT ROWID;
    CREATE INDEX members_by_series ON members (series_key);

    CREATE TABLE listings (
        folder BLOB NOT NULL,
        name BLOB NOT NULL,
        series_uid TEXT NOT NULL,
        images INTEGER NOT NULL,
        PRIMARY KEY (folder, name, series_uid),
        FOREIGN KEY (folder, name) REFERENCES files ON DELETE CASCADE
    ) WITHOUT ROWID;
    CREATE INDEX listings_by_series ON listings (series_uid);
    """,
)
"""The schema's version is the number of these that were applied."""


class Database:
    """One connection, for the thread that opened it. Only the service, which holds the lock, may `create`."""

    def __init__(self, state: Path, *, create: bool) -> None:
        path = state / LEDGER_FILE
        try:
            if not create and not path.exists():
                raise UsageError(f"no ledger in {state}: start `omline serve`, or give its --config or --state")
            self._connection = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
            self._connection.row_factory = sqlite3.Row
            self._prepare(path, migrate=create)
        except PermissionError:
            raise UsageError(f"may not read {state}: run this with sudo, or as the service's user") from None
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot open {path}: {error}; check its owner and the free space") from None
        except sqlite3.DatabaseError as error:
            raise UsageError(f"{path} is damaged ({error}): restore it from a backup, or move it aside") from None

    def _prepare(self, path: Path, *, migrate: bool) -> None:
        (version,) = self.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise UsageError(f"{path} was written by a later omline (schema {version}): install that release again")
        if version < len(MIGRATIONS) and not migrate:
            raise UsageError(f"{path} is not ready for this release: start `omline serve` first")
        self._connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON")
        for number, migration in enumerate(MIGRATIONS[version:], start=version + 1):
            self._connection.executescript(f"BEGIN IMMEDIATE; {migration} PRAGMA user_version={number}; COMMIT")

    def execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """All or nothing. A power cut may undo the last few, unless a durable one follows them."""
        if self._connection.in_transaction:
            yield
            return
        self.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
        self.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def close(self) -> None:
        self._connection.close()
