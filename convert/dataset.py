"""A folder of labelled heads. docs/training.md describes the layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from appliance.errors import UsageError
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from appliance.geometry.volume import Volume
from appliance.landmarks.labels import Label, Split
from appliance.landmarks.markups import read_markups
from appliance.landmarks.points import NAMES
from convert.scans import find_scan, open_scan, scan_names

INDEX = "heads.json"
MARKUPS_SUFFIX = ".mrk.json"
OUTSIDE_MM = 5.0
"""How far past the edge of the scan a landmark can still be placed."""
FACING_BACK = -0.5
"""The cosine of 120 degrees. No neck turns that far, but RAS read as LPS turns a head by 180."""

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


def load_heads(folder: Path, *, unlabelled: bool = False) -> list[LabelledHead]:
    """Every labelled head in `folder` and `folder/heads`, by name, with the split that its label states.

    `unlabelled` adds the other scans, with no points: those of `folder/heads` if that exists.
    """
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder of labelled heads")
    labels = read_json(folder / INDEX, dict[str, Label]) if (folder / INDEX).exists() else {}
    places = [place for place in (folder / "heads", folder) if place.is_dir()]
    markups = {}
    for path in (path for place in places for path in sorted(place.glob("[!.]*.json")) if path.name != INDEX):
        if path.name.endswith(MARKUPS_SUFFIX):
            markups[path.name.removesuffix(MARKUPS_SUFFIX)] = path
        elif _is_label(path):
            if path.stem in labels:
                raise UsageError(f"{path.stem} is labelled twice; remove {path} or its other label")
            labels[path.stem] = read_json(path, Label)
    if unlabelled:
        blank = Label(landmarks=dict.fromkeys(NAMES))
        labels = {name: blank for name in scan_names(places[0]) if name not in markups} | labels
    names = sorted(labels.keys() | markups.keys())
    if not names and unlabelled:
        raise UsageError(f"no scans in {folder}: expected NAME.nii.gz, or DICOM in NAME/ or NAME.zip, for each")
    if not names:
        raise UsageError(f"no labels in {folder}: expected {INDEX}, or NAME.json or NAME{MARKUPS_SUFFIX} by each scan")
    return [_head(name, labels.get(name, Label()), markups.get(name), places) for name in names]


def check_labels(head: LabelledHead, volume: Volume) -> None:
    """Refuses the slips that would teach a detector wrong places or sides."""
    stack = volume.stack
    for name, point in head.points.items():
        nearest = stack.patient_to_index(point).clip(-0.5, np.array([stack.columns, stack.rows, len(stack)]) - 0.5)
        if np.linalg.norm(stack.index_to_patient(nearest) - point) > OUTSIDE_MM:
            raise UsageError(
                f"{head.name}: {name} lies outside the scan; give LPS millimetres, or null if it is absent"
            )
    if not head.is_complete:
        return
    left_eye, right_eye, left_eac, right_eac = head.point_array
    if (left_eye - right_eye) @ (left_eac - right_eac) <= 0:
        raise UsageError(f"{head.name}: the eyes and the canals disagree on which side is the patient's left")
    _, posterior, superior = HeadFrame.from_points(head.point_array).axes
    if posterior[1] < FACING_BACK:
        raise UsageError(f"{head.name}: its labels face backwards; give LPS coordinates, not RAS")
    if not superior[2] > 0:
        raise UsageError(f"{head.name}: left and right are swapped in its labels, or eyes and canals are")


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
    if Path(name).name != name or name.startswith("."):
        raise UsageError(f"{name!r} cannot be the name of a head; it must be a plain file name")
    if (label.landmarks is None) == (markups is None):
        raise UsageError(f"{name} needs its landmarks once: under `landmarks`, or in {name}{MARKUPS_SUFFIX}")
    if markups:
        points = {key: np.array(point, float) for key, point in read_markups(markups).items()}
    else:
        points = {key: np.array(point) for key, point in (label.landmarks or {}).items() if point}
    scan = open_scan(find_scan(name, places))
    patient = label.patient or scan.patient or name
    return LabelledHead(name, patient, label.split, points, label.slice_mm or scan.slice_mm, scan.read)
