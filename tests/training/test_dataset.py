import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from appliance.demo.phantom import axial_stack, scan_head
from appliance.errors import UsageError
from appliance.geometry.arrays import AIR_HU, UNSCANNED
from appliance.geometry.grid import Grid
from appliance.landmarks.labels import save_labelled
from appliance.landmarks.points import NAMES
from convert.dataset import LabelledHead, check_labels, load_heads
from convert.splits import hold_out, join_patients
from tests.support.heads import write_head


def hu_around(volume, point):
    return np.nan_to_num(volume.sample(Grid.around(point, np.eye(3), 2.0, 15)), nan=-1000)


def write_slicer(path, points, system):
    signs = (1, 1, 1) if system == "LPS" else (-1, -1, 1)
    placed = [{"label": name, "position": (point * signs).tolist()} for name, point in points.items()]
    path.write_text(json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": placed}]}))


def test_a_saved_head_reads_back_exactly(folder, phantom):
    head = load_heads(folder)[0]
    assert (head.name, head.patient, head.split, head.slice_mm) == ("ann", "key-ann", "train", 3.0)
    assert np.allclose(head.point_array, [phantom.landmarks[name] for name in NAMES])
    volume = head.read_volume()
    assert np.array_equal(volume.hu, np.where(phantom.volume.hu == UNSCANNED, AIR_HU, phantom.volume.hu))
    assert np.allclose(volume.stack.origins, phantom.volume.stack.origins, atol=1e-3)
    assert sorted(path.name for path in folder.iterdir()) == ["ann.json", "ann.nii.gz", "bob.json", "bob.nii.gz"]


def test_a_tilted_uneven_scan_keeps_its_anatomy_in_place(tmp_path):
    even = axial_stack(2.0, 3.0, 120, 50)
    origins = np.delete(even.origins + np.outer(even.depths, (0, 0.3, 0)), [30, 32, 34], axis=0)
    tilted = scan_head(replace(even, origins=origins))
    save_labelled(tmp_path, "tilted", tilted.volume, tilted.landmarks, "key")
    saved, eye = load_heads(tmp_path)[0].read_volume(), tilted.landmarks["left_eye"]
    assert np.corrcoef(hu_around(saved, eye).ravel(), hu_around(tilted.volume, eye).ravel())[0, 1] > 0.98


@pytest.mark.parametrize("orientation", ["RAS", "LAI", "PIR"])
def test_side_comes_from_coordinates_however_the_voxels_are_stored(folder, phantom, orientation):
    path = folder / "ann.nii.gz"
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path), orientation), path)
    volume = load_heads(folder)[0].read_volume()
    assert np.allclose(hu_around(volume, phantom.marker), hu_around(phantom.volume, phantom.marker), atol=1)


@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_dicom_with_slicer_markups(tmp_path, phantom, system):
    write_head(tmp_path / "case")
    write_slicer(tmp_path / "case.mrk.json", phantom.landmarks, system)
    (head,) = load_heads(tmp_path)
    assert np.allclose(head.point_array, [phantom.landmarks[name] for name in NAMES])
    assert np.allclose(hu_around(head.read_volume(), phantom.marker), hu_around(phantom.volume, phantom.marker), atol=1)


def test_dicom_scans_with_one_patient_id_are_one_patient(tmp_path, phantom):
    for name, seed in (("first", 0), ("again", 0), ("other", 1)):
        write_head(tmp_path / name, seed=seed, slices=4)
        write_slicer(tmp_path / f"{name}.mrk.json", phantom.landmarks, "LPS")
    again, first, other = load_heads(tmp_path)
    assert again.patient == first.patient != other.patient


def test_an_index_as_notepad_saves_it_and_a_converters_sidecar(folder):
    index = {name: json.loads((folder / f"{name}.json").read_text()) | {"age": 3} for name in ("ann", "bob")}
    index["bob"]["landmarks"]["left_eye"] = None
    (folder / "ann.json").unlink()
    (folder / "bob.json").write_text('{"Modality": "CT"}')
    (folder / "heads.json").write_text(json.dumps(index, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert [len(head.points) for head in load_heads(folder)] == [4, 3]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"landmarks": {"left_eye": [1, 2, 3]}}, "must name exactly"),
        ({"landmarks": dict.fromkeys(NAMES, (1, 2))}, "left_eye"),
        ({"landmarks": dict.fromkeys(NAMES, (1, 2, float("nan")))}, "finite"),
        ({"landmarks": None}, "needs its landmarks"),
        ({"split": "tset"}, "split"),
        ({"schema": 2}, "schema"),
    ],
)
def test_a_bad_label_names_its_fault(folder, relabel, changes, cause):
    relabel("ann", **changes)
    with pytest.raises(UsageError, match=cause):
        load_heads(folder)


@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_missing_or_cut_scan_is_named(folder, kept):
    path = folder / "ann.nii.gz"
    data = path.read_bytes()
    path.unlink() if kept is None else path.write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(UsageError, match=r"ann\.nii\.gz"):
        load_heads(folder)[0].read_volume()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda points: points[[1, 0, 3, 2]], "swapped"),
        (lambda points: points[[1, 0, 2, 3]], "disagree"),
        (lambda points: points * (-1, -1, 1), "LPS"),
        (lambda points: np.add(points, (0, 0, 500)), "outside the scan"),
    ],
)
def test_labels_that_would_teach_wrong_sides_are_refused(folder, phantom, spoil, cause):
    head = load_heads(folder)[0]
    check_labels(head, phantom.volume)
    with pytest.raises(UsageError, match=cause):
        check_labels(replace(head, points=dict(zip(NAMES, spoil(head.point_array), strict=True))), phantom.volume)


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["train"] * 6 + ["validation", "test"])), max_size=30))
def test_no_patient_crosses_a_split(scans):
    points = dict.fromkeys(NAMES, np.zeros(3))
    heads = [LabelledHead(str(n), str(patient), split, points, 1, None) for n, (patient, split) in enumerate(scans)]
    training, validation = ({head.patient for head in part} for part in hold_out(heads))
    tested = {head.patient for head in heads if head.split == "test"}
    assert sorted([*training, *validation, *tested]) == sorted({head.patient for head in heads})
    assert validation or len(training) < 2


def test_the_real_heads_split_by_patient(data):
    heads = join_patients(load_heads(data), [("ich-066", "ich-067")])
    training, validation = hold_out(heads)
    assert len({head.patient for head in heads}) == len(heads) - 1
    assert {head.name for head in training + validation} == {head.name for head in heads if head.split == "train"}
    assert 5 <= len(validation) <= 15
