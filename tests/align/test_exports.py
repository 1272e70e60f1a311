"""Every ordinary export gives its clean twin's frame; the rest is skipped or refused by name."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from appliance.demo.anatomy import MARKER_HU
from appliance.demo.export import slice_datasets
from appliance.demo.phantom import axial_stack, scan_head
from appliance.geometry.arrays import UNSCANNED
from appliance.geometry.frame import HeadFrame, angles_to_axes, degrees_between
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Volume
from appliance.landmarks.points import NAMES
from tests.intake.exports import edit, other_object, rod_datasets, save, volume_in
from tests.intake.forms import FORMS
from tests.support.heads import POSE, head_datasets, small_head, write_head

TWIN_DEGREES = 0.3
FINE = {"pixel_mm": 1.0, "slice_mm": 1.5, "matrix": 230, "slices": 120}
"""For twins that are sampled differently: on 3 mm slices the sampling itself moves the landmarks."""
_twins = {}


def twin_axes(align, folder, **options):
    key = tuple(options.items())
    if key not in _twins:
        write_head(folder / "twin", **options)
        _twins[key] = np.array(align(folder / "twin", out=folder / "twin out").result.head_axes)
        assert degrees_between(_twins[key], angles_to_axes(*POSE)) < 2
    return _twins[key]


def aligned_axes(run):
    assert (run.status, run.result.status) == (0, "aligned"), run.stdout
    return np.array(run.result.head_axes)


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_voxels(form, align, tmp_path):
    source = tmp_path / "in"
    FORMS[form](head_datasets(), source)
    before = snapshot(source)
    run = align(source)
    assert degrees_between(aligned_axes(run), twin_axes(align, tmp_path)) < 0.01
    assert (run.result.source.slices, run.stderr) == (60, "")
    assert snapshot(source) == before
    left_out = {"localizer_and_reference_image_first": 2, "overlapping_acquisitions": 1}.get(form, 0)
    assert len(run.result.source.excluded) == left_out


def grid_stack(axes, spacing, size):
    return Stack.of_grid(Grid.around(np.zeros(3), np.array(axes, float), spacing, size))


def tilted(degrees):
    stack = grid_stack(angles_to_axes(pitch=degrees), (1, 1, 1.5), (230, 250, 130))
    heights = (np.arange(130) - 64.5) * 1.5 / np.cos(np.radians(degrees))
    return replace(stack, origins=stack.origins.mean(axis=0) + np.outer(heights, (0, 0, 1)))


def uneven():
    stack = axial_stack(**FINE)
    heights = np.cumsum([-90] + [2.5] * 8 + [0.25] * 12 + [1.5] * 45 + [7.5] * 12)
    return replace(stack, origins=np.array([[*stack.origins[0, :2], z] for z in heights]))


GEOMETRIES = {
    "gantry tilt +20": lambda: tilted(20),
    "gantry tilt -20": lambda: tilted(-20),
    "uneven spacing": uneven,
    "oblong pixels": lambda: grid_stack(np.eye(3), (0.8, 1.2, 1.5), (251, 191, 120)),
    "direct coronal": lambda: grid_stack([(1, 0, 0), (0, 0, -1), (0, 1, 0)], (1, 1, 1.5), (200, 200, 150)),
    "direct sagittal": lambda: grid_stack([(0, 1, 0), (0, 0, -1), (-1, 0, 0)], (1, 1, 1.5), (230, 200, 130)),
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_every_geometry(geometry, align, tmp_path):
    save(slice_datasets(scan_head(GEOMETRIES[geometry](), POSE).volume), tmp_path / "in")
    axes = aligned_axes(align(tmp_path / "in"))
    assert degrees_between(axes, twin_axes(align, tmp_path, **FINE)) < TWIN_DEGREES


def test_the_tilt_tag_is_never_believed(align, tmp_path):
    stack = tilted(20).select(slice(None, None, 2))
    datasets = slice_datasets(scan_head(replace(stack, pixel_mm=(1.0, 1.0)), POSE).volume)
    for name, tag in enumerate((20, -20, 0, None)):
        save(edit(datasets, GantryDetectorTilt=tag), tmp_path / "in" / str(name))
        assert np.allclose(volume_in(tmp_path / "in" / str(name)).stack.origins, stack.origins, atol=1e-4)
    assert degrees_between(aligned_axes(align(tmp_path / "in" / "1")), angles_to_axes(*POSE)) < 2


def stored_as(volume, along_row, along_column):
    """The same voxels, in the arrays that the scanner writes for another position of the patient."""
    axes = np.array([along_row, along_column, np.cross(along_row, along_column)], float)
    stack = volume.stack
    centre = stack.corners().mean(axis=0)
    grid = Grid.around(centre, axes, (*stack.pixel_mm, stack.step_mm), volume.hu.shape[::-1])
    return Volume.of_grid(volume.sample(grid, "nearest").astype(np.int16), grid)


@pytest.mark.parametrize(
    ("position", "along_row", "along_column"),
    [("FFS", (-1, 0, 0), (0, 1, 0)), ("HFP", (-1, 0, 0), (0, -1, 0)), ("HFDL", (0, -1, 0), (1, 0, 0))],
)
def test_left_is_left_however_the_patient_lay(position, along_row, along_column, align, tmp_path):
    head = small_head()
    datasets = slice_datasets(stored_as(head.volume, along_row, along_column))
    save(edit(datasets, PatientPosition=position), tmp_path / "in")
    run = align(tmp_path / "in")
    assert degrees_between(aligned_axes(run), twin_axes(align, tmp_path)) < TWIN_DEGREES
    assert np.linalg.norm(run.result.landmarks["left_eye"].lps_mm - head.landmarks["left_eye"]) < 4
    output = volume_in(align.out / run.result.job / "axial")
    assert output.sample(Grid.around(head.marker, np.eye(3), 1, 5)).max() > MARKER_HU / 2


def test_a_wide_padded_field_with_the_head_off_centre(align, tmp_path):
    head = small_head().volume
    hu = np.pad(head.hu, ((0, 0), (120, 186), (246, 60)), constant_values=-1000)
    y, x = np.ogrid[-1:1:466j, -1:1:466j]
    hu[:, np.hypot(x, y) > 1] = UNSCANNED
    stack = replace(head.stack, origins=head.stack.origins - (246 * 1.5, 120 * 1.5, 0), rows=466, columns=466)
    save(slice_datasets(Volume(hu, stack)), tmp_path / "in")
    assert degrees_between(aligned_axes(align(tmp_path / "in")), twin_axes(align, tmp_path)) < TWIN_DEGREES


def test_of_a_long_scan_only_the_head_is_read_and_written(align, tmp_path):
    stack = axial_stack(1.5, 3.0, 160, 60)
    stack = replace(stack, origins=stack.origins[-1] - np.outer(np.arange(300)[::-1], (0, 0, 3.0)))
    datasets = slice_datasets(scan_head(stack, POSE, body=True).volume)
    save(datasets[:20] + datasets[30:], tmp_path / "in")  # a gap in the trunk
    run = align(tmp_path / "in")
    assert degrees_between(aligned_axes(run), twin_axes(align, tmp_path)) < TWIN_DEGREES
    assert np.ptp(volume_in(align.out / run.result.job / "axial").stack.depths) < 400


def test_a_narrow_gap_is_named(align, tmp_path):
    write_head(tmp_path)[40].unlink()
    result = align(tmp_path).result
    assert (result.status, result.coverage.missing_slices) == ("aligned", 1)
    assert any("between images 40 and 42" in note for note in result.notes)


def test_each_bad_series_is_refused_by_name_and_the_rest_go_on(align, tmp_path, monkeypatch):
    monkeypatch.setattr("appliance.batch.runner.WORKERS_FROM", 100)
    for path in write_head(tmp_path / "a", seed=1)[30:33]:
        path.unlink()
    last = write_head(tmp_path / "b", seed=2)[-1]
    last.write_bytes(last.read_bytes()[:5000])
    twice = rod_datasets(seed=3)
    save(twice + edit(twice[:1], PixelData=twice[1].PixelData), tmp_path / "c")
    save(rod_datasets(seed=3), tmp_path / "c too")
    save(edit(rod_datasets(seed=4), PixelSpacing=None), tmp_path / "d")
    save(edit(rod_datasets(seed=5), RescaleIntercept=0), tmp_path / "e")
    write_head(tmp_path / "f")
    run = align(tmp_path)
    outcomes = {result.reason.code if result.reason else result.status: result for result in run.results}
    refusals = {"missing_slices", "damaged_slice", "conflicting_duplicates", "no_geometry", "implausible_values"}
    assert (run.status, set(outcomes)) == (3, {"aligned", *refusals})
    assert not any((align.out / outcomes[code].job / "axial").exists() for code in refusals)
    assert "1 aligned, 5 refused in" in run.stdout


def test_what_is_not_a_ct_stack_is_skipped_on_record(align, tmp_path):
    objects = [
        (uid.XRayRadiationDoseSRStorage, "SR"),
        (uid.SecondaryCaptureImageStorage, "CT"),
        (uid.MRImageStorage, "MR"),
        (uid.RTStructureSetStorage, "RTSTRUCT"),
    ]
    scout = edit(rod_datasets(slices=2), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    others = [other_object(*kind, number) for number, kind in enumerate(objects)]
    save(others + scout + rod_datasets(seed=1)[:1], tmp_path / "Doe^John")
    (tmp_path / "Doe^John" / "autorun.inf").write_text("[autorun]")
    for _ in range(2):
        run = align(tmp_path)
    record = (align.out / "skipped.jsonl").read_text()
    codes = [json.loads(line)["reason"]["code"] for line in record.splitlines()]
    assert codes == ["report", "screen_capture", "not_ct", "not_ct", "scout", "single_image", "not_dicom"]
    assert (run.status, run.results, run.stderr.count("\n")) == (3, [], 1)
    assert "Doe" not in record


@pytest.mark.parametrize("name", ["vhf-head", "pycerr-hn1", "qa-ge-tilt"])
def test_real_heads_are_aligned(name, align, data, labels):
    label = labels[name]["landmarks"]
    truth = HeadFrame.from_points(np.array([label[point] for point in NAMES]))
    assert degrees_between(aligned_axes(align(data / "dicom" / f"{name}.zip")), truth.axes) < 2


def test_real_ankles_are_refused_and_a_real_scout_is_skipped(align, data):
    run = align(data / "dicom" / "ankles.zip", data / "dicom" / "scout.zip")
    assert (run.status, run.result.reason.code) == (3, "no_head")
    assert json.loads((align.out / "skipped.jsonl").read_text())["reason"]["code"] == "scout"
