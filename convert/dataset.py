"""A folder of labelled heads, and its split by patient. docs/training.md describes the layout."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from appliance.errors import UsageError
from appliance.geometry.arrays import Floats
from appliance.geometry.volume import Volume
from appliance.landmarks.labels import Label, Split
from appliance.landmarks.points import NAMES
from convert.scans import find_scan, open_scan

INDEX = "heads.json"
MARKUPS_SUFFIX = ".mrk.json"
VALIDATION_SHARE = 1 / 6

Parsed = TypeVar("Parsed")


@dataclass(frozen=True, eq=False)
class LabelledHead:
    name: str
    patient: str
    split: Split
    points: dict[str, Floats]
    """LPS millimetres by name. A landmark that the scan lacks has no entry."""
    slice_mm: float
    read_volume: Callable[[], Volume]

    @property
    def is_complete(self) -> bool:
        return len(self.points) == len(NAMES)

    @property
    def point_array(self) -> Floats:
        """(4, 3) in the order of NAMES, with NaN for a landmark that the scan lacks."""
        return np.array([self.points.get(name, np.full(3, np.nan)) for name in NAMES])


def load_heads(folder: Path) -> list[LabelledHead]:
    """Every labelled head in `folder` and `folder/heads`, by name, with the split that its label states."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder of labelled heads")
    labels = read_json(folder / INDEX, dict[str, Label]) if (folder / INDEX).exists() else {}
    places = [place for place in (folder / "heads", folder) if place.is_dir()]
    markups = {}
    for path in (path for place in places for path in sorted(place.glob("[!.]*.json")) if path.name != INDEX):
        if path.name.endswith(MARKUPS_SUFFIX):
            markups[path.name.removesuffix(MARKUPS_SUFFIX)] = path
        elif path.stem in labels:
            raise UsageError(f"{path.stem} is labelled twice; remove {path} or its other label")
        elif _is_label(path):
            labels[path.stem] = read_json(path, Label)
    names = sorted(labels.keys() | markups.keys())
    if not names:
        raise UsageError(f"no labels in {folder}: expected {INDEX}, or NAME.json or NAME{MARKUPS_SUFFIX} by each scan")
    return [_head(name, labels.get(name, Label()), markups.get(name), places) for name in names]


def hold_out(heads: Sequence[LabelledHead]) -> tuple[list[LabelledHead], list[LabelledHead]]:
    """The heads to train on, and those to validate on. No patient is in both, and none with a `test` head in either.

    Unless some are marked `validation`, a hash of the patient decides, so that adding heads moves nobody across.
    """
    tested = {head.patient for head in heads if head.split == "test"}
    usable = [head for head in heads if head.patient not in tested]
    held = {head.patient for head in usable if head.split == "validation"}
    if not held:
        patients = sorted({head.patient for head in usable if head.is_complete}, key=_lot)
        held = set([patient for patient in patients if _lot(patient) < VALIDATION_SHARE][: len(patients) - 1])
        held = held or set(patients[:1] if len(patients) > 1 else ())
    return [head for head in usable if head.patient not in held], [head for head in usable if head.patient in held]


def join_patients(heads: Sequence[LabelledHead], groups: Iterable[Sequence[str]]) -> list[LabelledHead]:
    """Makes one patient of each group of head names, for a data set that cannot be edited."""
    for group in groups:
        if unknown := set(group) - {head.name for head in heads}:
            raise UsageError(f"no labelled head is named {', '.join(sorted(unknown))}")
        patients = {head.patient for head in heads if head.name in group}
        heads = [replace(head, patient=min(patients)) if head.patient in patients else head for head in heads]
    return list(heads)


def read_json(path: Path, kind: type[Parsed]) -> Parsed:
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(": ".join([str(path), *map(str, first["loc"]), first["msg"]])) from None


def _is_label(path: Path) -> bool:
    """Tells labels from other JSON, such as the sidecar that a DICOM converter leaves beside a NIfTI file."""
    return not read_json(path, dict[str, object]).keys().isdisjoint({"landmarks", "split", "patient"})


def _head(name: str, label: Label, markups: Path | None, places: Sequence[Path]) -> LabelledHead:
    if (label.landmarks is None) == (markups is None):
        raise UsageError(f"{name} needs its landmarks once: under `landmarks`, or in {name}{MARKUPS_SUFFIX}")
    if markups:
        from appliance.landmarks.markups import read_markups

        points = {key: np.array(point, float) for key, point in read_markups(markups).items()}
    else:
        points = {key: np.array(point) for key, point in (label.landmarks or {}).items() if point}
    scan = open_scan(find_scan(name, places))
    patient = label.patient or scan.patient or name
    return LabelledHead(name, patient, label.split, points, label.slice_mm or scan.slice_mm, scan.read)


def _lot(patient: str) -> float:
    return int.from_bytes(hashlib.sha256(patient.encode()).digest()[:4]) / 2**32
