"""A folder of exported slices, once its boxes are drawn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from appliance.errors import UsageError
from appliance.geometry.arrays import Floats
from appliance.landmarks.labels import Split
from appliance.landmarks.planes import Images
from appliance.landmarks.points import NAMES
from convert.dataset import read_json
from convert.labelimg.annotations import read_boxes
from convert.labelimg.manifest import MANIFEST, ExportedScan, Manifest
from engines.card import ModelCard

CLEAR_MM = 12.0
"""People label a few slices of each landmark. An unlabelled slice counts as empty only this far from all of them."""


class Slice(NamedTuple):
    picture: Path
    boxes: Floats

    def read(self, size: int) -> Images:
        """(size, size), from 0 to 1."""
        try:
            with Image.open(self.picture) as image:
                if image.size == (size, size):
                    return (np.asarray(image.convert("L")) / 255).astype(np.float32)
        except OSError:
            raise UsageError(f"{self.picture} is damaged; export the slices again") from None
        raise UsageError(f"{self.picture} was resized; the export is {size} pixels a side")


@dataclass(frozen=True, eq=False)
class BoxedScan:
    name: str
    patient: str
    split: Split
    step_mm: float
    slices: list[Slice]

    @property
    def boxes(self) -> Floats:
        return np.concatenate([one.boxes for one in self.slices])

    @property
    def is_complete(self) -> bool:
        return len(set(self.boxes[:, 0])) == len(NAMES)


def load_slices(folder: Path) -> tuple[list[BoxedScan], ModelCard]:
    """The scans that have boxes, and the card by which they were cut."""
    manifest = read_json(folder / MANIFEST, Manifest)
    scans = [
        BoxedScan(scan.name, scan.patient, scan.split, scan.step_mm, slices)
        for scan in manifest.scans
        if (slices := _slices(folder, scan, manifest.card.input_size))
    ]
    if not any(len(scan.boxes) for scan in scans):
        raise UsageError(f"no picture in {folder} has a box; save them from LabelImg beside the pictures")
    return scans, manifest.card


def card_for(scans: Sequence[BoxedScan], card: ModelCard) -> ModelCard:
    """`card`, with the size of the boxes as they were drawn, and how far from a landmark they still are."""
    sides = np.concatenate([scan.boxes[:, 3:] for scan in scans])
    spans = [count * scan.step_mm for scan in scans for count in np.unique(scan.boxes[:, 0], return_counts=True)[1]]
    drawn = {"box_mm": np.median(sides) * card.mm_per_pixel, "reach_mm": np.median(spans) / 2}
    return card.model_copy(update={key: round(float(mm), 1) for key, mm in drawn.items()})


def slice_examples(scans: Sequence[BoxedScan], card: ModelCard) -> Iterator[tuple[Images, list[Floats]]]:
    for scan in scans:
        images = np.stack([one.read(card.input_size) for one in scan.slices])
        yield images[:, None].repeat(3, axis=1), [one.boxes for one in scan.slices]


def _slices(folder: Path, scan: ExportedScan, size: int) -> list[Slice]:
    pictures = {index: path for index in range(scan.pictures) if (path := scan.picture(folder, index)).exists()}
    drawn = {index: boxes for index, path in pictures.items() if (boxes := read_boxes(path, size)) is not None}
    boxed = [index for index, boxes in drawn.items() if len(boxes)]
    return [
        Slice(path, drawn.get(index, np.zeros((0, 5))))
        for index, path in pictures.items()
        if index in drawn or (boxed and min(abs(index - other) for other in boxed) * scan.step_mm >= CLEAR_MM)
    ]
