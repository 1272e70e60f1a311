"""What `omline align` writes, read back with SimpleITK, dicom3tools, dcm2niix and Orthanc."""

import io
import math
import shutil
import subprocess
from collections import namedtuple

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom.dataset import Dataset
from pydicom.uid import ImplicitVRLittleEndian

from appliance.demo.anatomy import MARKER_HU
from appliance.demo.export import slice_datasets, write_series
from appliance.geometry.arrays import UNSCANNED
from appliance.geometry.frame import angles_to_axes, degrees_between
from appliance.geometry.volume import Volume
from appliance.outbox.result import Result
from tests.output.support import (
    CT_SERIES,
    SLABS,
    align,
    axes_of,
    files,
    first,
    read_image,
    series_folders,
    validator_says,
    voxels_and_points,
)
from tests.support.heads import head_datasets, small_head
from tests.support.pacs import Orthanc, tool

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.xdist_group("output")]

POSE = (-15.0, 7.3, 15.0)
THIN = {"slice_mm": 2.0, "slices": 92}
NAMES = {
    "rich": ("ISO_IR 100", "Müller^Jörg".encode("latin-1")),
    "sparse": ("ISO_IR 192", "Wang^XiaoDong=王^小東=".encode()),
    "sloppy": (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎".encode("iso2022_jp")),
    "mislabelled": ("ISO_IR 192", "Иванов^Пётр".encode("cp1251")),
}
REMOVED = (
    *("StudyID", "KVP", "ReferringPhysicianName", "StudyInstanceUID", "FrameOfReferenceUID", "PatientBirthDate"),
    *("PatientSex", "StudyDate", "StudyTime", "AccessionNumber", "SeriesNumber", "SeriesDescription", "Manufacturer"),
    *("PatientPosition", "PositionReferenceIndicator", "AcquisitionNumber", "SliceThickness", "BodyPartExamined"),
)
SLOPPY = {
    "KVP": b"120.000000000000001",
    "PatientAge": b"45",
    "PatientWeight": b"70,5",
    "SeriesDate": b"2026.01.01",
    "AcquisitionTime": b"12:00:00",
    "PatientPosition": b"hfs",
    "AcquisitionNumber": b"99999999999",
    "ConvolutionKernel": b"a kernel with a very long name",
    "InstitutionName": b"North\\South",
    "ProtocolName": b"Head\r\nroutine",
    "StationName": b"a station with a very long name",
    "PatientIdentityRemoved": b"YES",
}

Done = namedtuple("Done", "source folder result")


def put_raw(dataset, keyword, value):
    """Stores bytes that pydicom would correct or refuse. Implicit VR then hides the borrowed VR."""
    dataset.add_new(keyword, "LO", value)


def padded_datasets():
    """A scan circle that cuts through the nose, so that padding touches tissue."""
    volume = small_head(POSE, **THIN).volume
    j, i = np.ogrid[-79.5:80, -79.5:80]
    return slice_datasets(Volume(np.where(np.hypot(i, j) > 70, np.int16(UNSCANNED), volume.hu), volume.stack), 1)


def make_rich(dataset):
    dataset.update({"Manufacturer": "SIEMENS", "PatientAge": "045Y", "ContrastBolusAgent": "Iohexol"})
    dataset.update({"GantryDetectorTilt": 0, "TableHeight": 150, "ReconstructionDiameter": 240, "SliceLocation": 1})
    dataset.update({"IssuerOfPatientID": "Klinik Süd", "PatientIdentityRemoved": "YES", "DeidentificationMethod": "A"})
    other = Dataset()
    other.update({"PatientID": "Zürich-7", "TypeOfPatientID": "TEXT"})
    dataset.OtherPatientIDsSequence = [other]
    dataset.private_block(0x0029, "SCANNER", create=True).add_new(1, "DS", [1, 2, 3])
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian


def make_sparse(dataset):
    for keyword in REMOVED:
        delattr(dataset, keyword)


def make_sloppy(dataset):
    for keyword, value in SLOPPY.items():
        put_raw(dataset, keyword, value)
    put_raw(dataset, "SOPInstanceUID", b"anonymous.0%d" % dataset.InstanceNumber)
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """One run of `omline align` on every kind of source, by name."""
    root = tmp_path_factory.mktemp("output")
    sources = {
        "rich": padded_datasets(),
        "sparse": head_datasets(seed=2),
        "sloppy": head_datasets(seed=3),
        "mislabelled": head_datasets(seed=4),
        "refused": head_datasets(seed=5),
    }
    for name, edit in (("rich", make_rich), ("sparse", make_sparse), ("sloppy", make_sloppy), ("refused", make_sparse)):
        for dataset in sources[name]:
            edit(dataset)
    for name, (charset, patient) in NAMES.items():
        for dataset in sources[name]:
            dataset.SpecificCharacterSet = charset
            put_raw(dataset, "PatientName", patient)
            put_raw(dataset, "PatientID", patient)
            dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    del sources["refused"][30:34]
    for name, datasets in sources.items():
        write_series(datasets, root / "in" / name)
    folders = align(root / "in", root / "out")
    done = {name: folders[datasets[0].SeriesInstanceUID] for name, datasets in sources.items()}
    return {name: Done(root / "in" / name, folder, Result.read(folder)) for name, folder in done.items()}


def raw(path, keyword):
    return pydicom.dcmread(path).get_item(keyword).value.rstrip(b" \0")


def test_the_output_holds_the_sources_hu_at_the_same_patient_coordinates(jobs):
    """Also field report 10: a blended rim would differ from the resampled source, whose padding is NaN."""
    source, output = (read_image(folder) for folder in (jobs["rich"].source, jobs["rich"].folder / "axial"))
    masked = sitk.GetArrayFromImage(source).astype(np.float32)
    masked[masked == -2000 - 1024] = np.nan
    reference = sitk.GetImageFromArray(masked)
    reference.CopyInformation(source)
    expected = sitk.GetArrayFromImage(sitk.Resample(reference, output, defaultPixelValue=np.nan))
    hu, _ = voxels_and_points(jobs["rich"].folder / "axial")
    assert np.mean(np.isnan(hu) != np.isnan(expected)) < 1e-4
    assert np.nanmax(np.abs(hu - expected)) <= 1
    assert 0.05 < np.isnan(hu).mean() < 0.7


@pytest.mark.parametrize("series", CT_SERIES)
def test_padding_leaves_no_rim(jobs, series):
    """Field report 10: no value lies between padding and the scan's darkest air."""
    hu, _ = voxels_and_points(jobs["rich"].folder / series)
    assert np.isnan(hu).any()
    assert np.nanmin(hu) >= small_head(POSE, **THIN).volume.hu.min()


@pytest.mark.parametrize("series", CT_SERIES)
def test_left_is_left(jobs, series):
    head = small_head(POSE, **THIN)
    hu, points = voxels_and_points(jobs["rich"].folder / series)
    x, y, z = head.frame.patient_to_head(head.marker)
    at_marker, mirrored = (
        np.linalg.norm(points - head.frame.head_to_patient((side * x, y, z)), axis=-1) < 3 for side in (1, -1)
    )
    assert hu[at_marker].max() > 0.7 * MARKER_HU > hu[mirrored].max()
    if series != "slabs/sagittal":
        assert np.argwhere(at_marker)[:, 2].min() > np.argwhere(mirrored)[:, 2].max()


def test_each_plane_hangs_as_radiologists_expect(jobs):
    left, posterior, superior = np.array(jobs["rich"].result.head_axes)
    expected = [(left, posterior, 2), (left, posterior, 5), (left, -superior, 3), (posterior, -superior, 3)]
    for series, (across, down, thickness) in zip(CT_SERIES, expected, strict=True):
        image = first(jobs["rich"].folder / series)
        np.testing.assert_allclose(axes_of(image)[:2], [across, down], atol=1e-6)
        assert image.SliceThickness == image.SpacingBetweenSlices == thickness
        assert image.PixelSpacing == [1.5, 1.5]
        assert (image.WindowCenter, image.WindowCenterWidthExplanation) == ([40, 600], ["BRAIN", "BONE"])
    assert [first(jobs["rich"].folder / series).SeriesDescription for series in SLABS] == [
        f"OML {name} - Head" for name in ("Ax 5mm", "Cor 3mm", "Sag 3mm")
    ]
    numbers = [first(folder).SeriesNumber for folder in series_folders(jobs["rich"].folder)]
    assert sorted(numbers) == list(range(10020, 10026))


def test_aligning_the_output_again_keeps_the_frame(jobs, tmp_path):
    (again,) = align(jobs["rich"].folder / "axial", tmp_path).values()
    result = Result.read(again)
    assert result.status == "aligned"
    assert degrees_between(np.array(result.head_axes), np.array(jobs["rich"].result.head_axes)) < 0.5
    assert not validator_says(again)


@pytest.mark.parametrize("name", NAMES)
def test_names_keep_their_bytes_and_character_set(jobs, name):
    """Field report 12."""
    source = files(jobs[name].source)[0]
    assert len(series_folders(jobs[name].folder)) == 6
    for folder in series_folders(jobs[name].folder):
        assert raw(files(folder)[0], "PatientName") == raw(files(folder)[0], "PatientID") == NAMES[name][1]
        assert first(folder).SpecificCharacterSet == pydicom.dcmread(source).SpecificCharacterSet


def test_decimal_strings_fit_and_geometry_survives_them(jobs):
    """Field report 13."""
    for series in CT_SERIES:
        images = [pydicom.dcmread(path) for path in files(jobs["rich"].folder / series)]
        for image in images:
            strings = [s for e in image.elements() if e.VR == "DS" for s in e.value.split(b"\\")]
            assert len(strings) > 15 and all(len(s.strip()) <= 16 and math.isfinite(float(s)) for s in strings)
        axes = axes_of(images[0])
        np.testing.assert_allclose(axes @ axes.T, np.eye(3), atol=1e-8)
        steps = np.diff([image.ImagePositionPatient for image in images], axis=0)
        assert np.abs(steps - axes[2] * images[0].SpacingBetweenSlices).max() < 1e-5


def test_a_second_library_reads_the_right_uids(jobs):
    """Field report 14."""
    source, reader = first(jobs["rich"].source), sitk.ImageFileReader()
    instances, series = [source.SOPInstanceUID], [source.SeriesInstanceUID]
    for folder in series_folders(jobs["rich"].folder):
        here = set()
        for path in files(folder):
            reader.SetFileName(str(path))
            reader.ReadImageInformation()
            assert reader.GetMetaData("0020|000d") == source.StudyInstanceUID
            here.add(reader.GetMetaData("0020|000e"))
            instances.append(reader.GetMetaData("0008|0018"))
        assert len(here) == 1
        series += here
    assert len(set(instances + series)) == len(instances + series)


def test_images_say_where_they_came_from_and_keep_nothing_stale(jobs):
    sources = [pydicom.dcmread(path) for path in files(jobs["rich"].source)]
    referenced = set()
    for path in files(jobs["rich"].folder / "axial"):
        image = pydicom.dcmread(path)
        referenced |= {item.ReferencedSOPInstanceUID for item in image.SourceImageSequence}
    assert referenced == {source.SOPInstanceUID for source in sources}
    assert image.ImageType[:2] == ["DERIVED", "SECONDARY"] and image.ManufacturerModelName == "omline"
    assert image.FrameOfReferenceUID == sources[0].FrameOfReferenceUID
    assert image.RelatedSeriesSequence[0].SeriesInstanceUID == sources[0].SeriesInstanceUID
    assert image.ContributingEquipmentSequence[0].ManufacturerModelName == "Synthetic head"
    assert (image.OtherPatientIDsSequence[0].PatientID, image.IssuerOfPatientID) == ("Zürich-7", "Klinik Süd")
    assert (image.ContrastBolusAgent, image.KVP, image.PatientAge) == ("Iohexol", 120, "045Y")
    assert not any(element.tag.is_private for element in image.iterall())
    assert not any(keyword in image for keyword in ("GantryDetectorTilt", "TableHeight", "ReconstructionDiameter"))


@pytest.mark.parametrize("name", ["rich", "sparse", "sloppy", "refused"])
def test_the_validator_finds_no_error(jobs, name):
    """Field report 15, on thin slices, slabs, 3D views, the summary and the notice."""
    assert jobs[name].result.status == ("refused" if name == "refused" else "aligned")
    assert len(series_folders(jobs[name].folder)) == (1 if name == "refused" else 6)
    assert not validator_says(jobs[name].folder)


def test_missing_attributes_are_empty_and_missing_uids_are_made_once(jobs):
    images = [first(jobs["sparse"].folder / series) for series in CT_SERIES]
    assert all(image[keyword].is_empty for image in images for keyword in ("StudyID", "KVP", "ReferringPhysicianName"))
    assert len({image.FrameOfReferenceUID for image in images}) == 1
    studies = {first(folder).StudyInstanceUID for folder in series_folders(jobs["sparse"].folder)}
    assert len(studies) == 1 and first(jobs["refused"].folder / "summary").StudyInstanceUID not in studies


def test_captures_hold_the_pictures(jobs):
    job = jobs["rich"].folder
    np.testing.assert_array_equal(first(job / "summary").pixel_array, Image.open(job / "summary.png").convert("RGB"))
    assert first(jobs["refused"].folder / "summary").SeriesDescription.startswith("NOT ALIGNED")


def test_a_resend_writes_the_same_bytes(jobs, tmp_path):
    (tmp_path / "in").mkdir()
    for number, path in enumerate(reversed(files(jobs["rich"].source))):
        shutil.copy(path, tmp_path / "in" / str(number))
    (again,) = align(tmp_path / "in", tmp_path / "out").values()
    before, after = (
        {path.relative_to(job): path.read_bytes() for path in job.rglob("*.dcm")}
        for job in (jobs["rich"].folder, again)
    )
    assert before.keys() == after.keys() and not [path for path in before if before[path] != after[path]]


def test_the_config_sets_baseline_planes_thickness_and_nifti(tmp_path):
    write_series(head_datasets(POSE, **THIN), tmp_path / "in")
    (tmp_path / "site.toml").write_text(
        '[reformat]\nbaseline = "ioml"\nplanes = ["axial"]\naxial_mm = 4\nnifti = true\n'
    )
    (job,) = align(tmp_path / "in", tmp_path / "out", "--config", tmp_path / "site.toml").values()
    assert [path.name for path in (job / "slabs").iterdir()] == ["axial"]
    slab, oml = first(job / "slabs/axial"), np.array(Result.read(job).head_axes)
    assert slab.SeriesDescription.startswith("IOML Ax 4mm")
    assert degrees_between(axes_of(slab), angles_to_axes(pitch=7) @ oml) < 1e-3
    nifti, dicom = sitk.ReadImage(job / "straightened.nii.gz"), read_image(job / "axial")
    np.testing.assert_allclose(nifti.GetDirection(), np.eye(3).ravel(), atol=1e-6)
    canals = nifti.TransformPhysicalPointToContinuousIndex((0, 0, 0))
    np.testing.assert_allclose(
        dicom.TransformContinuousIndexToPhysicalPoint(canals), Result.read(job).head_origin_lps_mm, atol=1e-2
    )
    hu = sitk.GetArrayFromImage(dicom)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(nifti), np.where(hu == slab.PixelPaddingValue, -1024, hu))


def test_dcm2niix_converts_every_ct_series_without_complaint(jobs, tmp_path):
    for number, series in enumerate(CT_SERIES):
        folder = jobs["rich"].folder / series
        command = [tool("dcm2niix"), "-g", "i", "-o", tmp_path, "-f", str(number), folder]
        said = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        assert "warning" not in said.lower() and "error" not in said.lower(), said
        ours = read_image(folder)
        theirs = sitk.Resample(sitk.ReadImage(tmp_path / f"{number}.nii"), ours, interpolator=sitk.sitkNearestNeighbor)
        np.testing.assert_array_equal(sitk.GetArrayFromImage(theirs), sitk.GetArrayFromImage(ours))


def test_orthanc_files_every_series_under_the_sources_study_and_shows_padding_black(jobs, tmp_path):
    job = jobs["rich"].folder
    paths = [files(jobs["rich"].source)[0], *job.rglob("*.dcm")]
    paths += [files(folder)[0] for name in ("sparse", "refused") for folder in series_folders(jobs[name].folder)]
    with Orthanc(tmp_path) as pacs:
        pacs.store(paths)
        pacs.store(files(job / "slabs/axial"))
        statistics = pacs.get("/statistics")
        assert [statistics[f"Count{kind}"] for kind in ("Studies", "Series", "Instances")] == [3, 14, len(paths)]
        image = pydicom.dcmread(files(job / "slabs/sagittal")[25])
        (instance,) = (
            each["ID"]
            for each in pacs.get("/instances?expand")
            if each["MainDicomTags"]["SOPInstanceUID"] == image.SOPInstanceUID
        )
        shown = np.asarray(Image.open(io.BytesIO(pacs.get(f"/instances/{instance}/rendered"))))
    assert shown[image.pixel_array == image.PixelPaddingValue].max() == 0
    assert 100 < np.median(shown[abs(image.pixel_array - 40) < 3]) < 155


def test_a_real_tilted_uneven_scan_comes_out_valid_in_place_and_stable(real_series, tmp_path):
    source = real_series("qa-ge-tilt")
    (job,) = align(source, tmp_path / "once").values()
    assert not validator_says(job)
    assert "LOW-RES" in first(job / "slabs/coronal").SeriesDescription

    # The source's own pixels, placed by its own header, against the output at those points.
    paths = [path for path in source.rglob("*") if path.is_file()]
    output, measured, found = read_image(job / "axial"), [], []
    for path in paths[::3]:
        plane = sitk.ReadImage(path)
        there = sitk.GetArrayFromImage(sitk.Resample(output, plane, defaultPixelValue=-3024))
        measured.append(sitk.GetArrayFromImage(plane)[there > -1100])
        found.append(there[there > -1100])
    assert np.corrcoef(np.concatenate(measured).clip(min=-1024), np.concatenate(found))[0, 1] > 0.97

    (again,) = align(job / "axial", tmp_path / "twice").values()
    assert degrees_between(*(np.array(Result.read(folder).head_axes) for folder in (job, again))) < 0.5
