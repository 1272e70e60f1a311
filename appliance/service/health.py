"""The service's health: written by the service, read by `omline status`, the console and the metrics."""

import contextlib
import json
import logging
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from appliance.service.lock import is_locked
from appliance.service.logs import log

HEALTH_FILE = "health.json"
REPORT_SECONDS = 5
STALLED_SECONDS = 60

Condition = Literal["starting", "ok", "degraded", "paused", "stalled", "stopped"]
PAUSING = ("disk", "outbox", "ledger")
"""The problems during which no job starts."""


@dataclass(frozen=True)
class Health:
    condition: Condition
    problems: dict[str, str] = field(default_factory=dict)
    """What is wrong and what to do, by the part that it concerns."""
    engine: str | None = None
    model: str | None = None
    started_at: float | None = None
    reported_at: float | None = None
    unread_files: int = 0
    schema: int = 1


def read_health(state: Path) -> Health:
    if not is_locked(state):
        return Health("stopped")
    try:
        health = Health(**json.loads((state / HEALTH_FILE).read_bytes()))
    except FileNotFoundError:
        return Health("starting")
    if health.reported_at and time.time() - health.reported_at > STALLED_SECONDS:
        problem = "The service has stopped reporting. A mount may hang, or the state folder's disk may be full."
        return replace(health, condition="stalled", problems={**health.problems, "service": problem})
    return health


class HealthBoard:
    """Where the parts of the running service post their problems."""

    def __init__(self, state: Path) -> None:
        self._file = state / HEALTH_FILE
        self._file.unlink(missing_ok=True)
        self._started_at = time.time()
        self._written: tuple[Health | None, float] = (None, 0.0)
        self.problems: dict[str, str] = {}
        self.engine: str | None = None
        self.model: str | None = None
        self.unread_files = 0

    def post(self, part: str, problem: str | None) -> None:
        """None says that the part is well."""
        if problem is None and part in self.problems:
            del self.problems[part]
            log(logging.INFO, "recovered", part=part)
        elif problem and problem != self.problems.get(part):
            self.problems[part] = problem
            log(logging.WARNING, "problem", part=part, problem=problem)

    @property
    def condition(self) -> Condition:
        if any(part in self.problems for part in PAUSING):
            return "paused"
        if self.engine is None:
            return "starting"
        return "degraded" if self.problems else "ok"

    def write(self) -> None:
        health = Health(self.condition, dict(self.problems), self.engine, self.model, self._started_at)
        health = replace(health, unread_files=min(self.unread_files, 1))  # a count that merely moves is no news
        last, written_at = self._written
        if health == last and time.monotonic() - written_at < REPORT_SECONDS:
            return
        self._written = (health, time.monotonic())
        report = replace(health, reported_at=time.time(), unread_files=self.unread_files)
        # With no room for the report, its age tells the reader that something is wrong.
        with contextlib.suppress(OSError):
            draft = self._file.with_suffix(".new")
            draft.write_text(json.dumps(asdict(report)), encoding="utf-8")
            draft.replace(self._file)
