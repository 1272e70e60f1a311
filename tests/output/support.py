"""Makes omline's output, and reads it back with other people's software."""

import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import SimpleITK as sitk

from appliance.alignment.outcome import Alignment
from appliance.cli.main import main
from appliance.demo.export import slice_datasets, write_series
from appliance.dicomout.reformats import write_reformats
from appliance.intake.discover import find_series
from appliance.job import Case, Job
from appliance.outbox.result import Coverage, Result
from appliance.reformat.settings import ReformatSettings
from appliance.settings import JobSettings
from tests.support.pacs import tool

CT_SERIES = ("axial", "slabs/axial", "slabs/coronal", "slabs/sagittal")
SLABS = CT_SERIES[1:]


def align(source, out, *options):
    """The result folders by source series UID."""
    assert main(["align", str(source), "--out", str(out), "--engine", "cpu", *map(str, options)]) in (0, 3)
    return {Result.read(path.parent).source.series_uid: path.parent for path in out.glob("*/result.json")}


def case_of(volume, frame, folder, header=(), **settings):
    """A case with a given frame, for what does not depend on the detector. `header` changes the source's."""
    datasets = slice_datasets(volume)
    for dataset in datasets:
        dataset.update(dict(header))
    write_series(datasets, folder)
    (series,) = find_series([folder]).series
    job_settings = JobSettings(reformat=ReformatSettings(**settings))
    return Case(Job(series, "job"), job_settings, volume, Alignment("aligned", frame=frame), Coverage())


def written(case, folder, **changes):
    write_reformats(replace(case, **changes), folder)
    return folder


def files(folder):
    found = sorted(folder.glob("*.dcm"))
    assert found, folder
    return found


def series_folders(job):
    return sorted({path.parent for path in job.rglob("*.dcm")})


def first(folder):
    return pydicom.dcmread(files(folder)[0])


def read_image(folder):
    """Through GDCM, which orders the slices by their positions."""
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def voxels_and_points(folder):
    """Each voxel's HU, NaN for padding, and its patient coordinates."""
    image = read_image(folder)
    hu = sitk.GetArrayFromImage(image).astype(float)
    hu[hu == first(folder).PixelPaddingValue] = np.nan
    geometry = image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    return hu, sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry))


def axes_of(dataset):
    across, down = np.reshape(dataset.ImageOrientationPatient, (2, 3)).astype(float)
    return np.array([across, down, np.cross(across, down)])


def validator_says(job, level="Error"):
    """dciodvfy's lines of that level, for the first, middle and last image of every series."""
    lines = set()
    for folder in series_folders(job):
        paths = files(folder)
        for path in {paths[0], paths[len(paths) // 2], paths[-1]}:
            said = subprocess.run([tool("dciodvfy"), path], capture_output=True, errors="replace").stderr.splitlines()
            assert {"CTImage", "SCImage"} & set(said), said
            lines |= {line for line in said if level in line}
    return lines
