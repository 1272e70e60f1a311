"""Writes pictures as secondary captures, so that a PACS files them with the study."""

from pathlib import Path
from typing import Literal

import numpy as np
from PIL.Image import Image
from pydicom.uid import SecondaryCaptureImageStorage

from appliance.dicomout.derived import derived_series
from appliance.dicomout.encoding import derive_uid, encode, joined, write_images
from appliance.job import Case

Kind = Literal["summary", "notice", "views"]

SUBJECTS: dict[Kind, str] = {"summary": "omline summary", "notice": "omline notice", "views": "omline 3D"}


def write_captures(case: Case, pictures: dict[str, Image], kind: Kind, folder: Path) -> None:
    """One series, with `folder/<name>.dcm` for each picture in order. Its UIDs follow from the pixels."""
    series = case.job.series
    shared = derived_series(case, series.header, kind, SUBJECTS[kind]) | encode(
        ImageType=["DERIVED", "SECONDARY"],
        ConversionType="WSD",
        PatientOrientation=None,
        BurnedInAnnotation="NO" if kind == "views" else "YES",
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
    )
    images = []
    content = derive_uid(series.fingerprint.encode())
    for name, picture in pictures.items():
        pixels = np.asarray(picture.convert("RGB"))
        own = encode(Columns=picture.width, Rows=picture.height, DerivationDescription=f"{SUBJECTS[kind]}: {name}")
        content = derive_uid(content, joined(own), pixels.data)
        images.append((folder / f"{name}.dcm", own, pixels))
    folder.mkdir(parents=True, exist_ok=True)
    write_images(SecondaryCaptureImageStorage, shared, content, images)
