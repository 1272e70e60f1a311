"""DICOM files from elements that are encoded one by one, so that a series encodes what its images share only once."""

import hashlib
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import BaseTag, ItemTag, Tag
from pydicom.uid import ExplicitVRLittleEndian

from appliance import __version__

Elements = dict[int, bytes]
"""Whole elements in explicit VR little endian, by tag. Merge them with `|`."""

PREAMBLE = bytes(128) + b"DICM"
IMPLEMENTATION_UID = "2.25.95712286478319735640298411702637188131"
AMBIGUOUS_VRS = {"US or SS": "SS"}
"""omline's CT pixels are signed."""


def encode(**values: object) -> Elements:
    """By DICOM keyword. Bytes are written as they are, which keeps a source's text exact; None is an empty value."""
    return {int(tag := Tag(keyword)): encode_element(tag, value) for keyword, value in values.items()}


def encode_element(tag: BaseTag, value: object) -> bytes:
    vr = dictionary_VR(tag)
    vr = AMBIGUOUS_VRS.get(vr, vr)
    file = DicomBytesIO()
    file.is_little_endian, file.is_implicit_VR = True, False
    if isinstance(value, bytes):
        padded = value + (b"\0" if vr == "UI" else b" ") * (len(value) % 2)
        write_data_element(file, RawDataElement(tag, vr, len(padded), padded, 0, False, True))
    else:
        write_data_element(file, DataElement(tag, vr, value))
    return file.getvalue()


def joined(elements: Elements) -> bytes:
    return b"".join(elements[tag] for tag in sorted(elements))


def item(elements: Elements) -> bytes:
    """One item. The value of a sequence is its items, end to end."""
    body = joined(elements)
    return struct.pack("<HHI", ItemTag.group, ItemTag.element, len(body)) + body


def decimals(values: ArrayLike) -> bytes:
    """A decimal string. Nine places keep cosines orthogonal, and ten digits keep any value within 16 characters."""
    return "\\".join(f"{round(value, 9) + 0.0:.10g}" for value in np.ravel(values).tolist()).encode()


def derive_uid(*parts: bytes | memoryview) -> bytes:
    """A UID under the UUID root that follows from `parts` alone."""
    digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()
    number = int.from_bytes(digest[:16]) & ~(0xF << 76 | 0x3 << 62) | 0x8 << 76 | 0x2 << 62  # a version 8 UUID
    return b"2.25.%d" % number


def write_images(
    sop_class: str, shared: Elements, content: bytes, images: Iterable[tuple[Path, Elements, NDArray[np.integer]]]
) -> None:
    """Writes one series. Its UIDs follow from `shared` and `content`, which must stand for all that the images add."""
    shared = shared | encode(SOPClassUID=sop_class)
    series_uid = derive_uid(joined(shared), content)
    shared |= encode(SeriesInstanceUID=series_uid)
    shared_meta = encode(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=sop_class,
        TransferSyntaxUID=ExplicitVRLittleEndian,
        ImplementationClassUID=IMPLEMENTATION_UID,
        ImplementationVersionName=f"OMLINE {__version__}"[:16],
    )
    for number, (path, own, pixels) in enumerate(images, start=1):
        uid = derive_uid(series_uid, b"%d" % number)
        meta = joined(shared_meta | encode(MediaStorageSOPInstanceUID=uid))
        header = joined(shared | own | encode(SOPInstanceUID=uid, InstanceNumber=b"%d" % number))
        pad = bytes(pixels.nbytes % 2)
        pixel_head = struct.pack(
            "<HH2s2xI", 0x7FE0, 0x10, b"OB" if pixels.itemsize == 1 else b"OW", pixels.nbytes + len(pad)
        )
        with path.open("wb") as file:
            file.write(PREAMBLE + joined(encode(FileMetaInformationGroupLength=len(meta))) + meta + header + pixel_head)
            file.writelines([np.ascontiguousarray(pixels).data, pad])
