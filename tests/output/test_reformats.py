"""The reformats of a head whose frame is given, so that every expected value is exact."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError

from appliance.alignment.outcome import Alignment
from appliance.demo.phantom import axial_stack, scan_head
from appliance.dicomout.capture import write_captures
from appliance.dicomout.encoding import decimals
from appliance.geometry.arrays import UNSCANNED, to_stored
from appliance.geometry.frame import HeadFrame, angles_to_axes, degrees_between
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Volume
from appliance.job import Correction
from appliance.outbox.result import Coverage
from appliance.reformat import straighten as straightening
from appliance.reformat.settings import ReformatSettings
from appliance.reformat.slabs import HANGING, slabs
from appliance.reformat.straighten import resample, straighten
from appliance.settings import JobSettings
from tests.output.support import (
    CT_SERIES,
    axes_of,
    case_of,
    first,
    validator_says,
    voxels_and_points,
    written,
)
from tests.support.heads import small_head

ORIGIN = np.array([0.3, -0.7, 0.4])
LEVEL = HeadFrame(np.eye(3), ORIGIN)
TILTED = HeadFrame(angles_to_axes(20, -8, 11), ORIGIN)
angles = st.tuples(*[st.floats(-40, 40)] * 3)


def block(hu_at, slice_mm=1.0, height_mm=40):
    """A small scan with HU given as a function of patient coordinates."""
    stack = axial_stack(1.0, slice_mm, 48, round(height_mm / slice_mm))
    points = stack.index_to_patient(np.moveaxis(np.indices((len(stack), 48, 48))[::-1], 0, -1))
    return Volume(np.rint(hu_at(points) + np.zeros(points.shape[:-1])).astype(np.int16), stack)


def points_of(reformat):
    return reformat.grid.index_to_patient(np.moveaxis(np.indices(reformat.hu.shape)[::-1], 0, -1))


def tissue_in_head_frame(phantom):
    return phantom.frame.patient_to_head(
        phantom.volume.stack.index_to_patient(np.argwhere(phantom.volume.hu > -500)[:, ::-1])
    )


def box_of(head):
    return head.frame.patient_to_head(head.grid.index_to_patient([(0, 0, 0), np.array(head.grid.size) - 1]))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return case_of(block(lambda p: 40 + p[..., 0]), TILTED, tmp_path_factory.mktemp("block"))


@pytest.mark.parametrize(
    ("pose", "slice_mm", "slices"),
    [((0, 0, 0), 3, 60), ((-35, 15, 30), 3, 60), ((25, -18, -38), 5, 36), ((0, 0, 0), 3, 20)],
)
def test_the_box_holds_nose_and_ears_and_little_else(pose, slice_mm, slices):
    phantom = small_head(pose, slice_mm=slice_mm, slices=slices, pixel_mm=2.0, matrix=140)
    low, high = box_of(straighten(phantom.volume, phantom.frame, phantom.frame.head_to_patient((0, 0, 45))))
    tissue = tissue_in_head_frame(phantom)
    assert (low <= tissue.min(axis=0)).all() and (tissue.max(axis=0) <= high).all()
    assert (high - low < np.ptp(tissue, axis=0) + 35).all()


def test_the_box_leaves_out_table_and_shoulders_and_ends_well_under_the_chin():
    stack = axial_stack(3.0, 5.0, 160, 120)
    bare, dressed = (
        scan_head(stack, (-10, 0, 5), (20, 30, 150), holder=extras, body=extras) for extras in (False, True)
    )
    low, high = box_of(straighten(dressed.volume, dressed.frame, dressed.frame.head_to_patient((0, 0, 45))))
    tissue = tissue_in_head_frame(bare)
    assert (low <= tissue.min(axis=0)).all() and (tissue.max(axis=0) <= high).all()
    assert (high - low < (250, 270, 330)).all() and low[2] > -165


def test_a_dry_skull_is_not_cropped():
    phantom = small_head()
    dry = Volume(np.where(phantom.volume.hu > 300, phantom.volume.hu, np.int16(-1000)), phantom.volume.stack)
    low, high = box_of(straighten(dry, phantom.frame, phantom.frame.origin))
    bone = tissue_in_head_frame(replace(phantom, volume=dry))
    assert (low <= bone.min(axis=0)).all() and (bone.max(axis=0) <= high).all()


@settings(max_examples=15)
@given(angles, st.sampled_from([0.6, 1.0, 2.0, 5.0]), st.floats(1, 9))
def test_every_slab_holds_the_mean_at_its_stated_position(pose, slice_mm, slab_mm):
    """The mean of a ramp is its value at the middle, so this finds any shift, flip or wrong weight."""
    slope = np.array([7.0, -11.0, 13.0])
    head = straighten(block(lambda p: 600 + p @ slope, slice_mm), HeadFrame(angles_to_axes(*pose), ORIGIN), ORIGIN)
    for reformat in (head.at_source_resolution(), *(slabs(head, plane, slab_mm) for plane in HANGING)):
        points = points_of(reformat)
        inner = np.linalg.norm(points, axis=-1) < 10
        # A mean over part of a plane is centred only to within a fraction of the plane's step.
        allowed = 1.5 + 0.13 * np.linalg.norm(slope) * head.grid.spacing.max()
        assert np.abs(reformat.hu - 600 - points @ slope)[inner].max() < allowed


@pytest.mark.parametrize(("plane", "axis"), [("sagittal", 0), ("coronal", 1), ("axial", 2)])
def test_slabs_average_so_that_no_thin_sheet_is_lost(plane, axis):
    for place in (-2.5, -1.5, -0.5, 0.5, 1.5):
        volume = block(lambda p, place=place: 1000.0 * (p[..., axis] == place))
        hu = slabs(straighten(volume, LEVEL, ORIGIN), plane, 5.0).hu
        profile = hu[:, hu.shape[1] // 2, hu.shape[2] // 2]
        assert profile.sum() == pytest.approx(200, abs=1) and profile.max() <= 200


def test_the_thin_part_of_an_uneven_scan_is_averaged_too():
    depths = np.array([*range(-10, 10), *range(10, 60, 5)])
    stack = replace(axial_stack(1.0, 5.0, 48, 30), origins=np.outer(depths, (0, 0, 1.0)) - (23, 23, 0))
    hu = np.zeros((30, 48, 48), np.int16)
    hu[depths == 2] = 1000
    assert slabs(straighten(Volume(hu, stack), LEVEL, ORIGIN), "axial", 5.0).hu[:, 24, 24].sum() == 200


@pytest.mark.parametrize("interpolator", ["linear", "cubic"])
def test_brain_at_the_edge_of_the_scan_is_not_darkened(interpolator):
    volume = block(lambda p: np.where(np.hypot(p[..., 0], p[..., 1]) < 20, 35, UNSCANNED))
    head = straighten(volume, TILTED, ORIGIN, interpolator)
    for reformat in (head.at_source_resolution(), *(slabs(head, plane, 5.0) for plane in HANGING)):
        assert set(np.unique(reformat.hu)) == {UNSCANNED, 35}
        assert (reformat.hu[[0, -1]] == 35).any(axis=(1, 2)).all()


@pytest.mark.parametrize("interpolator", ["linear", "cubic"])
@pytest.mark.parametrize("uneven", [False, True])
def test_blocks_leave_no_seams(monkeypatch, interpolator, uneven):
    monkeypatch.setattr(straightening, "BLOCK_EDGE", 24)
    monkeypatch.setattr(straightening, "CHUNK_VOXELS", 9000)
    volume = block(lambda p: np.random.default_rng(0).normal(0, 300, p.shape[:-1]))
    if uneven:
        depths = np.cumsum(np.repeat([0.5, 1.5], 20)) - 20
        volume = Volume(volume.hu, replace(volume.stack, origins=np.outer(depths, (0, 0.3, 1)) - (23, 23, 0)))
    grid = Grid.around(ORIGIN, TILTED.axes, 1.0, 60)
    whole = to_stored(volume.sample(grid, interpolator))
    assert np.abs(resample(volume, grid, interpolator).astype(int) - whole).max() <= 1


def test_series_that_share_a_frame_scroll_together():
    thin, thick = (straighten(block(lambda p: 40, *sizes), TILTED, ORIGIN) for sizes in ((1, 40), (4, 24)))
    for plane in HANGING:
        many, few = (
            {round(depth, 4) for depth in Stack.of_grid(slabs(head, plane, 5.0).grid).depths} for head in (thin, thick)
        )
        assert len(few) > 5 and len(few - many) <= 1
    assert thick.at_source_resolution().grid.patient_to_index(ORIGIN).round(6) % 1 == pytest.approx(0)


def test_a_direct_coronal_scan_keeps_its_detail_and_states_its_thickness():
    grid = Grid.around(np.zeros(3), HANGING["coronal"], (0.5, 0.5, 4.0), (60, 60, 10))
    head = straighten(Volume.of_grid(np.full((10, 60, 60), 40, np.int16), grid), LEVEL, ORIGIN)
    assert head.at_source_resolution().grid.spacing.tolist() == [0.5, 0.5, 1.0]
    assert [slabs(head, plane, 3.0).thickness_mm for plane in HANGING] == [3, 4, 3]


def test_a_huge_grid_gets_larger_pixels_and_keeps_the_head(monkeypatch):
    monkeypatch.setattr(straightening, "MOST_VOXELS", 20_000)
    head = straighten(block(lambda p: 40), LEVEL, ORIGIN)
    assert head.hu.size < 30_000 and (np.ptp(box_of(head), axis=0) >= (48, 48, 40)).all()


@pytest.mark.parametrize(("slice_mm", "low"), [(2.5, False), (3.0, True), (8.0, True)])
def test_thick_sources_are_called_low_resolution_and_never_thinner(tmp_path, slice_mm, low):
    out = written(case_of(block(lambda p: 40, slice_mm), TILTED, tmp_path / "in"), tmp_path)
    assert [first(out / series).SeriesDescription.startswith("LOW-RES") for series in CT_SERIES] == [low] * 4
    assert [first(out / series).SliceThickness for series in CT_SERIES[:2]] == [slice_mm, max(5, slice_mm)]


@pytest.mark.parametrize(("baseline", "degrees"), [("oml", 0), ("ioml", 7), ("acpc", 12), (-4.5, -4.5)])
def test_a_positive_baseline_passes_below_the_eyes(tmp_path, baseline, degrees):
    """Orbitale lies below the globe, and the line from the sella to the occipital protuberance rises to the back."""
    phantom = small_head()
    out = written(case_of(phantom.volume, phantom.frame, tmp_path / "in", baseline=baseline, planes=()), tmp_path)
    _, back, up = axes_of(first(out / "axial")) @ (phantom.landmarks["left_eye"] - phantom.frame.origin)
    assert np.degrees(np.arctan2(up, -back)) == pytest.approx(degrees, abs=1e-3)
    assert not (out / "slabs").exists()


@pytest.mark.parametrize(
    ("estimated", "turn", "description"),
    [
        (False, 0, "PARTIAL(pitch as scanned) Cor 3mm - Head"),
        (True, 12, "PARTIAL(pitch est) ACPC approx Cor 3mm - Head"),
    ],
)
def test_a_partial_result_names_a_baseline_only_if_its_pitch_is_known(case, tmp_path, estimated, turn, description):
    alignment = Alignment("partial", frame=TILTED, pitch_estimated=estimated)
    written(case, tmp_path, alignment=alignment, settings=JobSettings(reformat=ReformatSettings(baseline="acpc")))
    assert degrees_between(axes_of(first(tmp_path / "axial")), TILTED.axes) == pytest.approx(turn, abs=1e-3)
    assert first(tmp_path / "slabs/coronal").SeriesDescription == description
    assert ("(estimated)" in first(tmp_path / "axial").DerivationDescription) == estimated


def test_every_warning_comes_first_and_fits(tmp_path):
    case = case_of(block(lambda p: 40, 5.0), TILTED, tmp_path / "in", {"SeriesDescription": "x" * 64}, baseline="acpc")
    case = replace(case, coverage=Coverage(cut_off=["top"], missing_slices=2), job=replace(case.job, revision=12))
    partial = written(case, tmp_path / "partial", alignment=Alignment("partial", frame=TILTED, pitch_estimated=True))
    manual = written(case, tmp_path / "manual", job=replace(case.job, correction=Correction({}, "Zoë")))
    for series, plane in zip(CT_SERIES, ("Ax", "Ax", "Cor", "Sag"), strict=True):
        for job, words in ((partial, "PARTIAL(pitch est) LOW-RES REV12"), (manual, "LOW-RES REV12 MANUAL")):
            image = first(job / series)
            assert image.SeriesDescription.startswith(f"INCOMPLETE {words} ACPC approx {plane}")
            assert "cut off at the top; slices missing: 2" in image.ImageComments
    assert not validator_says(partial)


def test_a_bone_series_opens_in_the_bone_window_and_is_told_apart(tmp_path):
    header = {"SeriesDescription": "ä" * 30, "ConvolutionKernel": ["Hr64h", "2"], "WindowWidth": [3000, 80]}
    image = first(written(case_of(block(lambda p: 40), LEVEL, tmp_path / "in", header), tmp_path) / "slabs/axial")
    assert (image.SeriesDescription, image.WindowWidth) == ("OML Ax 5mm - Hr64h 2", [2800, 80])


@pytest.mark.parametrize(
    ("character_set", "stored", "name"),
    [
        ("ISO_IR 100", "Schädel KM".encode("latin-1"), "Schädel KM"),
        ("ISO_IR 192", "头部 增强".encode(), "头部 增强"),
        (["", "ISO 2022 IR 87"], "頭部造影".encode("iso2022_jp"), "頭部造影"),
        ("ISO_IR 192", "Schädel KM".encode("latin-1"), "H31s"),
        ("ISO_IR 100", "Kopf “KM”".encode("cp1252"), "H31s"),
    ],
)
def test_a_description_in_any_language_is_kept_unless_it_is_mislabelled(character_set, stored, name, tmp_path):
    header = {"SpecificCharacterSet": character_set, "SeriesDescription": stored, "ConvolutionKernel": "H31s"}
    job = written(case_of(block(lambda p: 40), LEVEL, tmp_path / "in", header, planes=()), tmp_path / "out")
    assert first(job / "axial").SeriesDescription == f"OML Ax source res 1mm - {name}"
    assert not validator_says(job)


@pytest.mark.parametrize(
    ("series_uid", "patients", "values"), [("2.25.1", "AB", (40, 40)), ("", "AB", (40, 40)), ("", ("", ""), (40, 41))]
)
def test_two_patients_never_share_a_generated_uid(series_uid, patients, values, tmp_path):
    header = {"StudyInstanceUID": "", "FrameOfReferenceUID": "", "SeriesInstanceUID": series_uid, "PatientName": ""}
    images = []
    for name, patient, hu in zip("ab", patients, values, strict=True):
        case = case_of(block(lambda p, hu=hu: hu), LEVEL, tmp_path / name / "in", header | {"PatientID": patient})
        images.append(first(written(case, tmp_path / name) / "axial"))
    assert images[0].StudyInstanceUID != images[1].StudyInstanceUID
    assert images[0].FrameOfReferenceUID != images[1].FrameOfReferenceUID


def test_no_measured_value_is_taken_for_padding(case, tmp_path):
    extremes = block(lambda p: np.where(p[..., 0] < 0, -20000, 30000))
    hu, _ = voxels_and_points(written(case, tmp_path / "a", volume=extremes) / "axial")
    assert (np.nanmin(hu), np.nanmax(hu)) == (-3023, 30000)


def test_a_uid_never_has_two_contents(case, tmp_path):
    touched = case.volume.hu.copy()
    touched[20, 24, 24] += 500
    variants = [
        {},
        {"volume": Volume(touched, case.volume.stack)},
        {"alignment": Alignment("aligned", frame=replace(TILTED, origin=ORIGIN + 0.01))},
        {"alignment": Alignment("aligned", frame=replace(TILTED, axes=angles_to_axes(20, -8, 11.001)))},
        {"settings": JobSettings(reformat=ReformatSettings(interpolator="cubic"))},
        {"job": replace(case.job, revision=2)},
        {"coverage": Coverage(missing_slices=1)},
    ]
    uids = []
    for number, changes in enumerate([*variants, {}]):
        images = [pydicom.dcmread(path) for path in written(case, tmp_path / str(number), **changes).rglob("*.dcm")]
        uids.append({uid for image in images for uid in (image.SOPInstanceUID, image.SeriesInstanceUID)})
    assert uids.pop() == uids[0]
    assert len(set().union(*uids)) == sum(map(len, uids))


def test_captures_of_any_size_are_valid_and_their_uids_follow_their_pixels(case, tmp_path):
    for name, shade in (("a", 10), ("b", 10), ("c", 11)):
        pictures = {"odd": Image.new("L", (5, 3), shade), "wide": Image.new("RGBA", (8, 2), "red")}
        write_captures(case, pictures, "views", tmp_path / name)
    a, b, c = (first(tmp_path / name) for name in "abc")
    assert a.SOPInstanceUID == b.SOPInstanceUID != c.SOPInstanceUID
    assert a.pixel_array.shape == (3, 5, 3) and (a.pixel_array == 10).all()
    assert not validator_says(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_illegal_identifiers_carry_over_unchanged(tmp_path):
    illegal = {"StudyInstanceUID": "study.007", "FrameOfReferenceUID": "1.02.x", "AccessionNumber": "A" * 20}
    junk = {0x00101002: pydicom.DataElement("OtherPatientIDsSequence", "OB", b"no sequence")}
    image = first(
        written(case_of(block(lambda p: 40, 5.0), LEVEL, tmp_path / "in", illegal | junk), tmp_path) / "axial"
    )
    assert {keyword: image[keyword].value for keyword in illegal} == illegal


@given(st.floats(-1e9, 1e9))
def test_any_decimal_string_fits_16_characters(value):
    text = decimals(value)
    assert len(text) <= 16 and float(text) == pytest.approx(value, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("wrong", [{"baseline": "reid"}, {"baseline": 45}, {"baseline": True}, {"axial_mm": 0}])
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(ValidationError, match=next(iter(wrong))):
        ReformatSettings(**wrong)
