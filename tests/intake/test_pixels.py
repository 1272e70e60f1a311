import shutil
import subprocess

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from appliance.errors import Refusal
from appliance.geometry.arrays import UNSCANNED
from appliance.intake.pixels import read_volume
from appliance.intake.storage import SourceError
from tests.intake.exports import edit, encode, enhanced, only_series, restore, rod, rod_datasets, save, volume_in
from tests.intake.forms import FORMS, LOSSLESS

Y, X = np.ogrid[-1:1:32j, -1:1:32j]
OUTSIDE = np.hypot(X, Y) > 1


def refusal_of(folder):
    with pytest.raises(Refusal) as refused:
        volume_in(folder)
    return refused.value


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_voxels_in_the_same_places(form, tmp_path):
    FORMS[form](rod_datasets(), tmp_path)
    volume, clean = volume_in(tmp_path), rod()
    assert np.array_equal(volume.hu, clean.hu)
    assert np.allclose(volume.stack.corners(), clean.stack.corners(), atol=0.003)


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("signed", "bits", "intercept"), [(True, 16, 0), (True, 13, 0), (False, 12, -1024)])
@pytest.mark.parametrize("multiframe", [False, True])
def test_every_transfer_syntax_signed_or_not(syntax, signed, bits, intercept, multiframe, tmp_path):
    datasets = restore(rod_datasets(slices=3), signed=signed, bits=bits, intercept=intercept)
    save(encode(enhanced(datasets, [2, 0, 1]) if multiframe else datasets, syntax), tmp_path)
    assert np.array_equal(volume_in(tmp_path).hu, rod(slices=3).hu)


@pytest.mark.parametrize(
    "command", ["dcmcjpeg +e1", "dcmcjpeg +el", "dcmcjpls", "dcmcrle", "dcmconv +td", "dcmconv +tb"]
)
def test_what_another_toolkit_encoded(command, tmp_path):
    if not shutil.which(command.split()[0]):
        pytest.skip("dcmtk is not installed")
    for path in save(restore(rod_datasets(slices=2), signed=True), tmp_path):
        subprocess.run([*command.split(), path, path], check=True)
    assert np.array_equal(volume_in(tmp_path).hu, rod(slices=2).hu)


def test_lossy_12_bit_jpeg(tmp_path):
    save(encode(restore(rod_datasets(), signed=False, bits=12, intercept=-1024), uid.JPEGExtended12Bit), tmp_path)
    assert np.abs(volume_in(tmp_path).hu - rod().hu).max() <= 3


@pytest.mark.parametrize(
    ("signed", "bits", "intercept", "fill", "declared"),
    [
        (True, 16, 0, -2000, ("SS", -2000)),
        (True, 16, -1024, -2000, ("US", 63536)),
        (True, 12, 0, -32768, ("SS", -32768)),
        (True, 13, 0, -2000 % 2**13, ("SS", -2000)),
        (False, 16, -1024, 65535, ("US", 65535)),
        (False, 12, -1024, 0, ("US", 0)),
        (True, 16, 0, -2000, None),
        (True, 16, -1024, -2000, None),
        (True, 16, -1024, -32768, None),
        (True, 16, -1024, -2000, ("SS", -3024)),
        (False, 16, -8192, 0, None),
    ],
)
def test_fill_outside_the_circle_is_unscanned(signed, bits, intercept, fill, declared, tmp_path):
    datasets = restore(
        rod_datasets(), signed=signed, bits=bits, intercept=intercept, change=lambda v: np.where(OUTSIDE, fill, v)
    )
    for dataset in datasets if declared else ():
        dataset.add_new("PixelPaddingValue", *declared)
    save(datasets, tmp_path)
    assert np.array_equal(volume_in(tmp_path).hu, np.where(OUTSIDE, UNSCANNED, rod().hu))


def test_fill_that_lossy_compression_blurred_is_unscanned(tmp_path):
    save(restore(rod_datasets(), signed=True, change=lambda hu: np.where(OUTSIDE, -2020 + hu % 40, hu)), tmp_path)
    assert np.array_equal(volume_in(tmp_path).hu, np.where(OUTSIDE, UNSCANNED, rod().hu))


def test_a_padding_range(tmp_path):
    datasets = restore(rod_datasets(), signed=True, change=lambda v: np.where(OUTSIDE, -2000 - v % 50, v))
    for dataset in datasets:
        dataset.add_new("PixelPaddingValue", "SS", -2000)
        dataset.add_new("PixelPaddingRangeLimit", "SS", -2049)
    save(datasets, tmp_path)
    assert np.array_equal(volume_in(tmp_path).hu == UNSCANNED, np.broadcast_to(OUTSIDE, (24, 32, 32)))


def test_air_in_the_patient_that_is_clipped_to_the_padding_value_stays_air(tmp_path):
    sinus = np.hypot(X, Y) < 0.2
    datasets = restore(rod_datasets(), signed=False, intercept=-1024, change=lambda v: np.where(OUTSIDE | sinus, 0, v))
    for dataset in datasets:
        dataset.add_new("PixelPaddingValue", "US", 0)
    save(datasets, tmp_path)
    hu = volume_in(tmp_path).hu
    assert (hu[:, sinus] == -1024).all()
    assert (hu[:, OUTSIDE] == UNSCANNED).all()


@pytest.mark.parametrize(
    ("fill", "cuts_patient", "masked"), [(-1024, True, True), (-1024, False, False), (0, False, True)]
)
def test_fill_that_looks_like_air_or_water(fill, cuts_patient, masked, tmp_path):
    def change(hu):
        return np.where(OUTSIDE, fill, np.where((X > 0.5) & cuts_patient, 40, hu))

    save(restore(rod_datasets(), signed=True, change=change), tmp_path)
    assert (volume_in(tmp_path).hu[:, OUTSIDE] == (UNSCANNED if masked else fill)).all()


def test_metal_on_an_extended_scale_saturates_and_never_wraps(tmp_path):
    metal = np.hypot(X, Y) < 0.1
    save(restore(rod_datasets(), signed=False, intercept=-8192, change=lambda v: np.where(metal, 65535, v)), tmp_path)
    assert (volume_in(tmp_path).hu[:, metal] == 32767).all()


@pytest.mark.parametrize(
    "wrong",
    [
        {"RescaleIntercept": None},
        {"RescaleIntercept": -2048},
        {"RescaleSlope": 2},
        {"RescaleSlope": "1e9"},
        {"RescaleIntercept": lambda k: "" if k == 5 else -1024},
    ],
)
def test_values_that_cannot_be_hounsfield_units_are_refused(wrong, tmp_path):
    save(edit(rod_datasets(), **wrong), tmp_path)
    assert refusal_of(tmp_path).code == "implausible_values"


def test_signed_values_declared_unsigned_are_refused(tmp_path):
    save(edit(restore(rod_datasets(), signed=True, bits=13), PixelRepresentation=0), tmp_path)
    assert refusal_of(tmp_path).code == "implausible_values"


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, *LOSSLESS], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("index", [0, 3, 5])
def test_a_truncated_slice_is_refused_wherever_it_lies(syntax, index, tmp_path):
    path = save(encode(rod_datasets(slices=6), syntax), tmp_path)[index]
    path.write_bytes(path.read_bytes()[:-200])
    refusal = refusal_of(tmp_path)
    assert (refusal.code, refusal.message.split(":")[0]) == ("damaged_slice", f"Image {index + 1}")


@pytest.mark.parametrize("syntax", [s for s in LOSSLESS if s.is_compressed], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("damage", ["half", "noise", "hole", "other size"])
def test_a_corrupt_frame_in_a_whole_file_is_refused(syntax, damage, tmp_path, capfd):
    datasets = encode(rod_datasets(slices=4), syntax)
    source = encode(rod_datasets(slices=2, matrix=40), syntax)[0] if damage == "other size" else datasets[2]
    frame = get_frame(source.PixelData, 0, number_of_frames=1)
    damaged = {
        "half": frame[: len(frame) // 2],
        "noise": np.random.default_rng(0).bytes(len(frame)) + b"\xff\xd9",
        "hole": frame[:300] + frame[-300:],
    }
    datasets[2].PixelData = encapsulate([damaged.get(damage, frame)])
    save(datasets, tmp_path)
    assert refusal_of(tmp_path).code == "damaged_slice"
    assert capfd.readouterr().err == ""


def test_a_blank_slice_inside_the_patient_is_refused(tmp_path):
    datasets = rod_datasets()
    datasets[9].PixelData = bytes(len(datasets[9].PixelData))
    save(datasets, tmp_path)
    assert refusal_of(tmp_path).code == "damaged_slice"


@pytest.mark.parametrize("multiframe", [False, True])
def test_a_selection_reads_its_own_slices(multiframe, tmp_path):
    datasets = rod_datasets()
    paths = save(encode(enhanced(datasets), uid.RLELossless) if multiframe else datasets, tmp_path)
    selection = only_series(tmp_path).select(slice(2, 20)).select(slice(None, None, 3))
    for path in () if multiframe else set(paths) - set(paths[2:20:3]):
        path.unlink()
    volume = read_volume(selection)
    assert np.array_equal(volume.hu, rod().hu[2:20:3])
    assert np.array_equal(volume.stack.origins, rod().stack.origins[2:20:3])


@pytest.mark.parametrize("change", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes() * 2)])
def test_a_source_that_went_or_changed_is_an_error_without_its_path(change, tmp_path):
    paths = save(rod_datasets(), tmp_path / "Doe")
    series = only_series(tmp_path)
    change(paths[3])
    with pytest.raises(SourceError) as error:
        read_volume(series)
    assert "Doe" not in str(error.value)
