"""The scan of a labelled head: a NIfTI file, or a folder or zip of DICOM files."""

from __future__ import annotations

import gzip
import hashlib
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from appliance.errors import Refusal, UsageError
from appliance.geometry.arrays import to_stored
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.intake.discover import find_series
from appliance.intake.pixels import read_volume
from appliance.intake.series import Series

NIFTI_SUFFIXES = (".nii.gz", ".nii")


class Scan(NamedTuple):
    slice_mm: float
    patient: str | None
    """A digest of the patient's ID, where the scan has one."""
    read: Callable[[], Volume]


def find_scan(name: str, places: Sequence[Path]) -> Path:
    for place in places:
        for suffix in (*NIFTI_SUFFIXES, ".zip", ""):
            if (path := place / f"{name}{suffix}").exists():
                return path
    raise UsageError(f"{name} has labels but no scan: expected {name}.nii.gz, or DICOM in {name}/, in {places[0]}")


def scan_names(folder: Path) -> list[str]:
    paths = list(folder.glob("[!.]*"))
    suffixes = (*NIFTI_SUFFIXES, ".zip")
    files = [path.name.removesuffix(suffix) for path in paths for suffix in suffixes if path.name.endswith(suffix)]
    return files + [path.name for path in paths if path.is_dir()]


def open_scan(path: Path) -> Scan:
    """Reads headers only."""
    with _reading(path):
        return _open_nifti(path) if path.name.endswith(NIFTI_SUFFIXES) else _open_dicom(path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise UsageError(f"{path}: {refusal}") from None
    except (RuntimeError, EOFError, gzip.BadGzipFile, zlib.error):  # SimpleITK's RuntimeError is a C++ trace
        raise UsageError(f"{path} is damaged, cut short or not a NIfTI volume") from None


def _open_nifti(path: Path) -> Scan:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1 or min(reader.GetSize()) < 2:
        raise UsageError(f"{path} must hold one 3D volume of Hounsfield units")
    size = float(reader.GetMetaData("vox_offset")) + prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) / 8
    return Scan(max(reader.GetSpacing()), None, partial(_read_nifti, path, size))


def _read_nifti(path: Path, size: float) -> Volume:
    with _reading(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        if file.seek(0, io.SEEK_END) < size:  # SimpleITK would fill in the rest without a word
            raise EOFError
        image = sitk.DICOMOrient(sitk.ReadImage(path, sitk.sitkFloat32), "LPS")
    axes = np.reshape(image.GetDirection(), (3, 3)).T
    grid = Grid(np.array(image.GetOrigin()), axes, np.array(image.GetSpacing()), image.GetSize())
    return Volume.of_grid(to_stored(sitk.GetArrayFromImage(image)), grid)


def _open_dicom(path: Path) -> Scan:
    found = [series for series in find_series([path]).series if not series.skip]
    if len(found) != 1:
        raise UsageError(f"{path} holds {len(found)} CT series; a head needs a folder with exactly one")
    series = found[0]
    identity = str(series.header.get("PatientID") or series.header.get("StudyInstanceUID") or "")
    patient = hashlib.sha256(identity.encode()).hexdigest()[:16] if identity else None
    return Scan(series.stack.thickness_mm, patient, partial(_read_dicom, path, series))


def _read_dicom(path: Path, series: Series) -> Volume:
    with _reading(path):
        return read_volume(series)
