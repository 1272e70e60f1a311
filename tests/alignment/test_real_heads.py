"""Accuracy on real heads, through `omline evaluate`."""

import json

import numpy as np
import pytest

from appliance.alignment import brow
from appliance.cli.main import main
from appliance.geometry.frame import angles_to_axes, degrees_between
from appliance.landmarks.labels import save_labelled
from appliance.landmarks.points import EYES, NAMES
from convert.evaluation.hardships import lens_sparing
from convert.evaluation.rescan import keep_heights, relabel, rescan
from convert.frame_metrics import FrameReport, align_volume, score


def test_every_test_head_is_aligned_close_to_its_labels(data, tmp_path, capsys):
    """A guard against getting worse than docs/accuracy.md says."""
    assert main(["evaluate", str(data), "--engine", "cpu", "--no-boxes", "--out", str(tmp_path)]) == 0
    frames = json.loads((tmp_path / "evaluation.json").read_text())["frames"]
    assert frames["outcomes"] == {"aligned": 13}
    assert frames["frame_deg"]["median"] < 0.75
    assert frames["frame_deg"]["worst"] < 1.5
    assert "13 aligned" in capsys.readouterr().out


def test_a_short_stress_set_has_no_wrong_result(data, tmp_path, capsys):
    options = ["--engine", "cpu", "--split", "validation", "--no-boxes", "--stress", "24", "--out", str(tmp_path)]
    assert main(["evaluate", str(data), *options]) == 0
    assert "24 cases; 0 aligned and wrong" in capsys.readouterr().out
    cases = json.loads((tmp_path / "evaluation.json").read_text())["stress"]["cases"]
    assert {case["status"] for case in cases} == {"aligned", "partial", "refused"}


def test_a_thin_head_gives_one_frame_in_another_pose(engine, real_subject):
    subject, turn = real_subject("vhm-head"), angles_to_axes(30, -25, 33)
    first, second = (align_volume(scan.volume, engine) for scan in (subject, rescan(subject, turn, 1.0)))
    assert degrees_between(first.frame.axes @ turn, second.frame.axes) < 0.1


def test_a_thin_head_gives_one_frame_in_thick_slices(engine, real_subject):
    subject, turn = real_subject("vhm-head"), angles_to_axes(-20, 15, -28)
    first, second = (align_volume(scan.volume, engine) for scan in (subject, rescan(subject, turn, 5.0)))
    assert degrees_between(first.frame.axes @ turn, second.frame.axes) < 0.25


@pytest.fixture
def eyes_spared(real_subject):
    subject = real_subject("invesalius-cranium")
    bowed = rescan(subject, subject.frame.axes.T @ angles_to_axes(18, 3, -4), 3.0)
    return keep_heights(bowed, low=bowed.points[:2, 2].max() + 9).volume


def test_pitch_is_estimated_from_the_brow_when_the_eyes_are_spared(align, eyes_spared):
    status, result, _ = align(eyes_spared)
    assert (status, result.status, result.pitch_estimated) == (3, "partial", True)
    assert result.angles_deg.pitch == pytest.approx(18, abs=3)


def test_a_site_can_keep_the_scanners_pitch(align, eyes_spared, tmp_path):
    (tmp_path / "omline.toml").write_text("estimate_pitch = false")
    _, result, _ = align(eyes_spared, "--config", str(tmp_path / "omline.toml"))
    assert (result.status, result.pitch_estimated, result.angles_deg.pitch) == ("partial", False, None)


def test_pitch_is_not_estimated_if_brow_and_orbits_disagree(engine, eyes_spared, monkeypatch):
    monkeypatch.setattr(brow, "_pitch_from_orbits", lambda *_: 26.0)
    found = align_volume(eyes_spared, engine, estimate_pitch=True)
    assert (found.status, found.angles.pitch) == ("partial", None)


@pytest.mark.parametrize(("name", "seed"), [("ich-094", 11), ("ich-094", 3), ("ich-081", 1)])
def test_the_top_of_an_orbit_is_not_taken_for_an_eye(engine, real_subject, name, seed):
    found = align_volume(lens_sparing(real_subject(name), np.random.default_rng(seed)).volume, engine)
    assert found.status != "aligned"
    assert found.landmarks.keys().isdisjoint(EYES)


@pytest.mark.parametrize("name", ["ich-057", "ich-123"])
def test_a_neck_scan_that_ends_at_the_ears_is_not_turned_over(engine, real_subject, name):
    """The tongue can pass for the cranial cavity, and would put the vault below the ears."""
    subject = real_subject(name)
    neck = keep_heights(subject, high=subject.points[:, 2].min() + 3)
    reason = align_volume(neck.volume, engine).reason
    assert reason is None or reason.code != "upside_down"
    assert align_volume(relabel(neck, angles_to_axes(roll=180)).volume, engine).status == "refused"


def test_a_real_displaced_globe_is_noticed(engine, real_subject):
    subject = real_subject("invesalius-cranium")
    found = align_volume(subject.volume, engine)
    assert found.status == "aligned"
    assert "globe" in found.notes[0]
    assert "symmetry: displaced" in str(FrameReport.of([score("displaced", found, subject.points)]))


def test_evaluate_scores_a_sites_own_labels(subject, tmp_path, capsys):
    """Labels that are 2 degrees off show as an error of 2 degrees."""
    points = subject.frame.head_to_patient(subject.frame.patient_to_head(subject.points) @ angles_to_axes(pitch=2))
    save_labelled(tmp_path, "one", subject.volume, dict(zip(NAMES, points.tolist(), strict=True)), "patient")
    assert main(["evaluate", str(tmp_path), "--engine", "cpu"]) == 2
    assert "--split" in capsys.readouterr().err
    assert main(["evaluate", str(tmp_path), "--engine", "cpu", "--split", "all", "--out", str(tmp_path / "out")]) == 0
    evaluation = json.loads((tmp_path / "out" / "evaluation.json").read_text())
    assert evaluation["frames"]["frame_deg"]["worst"] == pytest.approx(2, abs=1)
    assert np.isfinite(evaluation["frames"]["landmark_mm"]["left_eye"]["worst"])
    assert any((tmp_path / "out").glob("*.png"))
