"""Opens a DICOM file, on disk or in a zip, at the start of its data set."""

import io
import logging
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, cast

from pydicom import config, uid
from pydicom.filereader import data_element_generator

from appliance.intake.elements import Elements
from appliance.intake.limits import MAX_DEFLATED_BYTES, TooLarge, gibibytes
from appliance.intake.records import Location

PREAMBLE_BYTES = 128
MARKER = b"DICM"
FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
"""How a file without a preamble begins: with its meta group, or with group 8 in either byte order."""
COMMAND_SET = bytes(4) + (4).to_bytes(4, "little")
"""How a file begins that a receiver saved as it came over the network: with the length of the C-STORE command."""
BIG_ENDIAN_GROUPS = (b"\x00\x04", b"\x00\x08")

# Scanners and anonymisers break the standard in harmless ways, and pydicom's complaints quote the values.
config.settings.reading_validation_mode = config.IGNORE
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").propagate = False


class NotDicom(Exception):
    """The file is something else."""


class SourceError(OSError):
    """A source file vanished or changed after its headers were read. The text holds no path."""


class DataSetStream(NamedTuple):
    stream: BinaryIO
    size: int
    syntax: str
    """Of the stream as it is now, so never the deflated one."""
    meta: Elements

    @property
    def implicit(self) -> bool:
        return self.syntax == uid.ImplicitVRLittleEndian

    @property
    def little_endian(self) -> bool:
        return self.syntax != uid.ExplicitVRBigEndian


def stamp_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def open_data_set(stream: BinaryIO, size: int) -> DataSetStream:
    """Raises NotDicom, TooLarge, or EOFError for a file that may yet become DICOM."""
    head = stream.read(PREAMBLE_BYTES + len(MARKER))
    if head[PREAMBLE_BYTES:] != MARKER:
        if not any(head[:PREAMBLE_BYTES]) and MARKER.startswith(head[PREAMBLE_BYTES:].rstrip(b"\0")):
            raise EOFError
        if head.startswith(COMMAND_SET):
            stream.seek(12 + int.from_bytes(head[8:12], "little"))
            if _peek(stream, 2) not in FIRST_GROUPS:
                raise NotDicom
        elif head.startswith((MARKER, *FIRST_GROUPS)):
            stream.seek(len(MARKER) if head.startswith(MARKER) else 0)
        else:
            raise NotDicom
    meta = Elements(data_element_generator(stream, _is_implicit(stream), True, lambda tag, *_: tag >> 16 != 2))
    syntax = meta.text("TransferSyntaxUID")
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(stream.read(), MAX_DEFLATED_BYTES + 1)
        if len(inflated) > MAX_DEFLATED_BYTES:
            raise TooLarge(f"It expands to more than {gibibytes(MAX_DEFLATED_BYTES)}.")
        stream, size, syntax = io.BytesIO(inflated), len(inflated), ""
    if not syntax or syntax in uid.UncompressedTransferSyntaxes:  # the bytes are right more often than the label
        if _is_implicit(stream):
            syntax = uid.ImplicitVRLittleEndian
        else:
            syntax = uid.ExplicitVRBigEndian if _peek(stream, 2) in BIG_ENDIAN_GROUPS else uid.ExplicitVRLittleEndian
    return DataSetStream(stream, size, str(syntax), meta)


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> BinaryIO:
    # The buffer absorbs the parser's small steps back, each of which would inflate the member again.
    return io.BufferedReader(cast(io.RawIOBase, archive.open(member)), 2**16)


class Opener(ExitStack):
    """Opens files again whose headers were read. A zip stays open, so that its directory is parsed once."""

    def __enter__(self) -> Self:
        self._archives: dict[Path, zipfile.ZipFile] = {}
        return super().__enter__()

    @contextmanager
    def open(self, location: Location) -> Iterator[DataSetStream]:
        try:
            unchanged = stamp_of(location.path) == location.stamp
            stream, size = self._stream(location) if unchanged else (None, 0)
        except OSError as error:
            raise SourceError(f"a source file can no longer be read ({error.strerror})") from None
        if stream is None:
            raise SourceError("a source file changed while its series was being read")
        with stream:
            yield open_data_set(stream, size)

    def _stream(self, location: Location) -> tuple[BinaryIO, int]:
        if location.member is None:
            return location.path.open("rb"), location.stamp[0]
        if location.path not in self._archives:
            self._archives[location.path] = self.enter_context(zipfile.ZipFile(location.path))
        archive = self._archives[location.path]
        member = archive.getinfo(location.member)
        return open_member(archive, member), member.file_size


def _is_implicit(stream: BinaryIO) -> bool:
    vr = _peek(stream, 6)[4:]
    return not (vr.isalpha() and vr.isupper())


def _peek(stream: BinaryIO, count: int) -> bytes:
    ahead = stream.read(count)
    stream.seek(-len(ahead), io.SEEK_CUR)
    return ahead
