"""result.json, the public record of one series. It holds no patient name or ID."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

RESULT_FILE = "result.json"

Status = Literal["aligned", "partial", "refused"]
Method = Literal["refined", "paper", "manual"]
Point = tuple[float, float, float]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, allow_inf_nan=False, defer_build=True)


class Reason(Record):
    code: str
    message: str


class Source(Record):
    series_uid: str
    slices: int
    excluded: list[Reason] = []
    """Images of this series that are not part of the stack."""


class FoundLandmark(Record):
    lps_mm: Point
    confidence: float
    spread_mm: float = 0.0


class AnglesDeg(Record):
    pitch: float | None
    roll: float
    yaw: float


class Coverage(Record):
    """How much of the head the slices hold."""

    cut_off: list[Literal["top", "base", "front", "back", "left", "right"]] = []
    """The sides on which an end slice cuts widely through the cranial cavity."""
    missing_slices: int = 0
    """Slices missing between the two ends."""

    @property
    def whole(self) -> bool:
        return not self.cut_off and not self.missing_slices


class Result(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    job: str
    status: Status
    reason: Reason | None
    source: Source
    landmarks: dict[str, FoundLandmark | None]
    head_axes: tuple[Point, Point, Point] | None
    head_origin_lps_mm: Point | None = None
    angles_deg: AnglesDeg | None
    uncertainty_deg: AnglesDeg | None = None
    """One standard deviation."""
    pitch_estimated: bool = False
    coverage: Coverage | None = None
    """None when no head was found, or its pixels could not be read."""
    notes: list[str] = []
    degraded: list[str] = []
    """Faults that cost a product or the GPU, but not the DICOM series."""
    method: Method
    approved_by: str | None = None
    revision: int = 1
    supersedes: str | None = None
    engine: str
    engine_note: str | None = None
    """Why `auto` did not take the GPU."""
    model: str
    version: str
    timings_ms: dict[str, float]

    @classmethod
    def read(cls, folder: Path) -> Result:
        return cls.model_validate_json((folder / RESULT_FILE).read_bytes())

    def write(self, folder: Path) -> None:
        (folder / RESULT_FILE).write_text(self.model_dump_json(by_alias=True, indent=2) + "\n", encoding="utf-8")
