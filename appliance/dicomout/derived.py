"""The attributes that every series of one job shares, and the references back to its source."""

from pydicom.dataset import Dataset

from appliance import __version__
from appliance.dicomout import inherit
from appliance.dicomout.describe import comments, series_description
from appliance.dicomout.encoding import Elements, encode, item
from appliance.intake.series import Series
from appliance.job import Case

PRODUCT = "omline"
SERIES_SLOTS = {"thin": 0, "axial": 1, "coronal": 2, "sagittal": 3, "views": 4, "summary": 5, "notice": 6}
FIRST_SERIES_NUMBER = 10_000
"""Above the numbers that scanners use, so that omline's series sort after theirs."""


def derived_series(case: Case, header: Dataset, kind: str, subject: str) -> Elements:
    """The patient, study, series and equipment of a series of this `kind`, a key of SERIES_SLOTS."""
    series = case.job.series
    source_number = abs(int(inherit.legal(header, "SeriesNumber") or 0)) % 10**8
    elements = inherit.patient_and_study(header, series) | encode(
        Modality="CT",
        BodyPartExamined="HEAD",
        SeriesNumber=FIRST_SERIES_NUMBER + 10 * source_number + SERIES_SLOTS[kind],
        SeriesDescription=series_description(case, header, subject),
        # Readers such as dcm2niix want the scanner's maker, which also gives the kernel's name its meaning.
        Manufacturer=inherit.legal(header, "Manufacturer") or PRODUCT,
        ManufacturerModelName=PRODUCT,
        SoftwareVersions=f"{PRODUCT} {__version__}",
    )
    if warnings := comments(case):
        elements |= encode(ImageComments=warnings)
    if scanner := inherit.scanner(header):
        purpose = encode(PurposeOfReferenceCodeSequence=code("109101", "Acquisition Equipment"))
        elements |= encode(ContributingEquipmentSequence=item(scanner | purpose))
    uids = {"StudyInstanceUID": inherit.study_uid(header, series), "SeriesInstanceUID": series.uid.encode()}
    if all(inherit.is_legal("UI", uid) for uid in uids.values()):
        elements |= encode(RelatedSeriesSequence=item(encode(**uids, PurposeOfReferenceCodeSequence=b"")))
    return elements


def source_items(series: Series) -> list[bytes]:
    """A SourceImageSequence item for each slice in stack order; empty for one whose UID would make ours invalid."""
    items = []
    for sop_class, sop_instance, frame in series.instances:
        uids = {"ReferencedSOPClassUID": sop_class.encode(), "ReferencedSOPInstanceUID": sop_instance.encode()}
        elements = encode(**uids) | (encode(ReferencedFrameNumber=b"%d" % frame) if frame else {})
        items.append(item(elements) if all(inherit.is_legal("UI", uid) for uid in uids.values()) else b"")
    return items


def code(value: str, meaning: str) -> bytes:
    """An item with one of DICOM's own codes."""
    return item(encode(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning))
