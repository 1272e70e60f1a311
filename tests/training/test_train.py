import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

pytest.importorskip("torch")

import torch

from appliance.landmarks.points import NAMES
from convert.checkpoint import load_network, new_network
from convert.training import detector, loop, samples
from convert.training.loop import Schedule
from engines.model import SHIPPED_MODEL, load_model
from tests.support.models import SHIPPED_WEIGHTS


def test_fine_tuning_is_frozen_first_then_unfrozen_with_half_the_batch():
    steps = list(Schedule(budget=50, batch=8, learning_rate=1e-4, seed=0, fine_tune=True).steps())
    assert [(step.size, step.frozen) for step in steps] == [(8, True)] * 3 + [(4, False)] * 6 + [(2, False)]


def test_fine_tuning_reports_before_and_after_and_never_reads_a_test_head(folder, train, tmp_path):
    label = json.loads((folder / "ann.json").read_text()) | {"split": "test", "patient": "third"}
    (folder / "cat.json").write_text(json.dumps(label))
    (folder / "cat.nii.gz").write_bytes((folder / "ann.nii.gz").read_bytes()[:20000])  # cut short, so reading it fails
    out, best = tmp_path / "site.onnx", tmp_path / "best.pt"
    network = load_network(SHIPPED_WEIGHTS).requires_grad_(False)  # as ultralytics leaves one
    network.names = dict(enumerate(NAMES))
    torch.save({"model": network}, best)
    shutil.copy(SHIPPED_MODEL, best.with_suffix(".onnx"))

    status, text, _ = train(folder, "--out", out, "--from", best, "--planes", 4, "--batch", 4, "--notes", "Ours.")

    assert status == 0 and "before" in text and "worst frame error" in text
    report = json.loads(out.with_suffix(".report.json").read_text())
    for scores in (report["before"], report["after"]):
        assert scores["frames"]["outcomes"] == {"aligned": 1} and scores["detection"]["map50"] > 0.8
    provenance = load_model(out).card.provenance
    assert "--planes 4 --patches 4 --batch 4" in provenance and "mAP50" in provenance and provenance.endswith("Ours.")
    assert str(tmp_path) not in provenance
    start, tuned = torch.load(SHIPPED_WEIGHTS), torch.load(out.with_suffix(".pt"))
    changed = {int(key.split(".")[1]) for key in start if not torch.equal(start[key], tuned[key])}
    assert min(changed) >= 10  # its one step was frozen, and the backbone is layers 0 to 9
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_stopped_run_resumes_to_the_model_of_an_unbroken_one(folder, train, tmp_path, monkeypatch):
    (folder / "bob.json").unlink()
    words = ("--planes", 8, "--batch", 2, "--seed", 7)
    assert train(folder, "--out", tmp_path / "whole.onnx", *words)[0] == 0

    batches = []

    def collate_until_stopped(*arguments):
        batches.append(1)
        if len(batches) == 3:
            raise KeyboardInterrupt
        return samples.collate(*arguments)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(detector, "collate", collate_until_stopped)
    assert train(folder, "--out", tmp_path / "broken.onnx", *words)[0] == 130
    assert not (tmp_path / "broken.onnx").exists()
    status, text, _ = train(folder, "--out", tmp_path / "broken.onnx", *words)

    assert status == 0 and "untested" in text
    assert len(batches) == 5  # two, the one that was stopped, and the last two
    assert (tmp_path / "broken.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_the_comparison_trains_every_family_with_no_network_installer_or_trace(folder, tmp_path):
    script = """
import os, sys
def watch(event, details):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto") or (
        event == "subprocess.Popen" and "install" in str(details[1])
    ):
        print(event, details, file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(watch)
from appliance.cli.main import main
sys.exit(main(sys.argv[1:]))
"""
    for scan in folder.glob("*.nii.gz"):  # only the slices of the landmarks, to spare five networks the rest
        sitk.WriteImage(sitk.ReadImage(scan)[:, :, 11:22], scan)
    home = tmp_path / "home"
    home.mkdir()
    done = subprocess.run(
        [sys.executable, "-c", script, "train", folder, "--compare", "--planes=2", "--batch=2", "--threads=1"],
        env={"PATH": os.environ["PATH"], "HOME": str(home), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    rows = {row[1].strip(): row for row in (line.split("|") for line in done.stdout.splitlines()[2:])}
    assert list(rows) == ["yolov3-tiny", "yolov5n", "yolov8n", "yolov8s", "yolo11n"]
    assert float(rows["yolov8s"][6]) == pytest.approx(11.1, abs=0.05)  # the paper's count
    assert not list(home.iterdir())


def test_what_cannot_work_is_refused_in_one_line(folder, train, tmp_path, relabel):
    out = tmp_path / "new.onnx"
    shutil.copy(SHIPPED_MODEL, tmp_path / "alone.onnx")
    for words, cause in [
        ((tmp_path / "nowhere", "--out", out), "not a folder"),
        ((folder, "--out", tmp_path), "must end in .onnx"),
        ((folder, "--out", tmp_path / "alone.onnx"), "exists"),
        ((folder, "--out", out, "--from", tmp_path / "lost.onnx"), "no model file"),
        ((folder, "--out", out, "--from", tmp_path / "alone.onnx"), "alone.pt"),
        ((folder, "--out", out, "--same-patient", "ann", "anne"), "anne"),
        ((folder, "--out", out, "--hold-out", "anne"), "anne"),
        ((folder, "--out", out, "--planes", 0), "--from and --patches"),
        ((folder, "--compare", "--same-patient", "ann", "bob"), "second patient"),
    ]:
        status, _, line = train(*words)
        assert status == 2 and cause in line
    for name in ("ann", "bob"):
        relabel(name, split="test")
    assert "no head with landmarks" in train(folder, "--out", out)[2]
    assert not out.exists()


def test_a_new_network_starts_with_boxes_that_overlap_a_landmarks(tmp_path):
    """With ultralytics' own start, a short run learns only to find nothing."""
    card = load_model().card
    blank = samples.Sample(torch.rand(3, 64, 64), np.zeros((0, 5)))
    schedule = Schedule(budget=2, batch=2, learning_rate=1e-6, seed=0, fine_tune=False)
    network = detector.fit_detector(
        new_network(), lambda *_: blank, card, schedule, tmp_path / "checkpoint", lambda *_: None
    )
    sides = network(blank.image[None])[0][0, 2:4].detach()
    assert sides.median().item() == pytest.approx(card.box_mm, rel=0.2)
