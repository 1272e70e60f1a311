"""What the service holds in memory about one undecided job. A restart rebuilds it from the ledger and the inbox."""

from dataclasses import dataclass, field
from pathlib import Path

from appliance.intake.series import Series
from appliance.outbox.result import Result
from appliance.service.inbox.unread import export_of
from appliance.service.ledger.record import JobRecord
from appliance.service.waiting import Evidence

SETTLE_SECONDS = 0.25
"""A series that has been quiet for this long is started, in the hope that it is whole."""


@dataclass(eq=False)
class Track:
    job: JobRecord
    changed_at: float
    live: bool = False
    """A file of it came while the service was watching, or a person asked for it."""
    asked: bool = False
    """A person asked for it and no file has changed since, so there is nothing to wait for."""
    came_whole: bool = False
    settle: float = SETTLE_SECONDS
    not_before: float = 0.0
    folders: set[bytes] = field(default_factory=set)
    exports: set[bytes] = field(default_factory=set)

    series: Series | None = None
    files: dict[bytes, str] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    proofs: int = -1
    """The reader's count of markers and DICOMDIRs when `evidence` was gathered."""
    staged: Path | None = None
    result: Result | None = None

    @property
    def key(self) -> str:
        return self.job.series_key

    @property
    def start_at(self) -> float:
        return max(self.not_before, self.changed_at + (0 if self.came_whole or self.asked else self.settle))

    def lies_at(self, path: bytes) -> None:
        self.folders.add(path.rpartition(b"/")[0])
        self.exports.add(export_of(path))
