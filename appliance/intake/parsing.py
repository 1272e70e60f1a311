"""Walks a data set up to its pixels, and tells whether all of them are there."""

import struct
import zlib
from collections.abc import Collection
from typing import NamedTuple

from pydicom.filereader import data_element_generator

from appliance.intake.elements import Elements
from appliance.intake.storage import DataSetStream

BULK_DATA = 0x3000_0000
"""The first tag of what can be huge: RT contours, per-frame groups, overlays and pixels."""
PIXEL_DATA = 0x7FE0_0010
UNDEFINED_LENGTH = 0xFFFF_FFFF
ITEM_HEADER = struct.Struct("<4sL")
ITEM, END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
SAMPLE_BYTES = 4096


class PixelSpan(NamedTuple):
    offset: int
    length: int
    """As declared; of compressed pixels, as far as they go."""
    encapsulated: bool
    whole: bool
    sample: int


class Parser:
    """Reads elements in stages, so that the bulk of an object is parsed only if it is wanted."""

    def __init__(self, source: DataSetStream, wanted: Collection[int] = ()) -> None:
        self.elements = Elements()
        self.last_tag = 0
        """The last one seen, which is not read yet if a stage stopped at it."""
        self.broken = False
        self._source = source
        self._wanted = list(wanted)
        self._last_length = 0

    def read_until(self, end: int) -> None:
        def stop(tag: int, vr: str | None, length: int) -> bool:
            if not (tag or length):  # a run of zeros: space that a copy has reserved and not yet filled
                return True
            self.last_tag, self._last_length = int(tag), length
            return self.last_tag >= end

        source = self._source
        if self.last_tag >= end or self.broken:
            return
        try:
            self.elements.add(
                data_element_generator(
                    source.stream, source.implicit, source.little_endian, stop, specific_tags=self._wanted
                )
            )
        except Exception as error:  # pydicom has no exception of its own for bytes that make no sense
            if is_disk_fault(error):
                raise
            self.broken = True

    def pixel_span(self) -> PixelSpan | None:
        """After `read_until(PIXEL_DATA)`. None if the file ends before its pixels."""
        if self.last_tag != PIXEL_DATA:
            return None
        stream, size = self._source.stream, self._source.size
        offset = stream.tell() + (8 if self._source.implicit else 12)
        if self._last_length != UNDEFINED_LENGTH:
            whole = offset + self._last_length <= size
            return PixelSpan(offset, self._last_length, False, whole, self._sample(offset, self._last_length))
        end, sample = stream.seek(offset), 0
        while len(header := stream.read(ITEM_HEADER.size)) == ITEM_HEADER.size and header.startswith(ITEM):
            start = end + ITEM_HEADER.size
            length = ITEM_HEADER.unpack(header)[1]
            sample = self._sample(start, length, sample)
            end = stream.seek(start + length)
        return PixelSpan(offset, end - offset, True, header.startswith(END_OF_ITEMS), sample)

    def _sample(self, offset: int, length: int, checksum: int = 0) -> int:
        self._source.stream.seek(offset + length // 2)
        return zlib.crc32(self._source.stream.read(min(SAMPLE_BYTES, length // 2)), checksum)


def is_disk_fault(error: Exception) -> bool:
    """pydicom and zipfile raise OSError for bad content too, but without an errno."""
    return isinstance(error, OSError) and error.errno is not None
