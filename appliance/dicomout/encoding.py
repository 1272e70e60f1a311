"""DICOM files from elements that are encoded one by one, so that a series encodes what its images share only once."""

import hashlib
import struct
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataelem import DataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import ItemTag
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from appliance import __version__

Elements = dict[int, bytes]
"""Whole elements in explicit VR little endian, by tag. Merge them with `|`."""

PREAMBLE = bytes(128) + b"DICM"
IMPLEMENTATION_UID = "2.25.41917206162399659258654680238906492100"
MOST_SHORT_LENGTH = 0xFFFE


def encode(**values: object) -> Elements:
    """By DICOM keyword. Bytes are written as they are, which keeps a source's text exact; None is an empty value."""
    return {(tag := keyword_dict[keyword]): encode_element(tag, value) for keyword, value in values.items()}


def encode_element(tag: int, value: object) -> bytes:
    vr = _vr(tag)
    if isinstance(value, bytes):
        padding = (b"\0" if vr == "UI" else b" ") * (len(value) % 2)
        return _element_head(tag, vr, len(value) + len(padding)) + value + padding
    file = DicomBytesIO()
    file.is_little_endian, file.is_implicit_VR = True, False
    write_data_element(file, DataElement(tag, vr, value))
    return file.getvalue()


@cache
def _vr(tag: int) -> str:
    return dictionary_VR(tag).replace("US or SS", "SS")  # omline's CT pixels are signed


def _element_head(tag: int, vr: str, length: int) -> bytes:
    if length > MOST_SHORT_LENGTH and vr not in EXPLICIT_VR_LENGTH_32:
        vr = "UN"  # PS3.5 6.2.2
    return struct.pack(
        "<HH2s2xI" if vr in EXPLICIT_VR_LENGTH_32 else "<HH2sH", *divmod(tag, 0x10000), vr.encode(), length
    )


def joined(elements: Elements) -> bytes:
    return b"".join(map(elements.__getitem__, sorted(elements)))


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
        pixel_head = _element_head(
            keyword_dict["PixelData"], "OB" if pixels.itemsize == 1 else "OW", pixels.nbytes + len(pad)
        )
        group_length = joined(encode(FileMetaInformationGroupLength=len(meta).to_bytes(4, "little")))
        with path.open("wb") as file:
            file.write(PREAMBLE + group_length + meta + header + pixel_head)
            file.writelines([np.ascontiguousarray(pixels).data, pad])
