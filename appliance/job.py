"""One series to process, and what is known about it once it is aligned."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appliance.alignment.outcome import Alignment
    from appliance.geometry.volume import Volume
    from appliance.intake.series import Series
    from appliance.outbox.result import Coverage, Point, Result
    from appliance.settings import JobSettings


@dataclass(frozen=True)
class Correction:
    """All four landmarks as a person placed them, in patient coordinates."""

    points: dict[str, Point]
    approved_by: str


@dataclass(frozen=True)
class Job:
    series: Series
    name: str
    """The result's folder in the outbox."""
    revision: int = 1
    supersedes: str | None = None
    sibling: Result | None = None
    """The result of another series of the same acquisition, whose axes this one shares if they fit."""
    correction: Correction | None = None


@dataclass(frozen=True)
class Case:
    """Everything that the products are made from."""

    job: Job
    settings: JobSettings
    volume: Volume | None
    """None when the pixels could not be read. A long scan is already cut down to the head."""
    alignment: Alignment
    coverage: Coverage | None
