"""Writes the straightened series and the reading slabs as derived CT images."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import CTImageStorage

from appliance.dicomout import inherit
from appliance.dicomout.derived import code, derived_series, source_items
from appliance.dicomout.describe import baseline_name
from appliance.dicomout.encoding import Elements, decimals, derive_uid, encode, write_images
from appliance.geometry.arrays import UNSCANNED, StoredHU
from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.job import Case
from appliance.reformat.nifti import NIFTI_FILE, write_nifti
from appliance.reformat.slabs import slabs
from appliance.reformat.straighten import Reformat, on_baseline, straighten

PADDING_HU = -3024
"""Black in every window, and what viewers meet daily around GE's scan circle. -32768 wraps in 16-bit arithmetic."""
WINDOWS = {"BRAIN": (40, 80), "BONE": (600, 2800)}
"""Centre and width."""
BONE_WIDTH_HU = 1000
"""A source that opens in a window this wide was made for bone, so its reformats open in the bone window."""
PLANE_NAMES = {"thin": "Ax source res", "axial": "Ax", "coronal": "Cor", "sagittal": "Sag"}


def write_reformats(case: Case, folder: Path) -> None:
    """Fills `axial/` and `slabs/`, and adds the NIfTI if asked. The case must not be a refused one."""
    alignment, settings = case.alignment, case.settings.reformat
    if case.volume is None or alignment.frame is None:
        raise ValueError("a refused series has no reformats")
    frame = on_baseline(alignment.frame, settings.baseline_degrees) if baseline_name(case) else alignment.frame
    centre = frame.origin if alignment.head_centre is None else alignment.head_centre
    head = straighten(case.volume, frame, centre, settings.interpolator)
    writer = _Writer(case, frame)
    thin = head.at_source_resolution()
    writer.write(thin, "thin", folder / "axial")
    for plane, slab_mm in settings.slab_mm.items():
        writer.write(slabs(head, plane, slab_mm), plane, folder / "slabs" / plane)
    if settings.nifti:
        write_nifti(thin, frame, folder / NIFTI_FILE)


class _Writer:
    """Holds what the CT series of one job have in common."""

    def __init__(self, case: Case, frame: HeadFrame) -> None:
        series = case.job.series
        self._case, self._frame, self._header = case, frame, series.header
        self._sources = source_items(series)
        self._shared = inherit.technique(self._header, series) | _windows(self._header)
        self._shared |= encode(
            ImageType=["DERIVED", "SECONDARY", "AXIAL"],
            DerivationCodeSequence=code("113072", "Multiplanar reformatting"),
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=1,
            PixelPaddingValue=PADDING_HU,
            RescaleIntercept="0",
            RescaleSlope="1",
            RescaleType="HU",
        )

    def write(self, reformat: Reformat, kind: str, folder: Path) -> None:
        grid, series = reformat.grid, self._case.job.series
        thickness = round(reformat.thickness_mm, 3)
        subject = f"{baseline_name(self._case) or ''} {PLANE_NAMES[kind]} {thickness:.3g}mm".strip()
        shared = derived_series(self._case, self._header, kind, subject) | self._shared
        shared |= encode(
            DerivationDescription=self._derivation(kind),
            Columns=grid.size[0],
            Rows=grid.size[1],
            PixelSpacing=decimals(grid.spacing[1::-1]),
            SliceThickness=decimals(thickness),
            SpacingBetweenSlices=decimals(grid.spacing[2]),
            ImageOrientationPatient=decimals(grid.axes[:2]),
        )
        pixels = hashlib.sha256()
        for image in reformat.hu:
            pixels.update(image.data)
        content = derive_uid(series.fingerprint.encode(), grid.origin.tobytes(), pixels.digest())
        folder.mkdir(parents=True, exist_ok=True)
        write_images(CTImageStorage, shared, content, self._images(reformat, folder))

    def _images(self, reformat: Reformat, folder: Path) -> Iterator[tuple[Path, Elements, StoredHU]]:
        grid = reformat.grid
        positions = Stack.of_grid(grid).origins
        locations = (positions - self._frame.origin) @ grid.axes[2]
        for k, span in enumerate(_source_spans(grid, self._case.job.series.stack)):
            own = encode(ImagePositionPatient=decimals(positions[k]), SliceLocation=decimals(locations[k].round(4)))
            if sources := b"".join(self._sources[span]):
                own |= encode(SourceImageSequence=sources)
            yield folder / f"{k + 1:04d}.dcm", own, _padded(reformat.hu[k])

    def _derivation(self, kind: str) -> str:
        pitch, roll, yaw = self._frame.angles
        baseline = baseline_name(self._case)
        return (
            f"Straightened by omline {f'to the {baseline} baseline' if baseline else 'in roll and yaw only'}: "
            f"pitch {pitch:.2f}{' (estimated)' * self._case.alignment.pitch_estimated}, "
            f"roll {roll:.2f}, yaw {yaw:.2f} degrees; "
            f"{self._case.settings.reformat.interpolator} interpolation"
            f"{'' if kind == 'thin' else '; slabs of scanned voxels only'}."
        )


def _source_spans(grid: Grid, source: Stack) -> list[slice]:
    """For each image, the source slices that its slab passes through."""
    columns, rows, images = grid.size
    corners = [[(i, j, k + d) for i in (0, columns) for j in (0, rows) for d in (-0.5, 0.5)] for k in range(images)]
    reached = source.patient_to_index(grid.index_to_patient(corners))[..., 2].clip(0, len(source) - 1)
    return [slice(int(ks.min()), int(np.ceil(ks.max())) + 1) for ks in reached]


def _padded(hu: StoredHU) -> StoredHU:
    """Padding as DICOM declares it, with every measured value above it."""
    stored = np.maximum(hu, PADDING_HU + 1)
    stored -= hu == UNSCANNED
    return stored


def _windows(header: Dataset) -> Elements:
    width = inherit.legal(header, "WindowWidth").split(b"\\")[0]
    names = ["BONE", "BRAIN"] if float(width or 0) >= BONE_WIDTH_HU else ["BRAIN", "BONE"]
    centres, widths = zip(*(WINDOWS[name] for name in names), strict=True)
    return encode(WindowCenter=decimals(centres), WindowWidth=decimals(widths), WindowCenterWidthExplanation=names)
