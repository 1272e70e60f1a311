"""How long a series must be quiet before its result goes out."""

from dataclasses import dataclass

from appliance.outbox.result import Result
from appliance.service.config import Config


@dataclass(frozen=True)
class Evidence:
    """What is known, apart from the anatomy, about whether the whole series is there."""

    lacking: str | None = None
    """What the headers show to be missing."""
    awaited: bool = False
    """A file that may be one of its slices is still being written."""
    counted: bool = False
    """A header or a DICOMDIR gives the number of images, and that many have come."""
    marked: bool = False
    came_whole: bool = False

    @property
    def proven(self) -> bool:
        return (self.counted or self.marked) and not self.lacking and not self.awaited


def doubt(evidence: Evidence, result: Result) -> str | None:
    """Why more slices may be on their way."""
    if evidence.lacking:
        return evidence.lacking
    if evidence.awaited:
        return "A file is still being written."
    if evidence.proven:
        return None
    if result.coverage and not result.coverage.whole:
        return "The slices so far do not cover the whole head."
    if result.status == "refused" and not evidence.came_whole:
        return "The slices so far cannot be aligned."
    return None


def publication_wait(evidence: Evidence, result: Result, config: Config) -> float:
    if doubt(evidence, result):
        return config.long_wait_seconds
    return 0 if evidence.marked else config.quiet_seconds


def sending_wait(evidence: Evidence, config: Config) -> float:
    """A PACS cannot recall a series, so only proof shortens this wait."""
    return 0 if evidence.proven else config.long_wait_seconds
