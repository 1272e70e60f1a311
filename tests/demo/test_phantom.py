"""The synthetic head is where its truth says, on any stack."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from appliance.demo.export import slice_datasets, write_series
from appliance.demo.phantom import axial_stack, scan_head
from appliance.geometry.arrays import UNSCANNED
from appliance.geometry.frame import HeadFrame, angles_to_axes, degrees_between
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Volume
from tests.support.heads import POSE, small_head, write_head

AXIAL = axial_stack(1.5, 3.0, 160, 60)
STACKS = {
    "axial": AXIAL,
    "gantry tilt": replace(AXIAL, along_column=angles_to_axes(pitch=-15)[1], origins=np.add(AXIAL.origins, (0, 0, 30))),
    "uneven": replace(AXIAL, origins=np.delete(AXIAL.origins, [20, 22, 50], axis=0)),
    "coronal": Stack.of_grid(Grid.around(np.zeros(3), angles_to_axes(pitch=-90), (1.2, 1.5, 3), (160, 140, 70))),
}


def hu_at(volume, point):
    return volume.sample(Grid.around(np.asarray(point), np.eye(3), 1, 1)).item()


@pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)
def test_the_anatomy_lies_at_the_stated_points(stack):
    head = scan_head(stack, POSE, centre=(5, -4, 3))
    assert head.frame.angles == pytest.approx(POSE)
    assert degrees_between(HeadFrame.from_points(np.array([*head.landmarks.values()])).axes, head.frame.axes) < 1e-6
    for side in ("left", "right"):
        assert -10 < hu_at(head.volume, head.landmarks[f"{side}_eye"]) < 30
        assert hu_at(head.volume, head.landmarks[f"{side}_eac"]) < -600

    around = Grid.around(head.marker, head.frame.axes, 0.5, 25)
    bead = np.argwhere(head.volume.sample(around) > 1500)[:, ::-1]
    assert np.linalg.norm(around.index_to_patient(bead.mean(axis=0)) - head.marker) < 0.7
    left, back, up = head.frame.patient_to_head(head.marker)
    assert left > 0
    assert hu_at(head.volume, head.frame.head_to_patient((-left, back, up))) < 0


def test_a_thick_slice_is_the_mean_of_thin_ones():
    thin, thick = (scan_head(axial_stack(1.5, mm, 160, round(12 / mm)), POSE).volume.hu for mm in (1.5, 6))
    assert np.abs(thin.reshape(2, 4, 160, 160).mean(axis=1) - thick).max() < 30


def test_the_seed_sets_the_noise():
    one, same, other = (scan_head(axial_stack(4, 4, 32, 2), seed=seed).volume.hu for seed in (1, 1, 2))
    assert np.array_equal(one, same)
    assert 0 < np.abs(one - other).max() < 40


def test_the_holder_and_the_body_are_there_only_on_request():
    stack = replace(axial_stack(3, 3, 100, 2), origins=np.array([[-150.0, -150, -400], [-150, -150, 0]]))
    behind_the_head, heart, lung = (0, 112, 0), (0, -30, -400), (65, 30, -400)
    bare, full = scan_head(stack).volume, scan_head(stack, holder=True, body=True).volume
    assert max(hu_at(bare, point) for point in (behind_the_head, heart, lung)) < -950
    assert hu_at(full, behind_the_head) > -200
    assert hu_at(full, heart) > 0
    assert -900 < hu_at(full, lung) < -700


def test_another_library_reads_the_export_as_it_was_scanned(tmp_path):
    write_head(tmp_path)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    volume = small_head().volume
    assert np.array_equal(sitk.GetArrayFromImage(image), volume.hu)
    assert image.TransformIndexToPhysicalPoint((3, 5, 7)) == pytest.approx(volume.stack.index_to_patient((3, 5, 7)))


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
def test_a_validator_finds_no_error_in_a_tilted_and_padded_export(tmp_path):
    hu = small_head().volume.hu[:2].copy()
    hu[:, 0] = UNSCANNED
    path, _ = write_series(slice_datasets(Volume(hu, STACKS["gantry tilt"].select(slice(2)))), tmp_path)
    findings = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert "CTImage" in findings
    assert "Error" not in findings
