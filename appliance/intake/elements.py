"""Header values straight from their bytes: lenient, silent, and several times faster than a Dataset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import keyword_dict
from pydicom.dataelem import DataElement, RawDataElement, convert_raw_data_element
from pydicom.dataset import Dataset
from pydicom.valuerep import TEXT_VR_DELIMS

Element = DataElement | RawDataElement

LARGEST = 2.0**32
"""Any number beyond this is garbage, and would overflow the arithmetic that follows."""
PADDING_BYTES = b" \0"
SHARED_GROUPS, PER_FRAME_GROUPS = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"
GROUPS_ABOUT_OTHER_IMAGES = {keyword_dict["DerivationImageSequence"], keyword_dict["ReferencedImageSequence"]}


class Elements(dict[int, Element]):
    """Data elements by tag. A value that is absent, empty or malformed reads as "", () or None."""

    def __init__(self, elements: Iterable[Element] = ()) -> None:
        self.add(elements)

    def add(self, elements: Iterable[Element]) -> None:
        for element in elements:
            self[int(element.tag)] = element

    def raw(self, keyword: str) -> bytes:
        element = self.get(keyword_dict[keyword])
        return element.value if element is not None and isinstance(element.value, bytes) else b""

    def text(self, keyword: str) -> str:
        """For codes, UIDs and values that are only compared."""
        return self.raw(keyword).strip(PADDING_BYTES).decode("latin-1")

    def prose(self, keyword: str) -> str:
        """Text in the file's character set."""
        encodings = convert_encodings(self.text("SpecificCharacterSet").split("\\"))
        return decode_bytes(self.raw(keyword).strip(PADDING_BYTES), encodings, TEXT_VR_DELIMS)

    def decimals(self, keyword: str, count: int) -> tuple[float, ...]:
        if not (text := self.text(keyword)):
            return ()
        try:  # software that writes numbers in the user's locale puts a comma for the point
            values = tuple(map(float, text.replace(",", ".").split("\\")))
        except ValueError:
            return ()
        return values if len(values) == count and all(abs(value) < LARGEST for value in values) else ()

    def decimal(self, keyword: str) -> float | None:
        return next(iter(self.decimals(keyword, 1)), None)

    def integer(self, keyword: str) -> int | None:
        """An integer written as text."""
        value = self.decimal(keyword)
        return None if value is None else int(value)

    def binary(self, keyword: str, *, signed: bool = False) -> int | None:
        element = self.get(keyword_dict[keyword])
        if not isinstance(element, RawDataElement) or not element.value or len(element.value) > 4:
            return None
        return int.from_bytes(element.value, "little" if element.is_little_endian else "big", signed=signed)

    def items_of(self, keyword: str) -> Sequence[Dataset]:
        element = self.get(keyword_dict[keyword])
        return _items(element) if element is not None else ()

    def frames(self, which: slice = slice(None)) -> list[Elements]:
        """For Enhanced CT: each frame's view of the file, with its functional groups lifted to the top level."""
        if not (per_frame := self.items_of(PER_FRAME_GROUPS)):
            return []
        groups = (keyword_dict[SHARED_GROUPS], keyword_dict[PER_FRAME_GROUPS])
        shared = Elements(element for tag, element in self.items() if tag not in groups)
        for item in self.items_of(SHARED_GROUPS):
            shared.add(_lifted(item))
        frames = []
        for item in per_frame[which]:
            frame = Elements()
            frame.update(shared)
            frame.add(_lifted(item))
            frames.append(frame)
        return frames


def _items(element: Element) -> Sequence[Dataset]:
    if isinstance(element, RawDataElement):
        element = convert_raw_data_element(element)
    return element.value if element.VR == "SQ" else ()


def _lifted(groups: Dataset) -> Iterable[Element]:
    for group in groups.values():
        if not group.tag.is_private and group.tag not in GROUPS_ABOUT_OTHER_IMAGES:
            for item in _items(group)[:1]:
                yield from item.values()
