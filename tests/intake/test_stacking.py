import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import Refusal
from appliance.intake.discover import find_series
from appliance.intake.grouping import group
from appliance.intake.headers import read_file
from tests.intake.exports import edit, moved, new_instances, only_series, rod, rod_datasets, save, volume_in


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return read_file(save(rod_datasets(slices=2), tmp_path_factory.mktemp("template"))[0]).images[0]


def scan(template, depths, first=1, tag="a", **values):
    """Records of axial slices. `first` is the first one's number."""
    return [
        template._replace(
            plane=template.plane._replace(origin=(0.0, 0.0, float(z))),
            instance=template.instance._replace(sop_uid=f"{tag}.{k}"),
            encoding=template.encoding._replace(sample=hash((ord(tag), k))),
            number=None if first is None else first + k,
            **values,
        )
        for k, z in enumerate(depths)
    ]


def tags(images):
    (series,) = group(images)
    assert len(series.stack) == len(series)
    return "".join(instance.sop_uid[0] for instance in series.instances)


def code_of(images):
    with pytest.raises(Refusal) as refused:
        tags(images)
    return refused.value.code


def gaps_of(images):
    (series,) = group(images)
    return [(gap.after, gap.missing, gap.could_hide_anatomy) for gap in series.gaps]


@pytest.mark.parametrize("offset", [0, 0.3, 1, 1.7])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "apart", [{"first": 41}, {"acquisition": (2, 0, 0)}, {"first": None, "acquisition": (2, 0, 0)}]
)
def test_of_two_overlapping_scans_the_longer_is_taken_whole(template, offset, direction, apart):
    first = scan(template, np.arange(40) * 2, first=apart.get("first", 1) and 1)
    second = scan(template, (np.arange(10, 30) * 2 + offset)[::direction], tag="b", **apart)
    assert tags(first + second) == "a" * 40


def test_of_equal_scans_the_thinner_then_the_later_is_taken(template):
    thick = scan(template, np.arange(16) * 5, tag="b", thickness_mm=5.0)
    assert tags(scan(template, np.arange(38) * 2) + thick) == "a" * 38
    assert tags(scan(template, range(20)) + scan(template, range(20), first=21, tag="b")) == "b" * 20


def test_blocks_that_share_a_slice_are_joined(template):
    images = scan(template, range(0, 40, 2)) + scan(template, range(38, 70, 2), first=21, tag="b")
    assert tags(images) == "a" * 20 + "b" * 15
    assert gaps_of(images) == []


@pytest.mark.parametrize(("offset", "first"), [(0, 1), (0, None), (1, 1), (7, 1), (0.6, None)])
def test_overlapping_scans_that_cannot_be_told_apart_are_refused(template, offset, first):
    depths = np.arange(30) * 2
    images = scan(template, depths, first) + scan(template, depths + offset, first, tag="b")
    assert code_of(images) == "overlapping_acquisitions"


@given(st.data())
def test_an_even_stack_is_whole_under_any_numbers_and_in_any_order(template, data):
    count = data.draw(st.integers(2, 40))
    numbers = data.draw(st.permutations(range(count)))
    images = [
        image._replace(number=n) for image, n in zip(scan(template, range(0, 2 * count, 2)), numbers, strict=True)
    ]
    (series,) = group(data.draw(st.permutations(images)))
    assert (series.slices, series.gaps, series.fingerprint) == (images, [], group(images)[0].fingerprint)


@given(st.sets(st.integers(1, 58), max_size=12), st.sampled_from([0.5, -0.625, 1, -5]), st.booleans())
def test_missing_slices_are_counted(template, lost, step, numbered):
    lost = lost if numbered else {k for k in lost if not lost & {k - 2, k - 3}}
    images = scan(template, np.arange(60) * step, first=1 if numbered else None, thickness_mm=abs(step))
    (series,) = group(image for k, image in enumerate(images) if k not in lost)
    assert series.missing_slices == len(lost)


@pytest.mark.parametrize("first", [1, None])
@pytest.mark.parametrize(
    "steps",
    [[2.5] * 8 + [0.25] * 8 + [7.5] * 8, [4.0] * 13 + [1.08] + [7.0] * 13, [0.6, 0.7, 0.6, 0.6] * 9, [10.0] * 14],
)
def test_a_protocols_own_spacing_is_no_gap(template, steps, first):
    assert gaps_of(scan(template, np.cumsum([0, *steps]), first, thickness_mm=min(steps))) == []


@pytest.mark.parametrize("lost", [5, 13, 14, 15, 20])
def test_a_slice_lost_from_an_uneven_protocol_is_a_gap(template, lost):
    images = scan(template, np.cumsum([0] + [4.0] * 13 + [1.08] + [7.0] * 13))
    del images[lost]
    assert [gap[:2] for gap in gaps_of(images)] == [(lost - 1, 1)]


def test_numbers_and_positions_both_count(template):
    assert gaps_of(scan(template, range(20)) + scan(template, range(20, 40), first=101, tag="b")) == []
    assert gaps_of(scan(template, [*range(0, 20, 2), *range(26, 50, 2)])) == [(9, 3, True)]


@pytest.mark.parametrize(
    ("step", "lost", "wide"), [(1, 1, False), (1, 3, False), (1, 4, True), (3, 1, False), (5, 1, True)]
)
def test_a_gap_is_wide_above_3_mm(template, step, lost, wide):
    images = scan(template, np.arange(30) * step, thickness_mm=float(step))
    assert gaps_of(images[:10] + images[10 + lost :]) == [(9, lost, wide)]


def test_an_export_that_lost_slices_all_along_is_refused(template):
    thick, thin = scan(template, range(0, 200, 5), thickness_mm=5.0), scan(template, range(100), thickness_mm=1.0)
    for images in (thick[::2], [image for image in thin if image.number % 5]):
        with pytest.raises(Refusal, match="In all, 19 are missing"):
            group(images)[0].check_gaps()
    assert gaps_of([image._replace(number=10 * image.number) for image in thick]) == []


def test_a_gap_outside_the_selection_does_not_count(template):
    images = scan(template, range(0, 120, 2))
    (series,) = group(images[:10] + images[20:])
    with pytest.raises(Refusal, match=r"10 slices are missing between images 10 and 21, leaving 20\.0 mm"):
        series.check_gaps()
    assert series.select(slice(10, None)).gaps == []


def test_limits_on_slices_and_on_their_distance(template):
    assert code_of(scan(template, np.arange(10_001) * 0.2)) == "too_large"
    assert code_of(scan(template, range(0, 200, 20))) == "sparse_slices"
    assert code_of(scan(template, [5] * 10)) == "not_a_stack"


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ({"ImageOrientationPatient": None}, "no_geometry"),
        ({"ImagePositionPatient": None}, "no_geometry"),
        ({"PixelSpacing": None}, "no_geometry"),
        ({"PixelSpacing": [0, 0]}, "no_geometry"),
        ({"PixelSpacing": [-1, 1]}, "no_geometry"),
        ({"PixelSpacing": [500, 500]}, "bad_geometry"),
        ({"ImageOrientationPatient": [1, 0, 0, 0.1, 0.995, 0]}, "bad_geometry"),
        ({"ImageOrientationPatient": [0] * 6}, "bad_geometry"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "not_a_stack"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.5, 0.866]}, "bad_geometry"),
        ({"ImagePositionPatient": lambda k: [9 * (k % 2), 0, 2 * k]}, "bad_geometry"),
        ({"ImagePositionPatient": lambda k: [0, 0, f"{k}e307"]}, "no_geometry"),
        ({"SOPInstanceUID": "1.2.3"}, "conflicting_duplicates"),
        ({"Columns": 30}, "damaged_slice"),
        ({"Rows": 5000}, "too_large"),
        ({"NumberOfFrames": 20_000}, "too_large"),
        ({"BitsAllocated": 8}, "unsupported_pixels"),
        ({"SamplesPerPixel": 3}, "unsupported_pixels"),
        ({"PixelData": None}, "damaged_slice"),
    ],
)
def test_headers_that_could_mirror_or_distort_a_head_are_refused(values, code, tmp_path):
    save(edit(rod_datasets(slices=8), **values), tmp_path)
    with pytest.raises(Refusal) as refused:
        volume_in(tmp_path)
    assert refused.value.code == code


@pytest.mark.parametrize(
    ("odd", "code"),
    [
        ({"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]}, "other_geometry"),
        ({"PixelSpacing": [1.1, 1.1]}, "other_geometry"),
        ({"FrameOfReferenceUID": "2.25.1"}, "other_geometry"),
        ({"ImageOrientationPatient": None}, "no_geometry"),
    ],
)
def test_an_odd_slice_is_left_out_and_leaves_a_named_gap(odd, code, tmp_path):
    datasets = rod_datasets()
    edit(datasets[9:10], **odd)
    save(datasets, tmp_path)
    series = only_series(tmp_path)
    assert ([reason.code for reason in series.excluded], series.missing_slices) == ([code], 1)
    assert np.array_equal(volume_in(tmp_path).hu, np.delete(rod().hu, 9, axis=0))


@pytest.mark.parametrize("differs", ["PatientID", "PatientName", "StudyInstanceUID"])
def test_two_patients_under_the_same_uids_stay_apart(differs, tmp_path):
    one = rod_datasets()
    pixels = rod_datasets(seed=1)
    other = edit(copy.deepcopy(one), PixelData=lambda k: pixels[k].PixelData)
    save(one + edit(other, **{differs: "1.2"}), tmp_path)
    first, second = find_series([tmp_path]).series
    assert (len(first), len(second), first.uid) == (24, 24, second.uid)
    assert first.fingerprint != second.fingerprint


def test_one_uid_with_two_contents_is_refused_even_for_one_pixel(tmp_path):
    datasets = rod_datasets()
    twin = copy.deepcopy(datasets[4])
    twin.PixelData = b"\xff\x01" + twin.PixelData[2:]
    save([*datasets, twin], tmp_path)
    with pytest.raises(Refusal, match="same image but differ"):
        volume_in(tmp_path)


def test_a_series_without_any_uid_is_read(tmp_path):
    save(edit(rod_datasets(), SeriesInstanceUID=None, SOPInstanceUID=None, SOPClassUID=None), tmp_path)
    assert np.array_equal(volume_in(tmp_path).hu, rod().hu)


def test_the_series_of_one_acquisition_have_one_key(tmp_path):
    thin = rod_datasets()
    thick = moved(new_instances(thin[::2], 1, SeriesInstanceUID="2.25.1"), (0, 0, 1))
    later = new_instances(thin, 2, SeriesInstanceUID="2.25.2", AcquisitionTime="120500")
    unknown = new_instances(thin, 3, SeriesInstanceUID="2.25.3", AcquisitionTime=None)
    save(thin + thick + later + unknown, tmp_path)
    keys = [pickle.loads(pickle.dumps(series)).acquisition_key for series in find_series([tmp_path]).series]
    assert keys[0] == keys[1] != keys[2]
    assert keys[3] is None


def test_one_exposure_is_one_acquisition_though_its_series_begin_in_different_seconds(tmp_path):
    thin = edit(rod_datasets(), IrradiationEventUID="2.25.7", AcquisitionTime=lambda k: f"{120000.95 + k / 20:.2f}")
    thick = new_instances(thin[2::4], 1, SeriesInstanceUID="2.25.1")
    repeat = new_instances(thin, 2, SeriesInstanceUID="2.25.2", IrradiationEventUID="2.25.8")
    save(thin + thick + repeat, tmp_path)
    keys = [series.acquisition_key for series in find_series([tmp_path]).series]
    assert keys[0] == keys[1] != keys[2]
