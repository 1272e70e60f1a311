"""The boxes of one picture, in the YOLO or the PASCAL VOC file that LabelImg saves beside it."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from appliance.errors import UsageError
from appliance.geometry.arrays import Floats
from appliance.landmarks.points import NAMES
from convert.labelimg.manifest import CLASS_LIST

MOST_BYTES = 1 << 16

Box = tuple[str, float, float, float, float]
"""The class as typed, then x and y of the centre, width and height, in pixels."""


def write_yolo(picture: Path, boxes: Floats, size: int) -> None:
    lines = (f"{int(index)} " + " ".join(f"{value / size:.6f}" for value in box) + "\n" for index, *box in boxes)
    picture.with_suffix(".txt").write_text("".join(lines), encoding="utf-8")


def read_boxes(picture: Path, size: int) -> Floats | None:
    """Rows of (landmark, x, y, width, height) in pixels; None if nobody has labelled the picture.

    Where there are both files, the VOC one counts, as it does in LabelImg.
    """
    for path, parse in ((picture.with_suffix(".xml"), _voc), (picture.with_suffix(".txt"), _yolo)):
        if path.exists():
            try:
                return _checked(list(parse(path, size)), size)
            except UnicodeDecodeError:
                raise UsageError(f"{path} or its {CLASS_LIST} is not UTF-8 text") from None
            except (ValueError, ElementTree.ParseError) as error:
                raise UsageError(f"{path}: {error}") from None
    return None


def _text(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path.name} is over {MOST_BYTES >> 10} kB")
    return path.read_text(encoding="utf-8-sig").strip()


def _yolo(path: Path, size: int) -> Iterator[Box]:
    """LabelImg numbers the classes by the list that it saves beside the boxes, in whatever order it met them."""
    if not (path.parent / CLASS_LIST).exists():
        raise ValueError(f"there is no {CLASS_LIST} beside it to say which number is which landmark")
    classes = _text(path.parent / CLASS_LIST).splitlines()
    for words in filter(None, map(str.split, _text(path).splitlines())):
        if len(words) != 5 or not words[0].isdecimal() or int(words[0]) >= len(classes):
            raise ValueError(f"each line must be a class number from {CLASS_LIST}, then x, y, width and height")
        x, y, width, height = (float(word) * size for word in words[1:])
        yield classes[int(words[0])], x, y, width, height


def _voc(path: Path, size: int) -> Iterator[Box]:
    root = ElementTree.fromstring(_text(path))
    if any(float(root.findtext(f"size/{side}") or size) not in (0, size) for side in ("width", "height")):
        raise ValueError(f"it was drawn on a resized picture; the export is {size} pixels a side")
    for item in root.iterfind("object"):
        x0, y0, x1, y1 = (float(item.findtext(f"bndbox/{key}") or "nan") for key in ("xmin", "ymin", "xmax", "ymax"))
        yield item.findtext("name") or "", (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0


def _checked(boxes: list[Box], size: int) -> Floats:
    rows: dict[str, list[float]] = {}
    for label, x, y, width, height in boxes:
        name = "_".join(label.lower().replace("-", " ").split())
        if name not in NAMES:
            raise ValueError(f"the class {label!r} is none of {', '.join(NAMES)}")
        if name in rows:
            raise ValueError(f"it has two boxes for {name}")
        if not all(0 < value <= size for value in (x, y, width, height)):
            raise ValueError(f"the box for {name} is empty or lies outside the picture")
        rows[name] = [NAMES.index(name), x, y, width, height]
    for left, right in (NAMES[:2], NAMES[2:]):
        if left in rows and right in rows and rows[left][1] < rows[right][1]:
            raise ValueError(f"{left} and {right} are swapped: the patient's left is on the picture's right")
    return np.reshape(list(rows.values()), (-1, 5))
