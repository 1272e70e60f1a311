"""Writes a volume the way a CT console exports a scan."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian, generate_uid

from appliance.geometry.arrays import UNSCANNED
from appliance.geometry.volume import Volume

INTERCEPT_HU = -1024
PADDING = -2000
"""The stored value of a pixel that was not scanned."""
DATE, TIME = "20260101", "120000"


def slice_datasets(volume: Volume, seed: int = 0) -> list[Dataset]:
    """One ORIGINAL CT image a slice, in stack order. The seed sets the UIDs and the patient ID."""

    def uid(of: str) -> UID:
        return generate_uid(entropy_srcs=[f"omline demo {seed} {of}"])

    stack = volume.stack
    shared: dict[Any, Any] = {
        "SpecificCharacterSet": "ISO_IR 192",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "SOPClassUID": CTImageStorage,
        "PatientName": "Synthetic^Head",
        "PatientID": f"DEMO-{seed:04d}",
        "PatientBirthDate": "",
        "PatientSex": "O",
        "StudyInstanceUID": uid("study"),
        "StudyDate": DATE,
        "StudyTime": TIME,
        "StudyID": "1",
        "StudyDescription": "CT head",
        "AccessionNumber": f"A{seed:07d}",
        "ReferringPhysicianName": "",
        "Modality": "CT",
        "SeriesInstanceUID": uid("series"),
        "SeriesNumber": 2,
        "SeriesDate": DATE,
        "SeriesTime": TIME,
        "SeriesDescription": "Head",
        "BodyPartExamined": "HEAD",
        "PatientPosition": "HFS",
        "FrameOfReferenceUID": uid("frame of reference"),
        "PositionReferenceIndicator": "",
        "Manufacturer": "omline",
        "ManufacturerModelName": "Synthetic head",
        "AcquisitionNumber": 1,
        "AcquisitionDate": DATE,
        "AcquisitionTime": TIME,
        "KVP": "120",
        "ConvolutionKernel": "STANDARD",
        "SliceThickness": f"{stack.thickness_mm:.6g}",
        "PixelSpacing": _decimals(reversed(stack.pixel_mm)),
        "ImageOrientationPatient": _decimals([*stack.along_row, *stack.along_column]),
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "Rows": stack.rows,
        "Columns": stack.columns,
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleIntercept": str(INTERCEPT_HU),
        "RescaleSlope": "1",
        "WindowCenter": "40",
        "WindowWidth": "80",
    }
    padded = volume.hu.min() == UNSCANNED
    datasets = []
    for number, (hu, origin) in enumerate(zip(volume.hu, stack.origins, strict=True), start=1):
        dataset = Dataset()
        dataset.update(shared)
        dataset.SOPInstanceUID = uid(f"image {number}")
        dataset.InstanceNumber = number
        dataset.ImagePositionPatient = _decimals(origin)
        stored = hu - INTERCEPT_HU
        if padded:
            stored = np.where(hu == UNSCANNED, PADDING, stored)
            dataset.add_new("PixelPaddingValue", "SS", PADDING)
        dataset.add_new("PixelData", "OW", stored.astype("<i2").tobytes())
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        datasets.append(dataset)
    return datasets


def write_series(datasets: Sequence[Dataset], folder: Path) -> list[Path]:
    """Files are named by InstanceNumber, so a series may be written to one folder in several parts."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"CT{dataset.InstanceNumber:05d}.dcm" for dataset in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def _decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:.9g}" for value in values]
