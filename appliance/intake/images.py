"""Turns the header of one DICOM object into image records."""

import hashlib
import re

from pydicom import uid
from pydicom.datadict import keyword_dict

from appliance.intake.codec import DECODERS
from appliance.intake.elements import PER_FRAME_GROUPS, SHARED_GROUPS, Elements
from appliance.intake.limits import MAX_MATRIX, MAX_SLICES
from appliance.intake.parsing import BULK_DATA, PIXEL_DATA, Parser, PixelSpan
from appliance.intake.records import Encoding, Image, Instance, Location, Plane
from appliance.intake.storage import DataSetStream
from appliance.outbox.result import Reason

KEYWORDS = f"""
    ImageType SOPClassUID SOPInstanceUID AcquisitionDate AcquisitionDateTime AcquisitionTime Modality SeriesDescription
    ManufacturerModelName PatientName PatientID SliceThickness ConvolutionKernel StudyInstanceUID SeriesInstanceUID
    SeriesNumber AcquisitionNumber InstanceNumber ImagePositionPatient ImageOrientationPatient FrameOfReferenceUID
    TemporalPositionIdentifier ImagesInAcquisition NumberOfSeriesRelatedInstances ConcatenationUID SamplesPerPixel
    PhotometricInterpretation NumberOfFrames Rows Columns PixelSpacing BitsAllocated BitsStored PixelRepresentation
    PixelPaddingValue PixelPaddingRangeLimit RescaleIntercept RescaleSlope IrradiationEventUID
    {SHARED_GROUPS} {PER_FRAME_GROUPS}
"""
WANTED_TAGS = [keyword_dict[keyword] for keyword in KEYWORDS.split()]
CT_CLASSES = {uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage}
STANDARD_CLASSES = "1.2.840.10008."
SCOUT_TYPE = re.compile(r"LOCALIZER|SCOUT|TOPOGRAM|SURVIEW|SCANOGRAM")
CAPTURE_TYPE = re.compile(r"SCREEN ?SAVE|DOSE_INFO|CT_SOM\d PROT")

SCOUT = Reason(code="scout", message="A scout (localizer), not a slice.")
CAPTURE = Reason(code="screen_capture", message="A screen capture or a protocol page, not a slice.")
REPORT = Reason(code="report", message="A dose report or another document, not a slice.")
CUT_SHORT = Reason(code="damaged_slice", message="A file of this series is cut short. Export the series again.")
MALFORMED = Reason(
    code="damaged_slice", message="A file's pixels do not match its own header. Export the series again."
)
NO_POSITION = Reason(
    code="no_geometry",
    message="ImagePositionPatient or ImageOrientationPatient is missing, so left cannot be told from right. "
    "Export the original images, and have any anonymiser keep these attributes.",
)
NO_SPACING = Reason(
    code="no_geometry", message="PixelSpacing is missing, so the head's size is unknown. Export the original images."
)
NOT_GREY = Reason(
    code="unsupported_pixels",
    message="The pixels are not 16-bit grey values, so they hold no Hounsfield units. Export the original images.",
)
UNKNOWN_SYNTAX = Reason(
    code="unsupported_pixels",
    message="The pixels are compressed in a way that omline cannot read. Export uncompressed.",
)
TOO_WIDE = Reason(code="too_large", message=f"The matrix is above the limit of {MAX_MATRIX} x {MAX_MATRIX}.")
TOO_LONG = Reason(code="too_large", message=f"The series is above the limit of {MAX_SLICES:,} slices.")


def read_images(source: DataSetStream, location: Location) -> list[Image]:
    """One record a frame. Raises EOFError if the file ends before it says which series it belongs to."""
    parser = Parser(source, WANTED_TAGS)
    parser.read_until(BULK_DATA)
    elements, declared = parser.elements, source.meta.text("MediaStorageSOPClassUID")
    needs_no_series = parser.last_tag and declared.startswith(STANDARD_CLASSES) and declared not in CT_CLASSES
    if parser.last_tag <= keyword_dict["SeriesInstanceUID"] and not needs_no_series:
        raise EOFError
    sop_class = elements.text("SOPClassUID") or declared
    instance = Instance(sop_class, elements.text("SOPInstanceUID"), None)
    image = _describe(elements, location, instance)
    if foreign := _foreign(sop_class, elements.text("Modality").upper(), image.image_type):
        return [image._replace(foreign=foreign)]
    count = elements.integer("NumberOfFrames") or 1
    if count > MAX_SLICES:
        return [image._replace(fault=TOO_LONG)]
    parser.read_until(PIXEL_DATA)
    if not (span := parser.pixel_span()):
        return [image._replace(fault=CUT_SHORT, whole=False)]
    encoding = _encoding(elements, source.syntax, span, count)
    image = image._replace(encoding=encoding, fault=_pixel_fault(elements, encoding, span), whole=span.whole)
    if not (frames := elements.frames()):
        return [_placed(image, elements) if count == 1 else image._replace(fault=NO_POSITION)]
    if len(frames) != count:
        return [image._replace(fault=MALFORMED)]
    return [_frame(image, frame, number) for number, frame in enumerate(frames, start=1)]


def _describe(elements: Elements, location: Location, instance: Instance) -> Image:
    text, integer = elements.text, elements.integer
    series_uid = text("SeriesInstanceUID")
    series = series_uid or (text("SeriesNumber"), text("SeriesDescription"), text("FrameOfReferenceUID"))
    patient_key = _key(text("PatientID"), text("PatientName").rstrip("^"))
    moment = text("AcquisitionDateTime")[:14]
    if time := text("AcquisitionTime").replace(":", "")[:6]:
        moment = text("AcquisitionDate") + time
    slope, intercept = elements.decimal("RescaleSlope"), elements.decimal("RescaleIntercept")
    return Image(
        location=location,
        instance=instance,
        patient_key=patient_key,
        series_key=_key(patient_key, text("StudyInstanceUID"), series),
        series_uid=series_uid,
        frame_of_reference=text("FrameOfReferenceUID"),
        image_type=(text("FrameType") or text("ImageType")).upper(),
        description=elements.prose("SeriesDescription"),
        kernel=text("ConvolutionKernel"),
        made_by_omline=text("ManufacturerModelName").lower().startswith("omline"),
        number=integer("InstanceNumber"),
        acquisition=(integer("AcquisitionNumber") or 0, integer("TemporalPositionIdentifier") or 0, 0),
        acquired=moment,
        exposure=text("IrradiationEventUID"),
        promised=integer("NumberOfSeriesRelatedInstances") or integer("ImagesInAcquisition"),
        thickness_mm=max(elements.decimal("SliceThickness") or 0.0, 0.0),
        rescale=None if intercept is None else (slope or 1.0, intercept),
    )


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _frame(file: Image, frame: Elements, number: int) -> Image:
    image = _describe(frame, file.location, file.instance._replace(frame=number))
    acquisition = frame.binary("FrameAcquisitionNumber") or image.acquisition[0]
    alone = file.encoding and not frame.text("ConcatenationUID")
    image = image._replace(
        number=frame.binary("InStackPositionNumber"),
        acquisition=(acquisition, frame.binary("TemporalPositionIndex") or 0, frame.integer("StackID") or 0),
        acquired=image.acquired or frame.text("FrameAcquisitionDateTime")[:14],
        promised=frame.integer("NumberOfFrames") if alone else None,
        encoding=file.encoding,
        foreign=SCOUT if SCOUT_TYPE.search(image.image_type) else None,
        fault=file.fault,
        whole=file.whole,
    )
    return _placed(image, frame)


def _foreign(sop_class: str, modality: str, image_type: str) -> Reason | None:
    """An anonymiser may have replaced the SOP class, so an unknown one leaves the decision to the modality."""
    if sop_class.startswith(uid.SecondaryCaptureImageStorage) or CAPTURE_TYPE.search(image_type):
        return CAPTURE
    if modality in ("SR", "DOC") or sop_class.startswith("1.2.840.10008.5.1.4.1.1.88."):
        return REPORT
    if sop_class in CT_CLASSES and modality in ("CT", "OT", ""):
        return SCOUT if SCOUT_TYPE.search(image_type) else None
    if modality == "CT" and image_type and not sop_class.startswith(STANDARD_CLASSES):
        return SCOUT if SCOUT_TYPE.search(image_type) else None
    named = modality != "CT" and re.fullmatch("[A-Z]{2,10}", modality)
    return Reason(code="not_ct", message=f"Not a CT image ({modality})." if named else "Not a CT image.")


def _encoding(elements: Elements, syntax: str, span: PixelSpan, frames: int) -> Encoding:
    signed = elements.binary("PixelRepresentation") == 1
    # The pixels' own sign counts, since the VR of these two is often wrong.
    value = elements.binary("PixelPaddingValue", signed=signed)
    limit = elements.binary("PixelPaddingRangeLimit", signed=signed)
    limit = value if limit is None else limit
    padding = None if value is None or limit is None else (min(value, limit), max(value, limit))
    if not span.encapsulated and syntax in DECODERS:  # decompressed by a tool that kept the label
        syntax = str(uid.ExplicitVRLittleEndian)
    return Encoding(syntax, span.offset, frames, elements.binary("BitsStored") or 16, signed, padding, span.sample)


def _pixel_fault(elements: Elements, encoding: Encoding, span: PixelSpan) -> Reason | None:
    rows, columns = elements.binary("Rows") or 0, elements.binary("Columns") or 0
    if max(rows, columns) > MAX_MATRIX:
        return TOO_WIDE
    grey = elements.binary("SamplesPerPixel") in (1, None) and "PALETTE" not in elements.text(
        "PhotometricInterpretation"
    )
    if not grey or elements.binary("BitsAllocated") != 16 or not 8 < encoding.bits_stored <= 16:
        return NOT_GREY
    if encoding.syntax not in (DECODERS if span.encapsulated else uid.UncompressedTransferSyntaxes):
        return UNKNOWN_SYNTAX
    # More bytes than expected are as bad as fewer: with a wrong row length the image would be sheared.
    excess = span.length - 2 * rows * columns * encoding.frames
    if min(rows, columns) < 2 or not (span.encapsulated or 0 <= excess < 2 * min(rows, columns)):
        return MALFORMED
    return None if span.whole else CUT_SHORT


def _placed(image: Image, elements: Elements) -> Image:
    origin, orientation = elements.decimals("ImagePositionPatient", 3), elements.decimals("ImageOrientationPatient", 6)
    spacing = elements.decimals("PixelSpacing", 2)
    if not origin or not orientation:
        return image._replace(fault=image.fault or NO_POSITION)
    if not spacing or min(spacing) <= 0:
        return image._replace(fault=image.fault or NO_SPACING)
    x, y, z = origin
    rows, columns = elements.binary("Rows") or 0, elements.binary("Columns") or 0
    return image._replace(plane=Plane((x, y, z), orientation, spacing, rows, columns))
