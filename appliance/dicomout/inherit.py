"""What derived images take from their source. Anything not listed here, private or geometric, is left behind."""

import math
import re

from pydicom import config
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_has_tag, dictionary_VM, dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import STR_VR, TEXT_VR_DELIMS, validate_value

from appliance.dicomout.encoding import Elements, derive_uid, encode, encode_element, item
from appliance.intake.series import Series

REQUIRED_IDENTIFIERS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
OPTIONAL_IDENTIFIERS = (
    *("SpecificCharacterSet", "IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "OtherPatientIDs"),
    *("OtherPatientIDsSequence", "IssuerOfAccessionNumberSequence", "StudyDescription"),
)
"""A PACS files images by these, so they carry over byte for byte even where they are illegal."""
CONTEXT = (
    *("PatientAge", "PatientSize", "PatientWeight", "InstitutionName", "InstitutionalDepartmentName"),
    *("SeriesDate", "SeriesTime", "TimezoneOffsetFromUTC", "ProtocolName", "DeidentificationMethod"),
)
REQUIRED_TECHNIQUE = ("PatientPosition", "PositionReferenceIndicator", "KVP", "AcquisitionNumber")
OPTIONAL_TECHNIQUE = (
    "AcquisitionDate",
    "AcquisitionTime",
    "AcquisitionDateTime",
    "ConvolutionKernel",
    "ContrastBolusAgent",
)
SCANNER = ("Manufacturer", "ManufacturerModelName", "StationName", "DeviceSerialNumber")
CONTROL_CHARACTERS = re.compile(rb"[\x00-\x1a\x1c-\x1f\x7f]")
"""All but ESC, which switches character sets."""
NOT_TEXT = re.compile(r"[\x80-\x9f\ufffd]")
"""What bytes decode to that the declared character set does not have."""
PADDING = b" \0"


def patient_and_study(header: Dataset, series: Series) -> Elements:
    elements = encode(**dict.fromkeys(REQUIRED_IDENTIFIERS))
    for keyword in REQUIRED_IDENTIFIERS + OPTIONAL_IDENTIFIERS:
        if value := raw(header, keyword):
            elements |= encode(**{keyword: value})
    elements |= _legal_values(header, CONTEXT) | encode(StudyInstanceUID=study_uid(header, series))
    if raw(header, "PatientIdentityRemoved") == b"YES" and legal(header, "DeidentificationMethod"):
        elements |= encode(PatientIdentityRemoved="YES")
    return elements


def study_uid(header: Dataset, series: Series) -> bytes:
    return raw(header, "StudyInstanceUID") or _stand_in_uid(b"study", series)


def _stand_in_uid(purpose: bytes, series: Series) -> bytes:
    """Never shared by two patients, whose series UIDs an anonymiser may have made the same or removed."""
    return derive_uid(purpose, series.key.encode(), b"" if series.uid else series.content_digest.encode())


def technique(header: Dataset, series: Series) -> Elements:
    """What a CT image says of its acquisition and its frame of reference."""
    elements = encode(**dict.fromkeys(REQUIRED_TECHNIQUE)) | _legal_values(
        header, REQUIRED_TECHNIQUE + OPTIONAL_TECHNIQUE
    )
    if raw(header, "LossyImageCompression") == b"01":
        elements |= encode(LossyImageCompression="01")
    frame_uid = raw(header, "FrameOfReferenceUID") or _stand_in_uid(b"frame of reference", series)
    return elements | encode(FrameOfReferenceUID=frame_uid)


def scanner(header: Dataset) -> Elements:
    """Empty unless the source names its manufacturer."""
    return _legal_values(header, SCANNER) if legal(header, "Manufacturer") else {}


def raw(header: Dataset, keyword: str | BaseTag) -> bytes:
    """The value as the source stored it, without padding. Empty if absent."""
    tag = Tag(keyword)
    element = header.get_item(tag)
    if element is None or element.value is None:
        return b""
    if dictionary_VR(tag) == "SQ":
        return b"".join(item(_text_of(child)) for child in header[tag].value) if header[tag].VR == "SQ" else b""
    if isinstance(element, RawDataElement):
        return element.value.rstrip(PADDING)
    file = DicomBytesIO()
    file.is_little_endian = file.is_implicit_VR = True
    write_data_element(file, element, header.get("SpecificCharacterSet"))
    return file.getvalue()[8:].rstrip(PADDING)  # after the tag and the length


def legal(header: Dataset, keyword: str) -> bytes:
    """The raw value if it obeys the standard, else empty."""
    value = raw(header, keyword)
    if not value.isascii() and not _is_in_character_set(header, value):
        return b""
    parts = [value] if dictionary_VM(keyword) == "1" else value.split(b"\\")
    return value if all(is_legal(dictionary_VR(keyword), part) for part in parts) else b""


def _is_in_character_set(header: Dataset, value: bytes) -> bool:
    declared = raw(header, "SpecificCharacterSet").decode("latin-1")
    if declared in ("", "ISO_IR 6"):
        return False
    return not NOT_TEXT.search(decode_bytes(value, convert_encodings(declared.split("\\")), TEXT_VR_DELIMS))


def is_legal(vr: str, value: bytes) -> bool:
    """Whether `value` is one valid, non-empty value."""
    if not value or b"\\" in value or CONTROL_CHARACTERS.search(value) or (vr in ("DA", "TM") and b"-" in value):
        return False
    try:
        validate_value(vr, value, config.RAISE)
    except ValueError:
        return False
    return abs(int(value)) < 2**31 if vr == "IS" else vr != "DS" or math.isfinite(float(value))


def _legal_values(header: Dataset, keywords: tuple[str, ...]) -> Elements:
    return encode(**{keyword: value for keyword in keywords if (value := legal(header, keyword))})


def _text_of(child: Dataset) -> Elements:
    tags = [tag for tag in child.keys() if dictionary_has_tag(tag) and dictionary_VR(tag) in {*STR_VR, "SQ"}]  # noqa: SIM118
    return {int(tag): encode_element(tag, raw(child, tag)) for tag in tags}
