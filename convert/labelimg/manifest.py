"""What a folder of exported slices records about its pictures."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat

from appliance.landmarks.labels import Split
from engines.card import ModelCard

MANIFEST = "slices.json"
CLASS_LIST = "classes.txt"


class ExportedScan(BaseModel):
    name: str
    patient: str
    split: Split
    step_mm: PositiveFloat
    pictures: int

    def picture(self, folder: Path, index: int) -> Path:
        return folder / self.name / f"{self.name}_{index:04}.png"


class Manifest(BaseModel):
    version: Literal[1] = Field(default=1, alias="schema")
    card: ModelCard
    """How the pictures were cut, and so how the appliance must cut its planes."""
    scans: list[ExportedScan]
