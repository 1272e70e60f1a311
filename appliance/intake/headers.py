"""Reads the headers in one file or zip, whatever its name."""

import stat
import zipfile
from pathlib import Path
from typing import BinaryIO

from pydicom.uid import MediaStorageDirectoryStorage

from appliance.intake import limits
from appliance.intake.dicomdir import count_listed
from appliance.intake.images import read_images
from appliance.intake.limits import TooLarge, gibibytes
from appliance.intake.parsing import is_disk_fault
from appliance.intake.records import Contents, Location, Skip
from appliance.intake.storage import NotDicom, open_data_set, open_member
from appliance.outbox.result import Reason

ZIP_MAGIC = b"PK\x03\x04"
ZIP_ENCRYPTED = 0x1
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""zipfile expands the others without regard to their declared size."""

NOT_DICOM = Reason(code="not_dicom", message="Not a DICOM file.")
DAMAGED = Reason(code="damaged_file", message="The file is empty, cut short or damaged. Copy it again.")
NESTED = Reason(code="unsupported_zip", message="A zip inside a zip. Unpack the outer one.")
LOCKED = Reason(code="unsupported_zip", message="The zip has a password, or a rare kind of compression. Unpack it.")


def read_file(path: Path) -> Contents:
    """Raises OSError if the file cannot be read. Nothing that is in it raises."""
    status = path.stat()
    location = Location(path, None, (status.st_size, status.st_mtime_ns))
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would block
        return _skipped(location, NOT_DICOM)
    with path.open("rb") as stream:
        return _read(stream, status.st_size, location)


def _read(stream: BinaryIO, size: int, location: Location) -> Contents:
    try:
        is_zip = stream.read(len(ZIP_MAGIC)) == ZIP_MAGIC
        stream.seek(0)
        if is_zip:
            return _skipped(location, NESTED) if location.member else _read_zip(stream, size, location)
        if size > limits.MAX_FILE_BYTES:
            raise TooLarge(f"The file is above the limit of {gibibytes(limits.MAX_FILE_BYTES)}.")
        source = open_data_set(stream, size)
        if source.meta.text("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
            return Contents(listed=count_listed(source))
        images = read_images(source, location)
        return Contents(images, whole=images[0].whole)
    except NotDicom:
        return _skipped(location, NOT_DICOM)
    except TooLarge as error:
        return _skipped(location, Reason(code="too_large", message=str(error)))
    except Exception as error:  # pydicom, zlib and zipfile each have their own ways of failing on bad bytes
        if is_disk_fault(error):
            raise
        return _skipped(location, DAMAGED, whole=False)


def _read_zip(stream: BinaryIO, size: int, location: Location) -> Contents:
    contents = Contents()
    with zipfile.ZipFile(stream) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        _check_expansion(members, size)
        if any(member.flag_bits & ZIP_ENCRYPTED or member.compress_type not in ZIP_METHODS for member in members):
            return _skipped(location, LOCKED)
        for member in {member.filename: member for member in members}.values():  # of two namesakes, the later counts
            inside = location._replace(member=member.filename)
            try:
                with open_member(archive, member) as opened:
                    contents.add(_read(opened, member.file_size, inside))
            except zipfile.BadZipFile:
                contents.add(_skipped(inside, DAMAGED))
    contents.whole = True  # a zip's directory is written last, so nothing more will come
    return contents


def _check_expansion(members: list[zipfile.ZipInfo], size: int) -> None:
    expanded = sum(member.file_size for member in members)
    if len(members) > limits.MAX_ZIP_MEMBERS:
        raise TooLarge(f"The zip holds more than {limits.MAX_ZIP_MEMBERS:,} files. Unpack it.")
    if expanded > limits.MAX_ZIP_BYTES:
        raise TooLarge(f"The zip expands to more than {gibibytes(limits.MAX_ZIP_BYTES)}. Unpack it.")
    if expanded > max(limits.ZIP_RATIO_FROM_BYTES, limits.MAX_ZIP_RATIO * size):
        raise TooLarge(f"The zip expands more than {limits.MAX_ZIP_RATIO}-fold, which no scan does.")


def _skipped(location: Location, reason: Reason, *, whole: bool = True) -> Contents:
    return Contents(skips=[Skip(location, reason)], whole=whole)
