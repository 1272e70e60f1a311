"""What reading a file's headers yields: small, picklable values with no patient name or ID in the clear."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from appliance.outbox.result import Point, Reason


class Location(NamedTuple):
    path: Path
    member: str | None = None
    """The name inside a zip."""
    stamp: tuple[int, int] = (0, 0)
    """The file's size and modification time when its headers were read."""

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)


class Plane(NamedTuple):
    """Where an image lies, as its header says."""

    origin: Point
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]
    """DICOM's order: between rows, then between columns."""
    rows: int
    columns: int


class Encoding(NamedTuple):
    """How a file's pixels are stored."""

    syntax: str
    offset: int
    """Of the Pixel Data's value, in the stream that `storage.Opener.open` gives."""
    frames: int
    bits_stored: int
    signed: bool
    padding: tuple[int, int] | None
    """The least and the greatest stored value that means "not scanned"."""
    sample: int
    """A checksum of a few rows, which tells scans apart that an anonymiser gave the same UIDs."""


class Instance(NamedTuple):
    sop_class: str
    sop_uid: str
    frame: int | None
    """Counted from 1, in a multi-frame file."""


class Image(NamedTuple):
    """One frame of a CT image, or any other DICOM object. Text that the file lacks is empty."""

    location: Location
    instance: Instance
    patient_key: str
    """A digest of the patient's ID and name."""
    series_key: str
    """Tells apart patients and studies that share a series UID."""
    series_uid: str
    frame_of_reference: str
    image_type: str
    description: str
    kernel: str
    made_by_omline: bool
    number: int | None
    """InstanceNumber, or a frame's place in its stack."""
    acquisition: tuple[int, ...]
    """Acquisition number, time point and stack: 0 for each that is not stated."""
    acquired: str
    """YYYYMMDDHHMMSS, or only the time."""
    exposure: str
    """IrradiationEventUID."""
    promised: int | None
    """How many images the header says that there are."""
    thickness_mm: float
    rescale: tuple[float, float] | None
    """Slope and intercept."""
    plane: Plane | None = None
    encoding: Encoding | None = None
    foreign: Reason | None = None
    """Why this is not a CT slice at all."""
    fault: Reason | None = None
    """Why this CT slice cannot be used. An image with neither reason has a plane and an encoding."""
    whole: bool = True

    @property
    def identity(self) -> str:
        """Equal for a resend of the same file, under any name."""
        return repr((self.instance, self.plane, self.rescale, self.encoding and self.encoding.sample, self.whole))


class Skip(NamedTuple):
    """A file that holds no DICOM object that could be read."""

    location: Location
    reason: Reason


@dataclass
class Contents:
    images: list[Image] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    listed: dict[str, int] = field(default_factory=dict)
    """From a DICOMDIR: how many instances each series UID has."""
    whole: bool = True
    """False while a file is still being written, and for one that was cut short."""

    def add(self, other: "Contents") -> None:
        self.images += other.images
        self.skips += other.skips
        self.listed |= other.listed
        self.whole &= other.whole
