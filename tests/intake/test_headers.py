import os
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from pydicom import uid

from appliance.errors import Refusal
from appliance.intake import limits, storage
from appliance.intake.completeness import Completeness, completeness
from appliance.intake.discover import find_series
from appliance.intake.grouping import group
from appliance.intake.headers import read_file
from appliance.intake.pixels import read_volume
from appliance.intake.rules import SiteRules, skip_reason
from tests.intake.exports import edit, encode, enhanced, new_instances, only_series, rod_datasets, save, zipped
from tests.intake.forms import FORMS, set_bytes

# pytest undoes the filter with which omline silences pydicom.
pytestmark = pytest.mark.filterwarnings("ignore:::pydicom.*")

SYNTAXES = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]


def codes(path):
    return [skip.reason.code for skip in read_file(path).skips]


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("multiframe", [False, True])
def test_a_file_is_whole_only_at_its_end_and_never_joins_another_series(syntax, multiframe, tmp_path):
    datasets = rod_datasets(slices=2, matrix=8)
    path = save(encode(enhanced(datasets) if multiframe else datasets, syntax), tmp_path)[0]
    data, whole = path.read_bytes(), read_file(path)
    assert whole.whole
    for length in range(0, len(data) - 4, 7):
        path.write_bytes(data[:length])
        contents = read_file(path)
        assert not contents.whole, length
        assert {image.series_key for image in contents.images} <= {whole.images[0].series_key}, length


@pytest.mark.parametrize("written", [0, 130, 400, 1000])
def test_space_that_a_copy_has_only_reserved_is_not_whole(written, tmp_path):
    path = save(rod_datasets(slices=2), tmp_path)[0]
    path.write_bytes(path.read_bytes()[:written].ljust(10**6, b"\0"))
    assert not read_file(path).whole


@pytest.fixture(scope="module")
def victims(tmp_path_factory):
    folder, datasets = tmp_path_factory.mktemp("victims"), rod_datasets(slices=3, matrix=8)
    paths = save(datasets + encode(enhanced(datasets), uid.JPEGLSLossless), folder)
    return folder / "mutant", [image for path in paths[1:3] for image in read_file(path).images], paths[::3]


@settings(max_examples=300)
@given(st.booleans(), st.lists(st.tuples(st.integers(128, 2200), st.integers(0, 255)), min_size=1, max_size=6))
def test_any_damage_ends_in_a_volume_a_skip_or_a_refusal(victims, multiframe, damage):
    mutant, others, originals = victims
    data = bytearray(originals[multiframe].read_bytes())
    for offset, value in damage:
        data[offset % len(data)] = value
    mutant.write_bytes(data)
    contents = read_file(mutant)
    assert contents.images or contents.skips
    for series in group(contents.images + ([] if multiframe else others)):
        assert series.fingerprint and series.header is not None and completeness(series)
        skip_reason(series, SiteRules())
        try:
            assert len(read_volume(series).hu) == len(series)
        except Refusal as refusal:
            assert refusal.code


def test_pipes_dangling_links_and_half_zips_are_skipped(tmp_path):
    os.mkfifo(tmp_path / "a pipe")
    (tmp_path / "b link").symlink_to("nowhere")
    archive = zipped(save(rod_datasets(), tmp_path), tmp_path / "c.zip")
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as outer:
        outer.write(archive)
    archive.write_bytes(archive.read_bytes()[:9000])
    found = find_series([tmp_path])
    assert [skip.reason.code for skip in found.skips] == ["not_dicom", "unreadable", "damaged_file", "unsupported_zip"]
    assert not read_file(archive).whole


@pytest.mark.parametrize("limit", ["MAX_ZIP_MEMBERS", "MAX_ZIP_BYTES", "ZIP_RATIO_FROM_BYTES", "MAX_FILE_BYTES"])
def test_a_zip_past_a_limit_is_skipped(limit, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(10**6))
        archive.writestr("b", bytes(10**6))
    monkeypatch.setattr(limits, limit, 1)
    assert set(codes(tmp_path / "bomb")) == {"too_large"}


def test_files_and_volumes_past_a_limit_are_not_read(tmp_path, monkeypatch):
    paths = save(encode(rod_datasets(), uid.DeflatedExplicitVRLittleEndian), tmp_path)
    series = only_series(tmp_path)
    monkeypatch.setattr(storage, "MAX_DEFLATED_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_VOXELS", 1000)
    os.truncate(paths[1], limits.MAX_FILE_BYTES + 1)
    assert codes(paths[0]) == codes(paths[1]) == ["too_large"]
    with pytest.raises(Refusal, match="more than 1,000 voxels"):
        read_volume(series)


def test_the_header_keeps_its_bytes_whoever_read_it_before(tmp_path):
    FORMS["sparse_and_illegal_headers"](rod_datasets(), tmp_path)
    series = only_series(tmp_path)
    assert series.header.PatientID == "DEMO-0000"
    assert series.header.get_item("PatientID").value == b"DEMO-0000 "
    assert series.header.get_item("PatientName").value == "Иванов^Иван ".encode("cp1251")
    assert "PixelData" not in series.header


def test_the_header_of_an_enhanced_file_is_flat(tmp_path):
    save(enhanced(rod_datasets(slices=3), [2, 0, 1]), tmp_path)
    series = only_series(tmp_path)
    assert (series.header.PixelSpacing, series.header.SliceThickness) == ([1, 1], 2)
    assert [instance.frame for instance in series.instances] == [2, 3, 1]


def test_decimal_commas_are_read(tmp_path):
    datasets = rod_datasets()
    for dataset in datasets:
        set_bytes(dataset, "PixelSpacing", "DS", b"0,5\\0,75")
    save(datasets, tmp_path)
    assert only_series(tmp_path).stack.pixel_mm == (0.75, 0.5)


def test_a_dicomdir_proves_an_export_whole_or_short(tmp_path):
    FORMS["dicomdir"](rod_datasets(), tmp_path)
    found = find_series([tmp_path / "DICOMDIR"])
    (series,) = found.series
    assert found.listed == {series.uid: 24}
    assert completeness(series, 24) == Completeness(None, True)
    assert completeness(series) == Completeness(None, False)
    assert "20 of the 24" in completeness(group(series.slices[:20])[0], 24).lacking
    directory = tmp_path / "DICOMDIR"
    directory.write_bytes(directory.read_bytes()[:3000])
    assert not read_file(directory).whole


def test_what_the_headers_say_about_completeness(tmp_path):
    def judge(datasets, name):
        save(datasets, tmp_path / name)
        return completeness(only_series(tmp_path / name))

    counted = edit(rod_datasets(), ImagesInAcquisition=24)
    assert judge(counted + counted[:2], "counted") == judge(enhanced(rod_datasets()), "one file")
    assert judge(counted, "counted").proven
    two_blocks = edit(rod_datasets(), ImagesInAcquisition=lambda k: 10 if k < 10 else 14)
    assert not judge(two_blocks[:14], "two blocks").proven
    assert "23 of the 24" in judge(counted[:-1] + counted[:1], "short").lacking
    assert "between images 5 and 7" in judge(rod_datasets()[:5] + rod_datasets()[6:], "gap").lacking
    assert "numbers" in judge(edit(rod_datasets(), InstanceNumber=lambda k: k + 50 * (k > 9)), "numbers").lacking


@pytest.mark.parametrize(
    ("values", "rules", "code"),
    [
        ({}, {}, None),
        ({"ManufacturerModelName": "omline"}, {}, "own_output"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, {}, "scout"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, {}, "screen_capture"),
        ({"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"]}, {}, "scanner_reformat"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"]}, {}, "scanner_reformat"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MPR"]}, {"skip_reformats": False}, None),
        ({"ImageType": ["DERIVED", "SECONDARY", "PROCESSED"]}, {}, "scanner_reformat"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MIP_THIN"]}, {}, "scanner_reformat"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "CT_SOM5 SPI"]}, {}, None),
        ({"ImageType": ["DERIVED", "SECONDARY"]}, {}, None),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL"]}, {}, None),
        ({"SeriesDescription": "SCHÄDEL nativ"}, {"only_descriptions": ["schädel", "head"]}, None),
        ({}, {"only_descriptions": ["brain"]}, "site_rule"),
        ({}, {"skip_descriptions": ["HEAD"]}, "site_rule"),
        ({}, {"only_kernels": ["H31"]}, "site_rule"),
        ({}, {"skip_kernels": ["standard"]}, "site_rule"),
        ({}, {"min_thickness_mm": 2, "max_thickness_mm": 2}, None),
        ({}, {"min_thickness_mm": 2.5}, "site_rule"),
        ({}, {"max_thickness_mm": 1.5}, "site_rule"),
    ],
)
def test_what_the_service_skips(values, rules, code, tmp_path):
    save(edit(rod_datasets(slices=3), **values), tmp_path)
    reason = skip_reason(find_series([tmp_path]).series[0], SiteRules(**rules))
    assert (reason and reason.code) == code


@pytest.mark.parametrize(
    ("orientation", "reformat"),
    [
        pytest.param([1, 0, 0, 0, 0.866025, -0.5], False, id="tilted gantry"),
        pytest.param([0, -1, 0, 0.866025, 0, 0.5], False, id="on the side"),
        pytest.param([1, 0, 0, 0, 0, -1], True, id="coronal"),
        pytest.param([0, 1, 0, 0, 0, -1], True, id="sagittal"),
        pytest.param([0.99985, 0.017452, 0, -0.017452, 0.99985, 0], True, id="straightened by one degree"),
    ],
)
@pytest.mark.parametrize("kind", ["ORIGINAL", "DERIVED"])
def test_a_derived_series_is_a_reformat_if_no_gantry_scans_in_its_plane(kind, orientation, reformat, tmp_path):
    values = {"ImageType": [kind, "PRIMARY", "AXIAL"], "ImageOrientationPatient": orientation}
    save(edit(rod_datasets(slices=3), **values), tmp_path)
    reason = skip_reason(only_series(tmp_path), SiteRules())
    assert (reason and reason.code) == ("scanner_reformat" if reformat and kind == "DERIVED" else None)


def test_the_service_skips_perfusion_of_which_align_takes_one_pass(tmp_path):
    slab = rod_datasets(slices=8)
    save([each for t in range(5) for each in new_instances(slab, t + 1, AcquisitionNumber=t)], tmp_path)
    series = only_series(tmp_path)
    assert (skip_reason(series, SiteRules()).code, len(series.stack)) == ("perfusion", 8)


def test_rules_that_skip_everything_are_rejected():
    with pytest.raises(ValidationError, match="every series would be skipped"):
        SiteRules(min_thickness_mm=3, max_thickness_mm=1)
