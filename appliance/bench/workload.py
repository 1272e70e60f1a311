"""The series that is sent to the service, again and again under new UIDs."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

from pydicom import dcmread, uid
from pydicom.dataset import Dataset

from appliance.bench.figures import Input
from appliance.demo.export import slice_datasets
from appliance.demo.phantom import axial_stack, scan_head
from appliance.errors import UsageError
from appliance.intake.discover import find_series
from appliance.intake.records import Location
from appliance.intake.rules import SiteRules, skip_reason
from appliance.outbox.publish import sync_tree

SYNTAXES = {"jpeg-ls": uid.JPEGLSLossless, "jpeg2000": uid.JPEG2000Lossless, "rle": uid.RLELossless}
POSE = (-14.0, 5.0, 8.0)
FIELD_MM, LENGTH_MM = 250.0, 176.0
"""More slices are thinner slices, so the head is always whole."""


@dataclass(frozen=True)
class Workload:
    datasets: list[Dataset]
    source: str

    @property
    def facts(self) -> Input:
        first = self.datasets[0]
        syntax = first.file_meta.get("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
        slices = sum(int(dataset.get("NumberOfFrames") or 1) for dataset in self.datasets)
        return Input(source=self.source, slices=slices, rows=first.Rows, columns=first.Columns, syntax=syntax.name)

    def export(self, folder: Path) -> list[Path]:
        """As a new study, so that the service neither knows it nor shares another series' frame with it."""
        fresh = {key: uid.generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
        folder.mkdir(parents=True)
        paths = [folder / f"{index:05d}.dcm" for index in range(len(self.datasets))]
        for dataset, path in zip(self.datasets, paths, strict=True):
            for keyword, value in (*fresh.items(), ("SOPInstanceUID", uid.generate_uid())):
                setattr(dataset, keyword, value)
            dataset.save_as(path, enforce_file_format="TransferSyntaxUID" in dataset.file_meta)
        sync_tree(folder)  # or the service's own flush would wait for these writes
        return paths


def synthetic_workload(slices: int, matrix: int, syntax: str | None) -> Workload:
    stack = axial_stack(FIELD_MM / matrix, LENGTH_MM / slices, matrix, slices)
    datasets = slice_datasets(scan_head(stack, POSE).volume)
    if syntax:
        for dataset in datasets:
            dataset.compress(SYNTAXES[syntax])
    return Workload(datasets, "the synthetic head")


def site_workload(path: Path) -> Workload:
    """The longest series under `path` that the service would take, in its own transfer syntax."""
    if not path.exists():
        raise UsageError(f"there is no file or folder at {path}")
    taken = [series for series in find_series([path]).series if not skip_reason(series, SiteRules())]
    if not taken:
        raise UsageError(f"there is no CT series that the service would take under {path}")
    locations = dict.fromkeys(image.location for image in max(taken, key=len).slices)
    return Workload([_read(location) for location in locations], "a series of the site's")


def _read(location: Location) -> Dataset:
    file = zipfile.Path(location.path, location.member) if location.member else location.path
    return dcmread(io.BytesIO(file.read_bytes()), force=True)
