"""Whose scan this is, as readable text."""

import re
import warnings

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.dataset import Dataset
from pydicom.valuerep import PN_DELIMS, TEXT_VR_DELIMS

from appliance.dicomout.inherit import raw

LONGEST_BYTES = 400
"""Twice what the standard allows a name, and short enough to leave the verdict on the first page."""
INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""Control characters, and those that reverse the text after them."""


def identify(header: Dataset) -> dict[str, str]:
    """Labels and values. It works from the raw bytes, since reading a Dataset's attribute would replace them."""
    with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote the values
        encodings = convert_encodings(raw(header, "SpecificCharacterSet").decode("latin-1").split("\\"))

        def text(keyword: str) -> str:
            delimiters = PN_DELIMS | {ord("=")} if keyword == "PatientName" else TEXT_VR_DELIMS
            decoded = decode_bytes(raw(header, keyword)[:LONGEST_BYTES], encodings, delimiters)
            return INVISIBLE.sub(" ", decoded).strip()

        return {
            "Patient": _name(text("PatientName")),
            "Patient ID": text("PatientID"),
            "Born": _date(text("PatientBirthDate")),
            "Accession": text("AccessionNumber"),
            "Study date": _date(text("StudyDate")),
            "Series": " ".join([text("SeriesNumber"), text("SeriesDescription")]).strip(),
        }


def _name(name: str) -> str:
    """`Doe^Jane^A` becomes `Doe, Jane A`. The same name in other scripts follows after a slash."""
    spellings = []
    for spelling in name.split("="):
        family, _, others = spelling.partition("^")
        spellings.append(", ".join(filter(None, [family.strip(), " ".join(others.replace("^", " ").split())])))
    return " / ".join(filter(None, spellings))


def _date(date: str) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", date)
