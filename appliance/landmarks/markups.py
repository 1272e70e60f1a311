"""The four landmarks as 3D Slicer markups: point lists (.mrk.json, .fcsv) and control point tables (.csv, .tsv)."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from appliance.errors import UsageError
from appliance.landmarks.points import NAMES
from appliance.outbox.result import Point

SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
MAX_BYTES = 2**22
"""Slicer needs about 500 bytes a point."""
FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label"
SIGNS_TO_LPS = {"LPS": (1, 1, 1), "1": (1, 1, 1), "RAS": (-1, -1, 1), "0": (-1, -1, 1)}
"""Slicer before 4.11 wrote the digits."""
SIDES = {"left": "left|lt|l", "right": "right|rt|r"}
PARTS = {
    "eye": "(?:eye|eyeball|globe|eyeglobe)(?:centre|center)?",
    "eac": "eac|eam|ear|(?:ear)?canal|(?:external)?(?:auditory|acoustic)(?:canal|meatus)",
}

Placed = tuple[str, str, Iterable[Any]]
"""A point's label, coordinate system and coordinates, as the file has them."""


def read_markups(path: Path) -> dict[str, Point]:
    """The landmarks that the file places, by name, in LPS millimetres. Other points are ignored.

    Raises UsageError if the file is unreadable or ambiguous, or places none of the four.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MB")
        return _landmarks(_from_json(text) if text.lstrip().startswith("{") else _from_table(text))
    except OSError as error:
        cause = error.strerror
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except (KeyError, TypeError, AttributeError, RecursionError, csv.Error):
        cause = "it is not a Slicer point list (.mrk.json or .fcsv)"
    except json.JSONDecodeError as error:
        cause = f"its JSON is broken at line {error.lineno}"
    except ValueError as error:
        cause = str(error)
    raise UsageError(f"cannot read landmarks from {path}: {cause}")


def write_markups(path: Path, points: Mapping[str, Iterable[float]]) -> None:
    """Landmarks that `points` lacks are listed as not yet placed, so that Slicer asks for them by name."""
    control_points = [
        {"label": name, "position": [round(float(mm), 3) for mm in points[name]], "positionStatus": "defined"}
        if name in points
        else {"label": name, "positionStatus": "undefined"}
        for name in NAMES
    ]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": control_points}
    path.write_text(json.dumps({"@schema": SCHEMA, "markups": [markup]}, indent=2) + "\n", encoding="utf-8")


def _landmark_name(label: str) -> str | None:
    """`left_eye` for "Left eye", "L-Eye", "eyeL", "left_eye-1" and the like."""
    letters = re.sub(r"[\W\d_]", "", label.casefold())
    for name in NAMES:
        side, part = name.split("_")
        if re.fullmatch(f"(?:{SIDES[side]})(?:{PARTS[part]})|(?:{PARTS[part]})(?:{SIDES[side]})", letters):
            return name
    return None


def _landmarks(placed: Iterable[Placed]) -> dict[str, Point]:
    points: dict[str, Point] = {}
    for label, system, coordinates in placed:
        name = _landmark_name(label)
        if name in points:
            raise ValueError(f"two points are labelled as {name}; delete one")
        if name:
            points[name] = _to_lps(name, system.strip().upper(), coordinates)
    if not points:
        raise ValueError(f"no placed point is labelled as a landmark; name the points {', '.join(NAMES)}")
    return points


def _to_lps(name: str, system: str, coordinates: Iterable[Any]) -> Point:
    if system not in SIGNS_TO_LPS:
        raise ValueError("it must state its coordinate system as LPS or RAS; save it again from Slicer")
    try:
        x, y, z = (sign * float(mm) for sign, mm in zip(SIGNS_TO_LPS[system], coordinates, strict=True))
    except (TypeError, ValueError, OverflowError):
        x = y = z = math.nan
    if not math.isfinite(x + y + z):
        raise ValueError(f"the position of {name} is not three numbers such as -12.5")
    return x, y, z


def _from_json(text: str) -> Iterator[Placed]:
    for markup in json.loads(text)["markups"]:
        units = markup.get("coordinateUnits", "mm")
        if (units[0] if isinstance(units, list) and units else units) != "mm":
            raise ValueError("its coordinates are not in mm")
        for point in markup.get("controlPoints", []):
            if point.get("positionStatus", "defined") == "defined" and "position" in point:
                yield point.get("label", ""), markup.get("coordinateSystem", "LPS"), point["position"]


def _from_table(text: str) -> Iterator[Placed]:
    lines = [line for line in text.splitlines() if line.strip(" \t,;")]
    header = {key.lower(): value for key, value in re.findall(r"(?m)^\W*?# *(\w+) *= *(.*)$", text)}
    rows = [line for line in lines if not line.lstrip('" ').startswith("#")]
    if header:  # .fcsv
        system, axes = header.get("coordinatesystem", "").strip('", '), "xyz"
        rows.insert(0, header.get("columns", FCSV_COLUMNS))
    table = list(csv.reader(rows, delimiter="\t" if rows and "\t" in rows[0] else ",", skipinitialspace=True))
    columns = [column.strip().lower() for column in table[0]] if table else []
    if not header:  # an exported table names its system by its columns
        system = axes = "ras" if "r" in columns else "lps"
    if not {"label", *axes} <= set(columns):
        raise ValueError("it is not a Slicer point list, nor a comma-separated table that starts with label,l,p,s")
    for row in table[1:]:
        cells = dict(zip(columns, row, strict=False))
        if cells.get("defined", "1").strip() != "0":
            yield cells["label"], system, [cells[axis] for axis in axes]
