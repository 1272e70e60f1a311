"""`omline demo`, with the real service."""

import re
import subprocess
import sys
import time

import psutil
import pytest

from appliance.cli.main import main
from appliance.demo import sample
from appliance.demo.phantom import Phantom
from appliance.outbox.result import Result
from tests.support.heads import small_head


def processes_of(folder):
    return [each for each in psutil.process_iter(["cmdline"]) if str(folder) in " ".join(each.info["cmdline"] or ())]


def test_the_demo_finds_the_known_angles_and_leaves_earlier_files_alone(tmp_path, capsys):
    earlier = tmp_path / "run-1" / "inbox" / "mine.txt"
    earlier.parent.mkdir(parents=True)
    earlier.write_text("keep")

    assert main(["demo", "--out", str(tmp_path), "--engine", "cpu"]) == 0

    printed = capsys.readouterr().out
    known, found = (list(map(float, re.search(f"^{row} (.*)", printed, re.M)[1].split())) for row in ("known", "found"))
    assert known == list(sample.POSE)
    assert found == pytest.approx(known, abs=1)
    (folder,) = (tmp_path / "run-2" / "outbox").glob("[!.]*")
    assert str(folder) in printed
    result = Result.read(folder)
    assert result.status == "aligned" and result.coverage.whole
    assert min(mark.confidence for mark in result.landmarks.values()) > 0.75
    assert earlier.read_text() == "keep"
    assert processes_of(tmp_path) == []


@pytest.mark.parametrize(
    ("scanned", "status", "words"),
    [({"centre": (0, 0, -60), "slices": 30}, 3, "eyes"), ({"pose": (5, 0, 0)}, 1, "too far")],
    ids=["not aligned", "aligned wrongly"],
)
def test_the_demo_fails_unless_the_answer_is_right(tmp_path, capsys, monkeypatch, scanned, status, words):
    truth = small_head()
    head = Phantom(small_head(**scanned).volume, truth.landmarks, truth.frame, truth.marker)
    monkeypatch.setattr(sample, "sample_head", lambda: head)
    assert main(["demo", "--out", str(tmp_path), "--engine", "cpu"]) == status
    assert words in capsys.readouterr().out.lower()


def test_a_missing_model_or_a_bad_folder_gets_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sample, "sample_head", small_head)
    (tmp_path / "file").touch()
    for options, words in (
        (["--out", str(tmp_path), "--model", str(tmp_path / "gone.onnx")], "gone.onnx"),
        (["--out", str(tmp_path / "file")], "cannot make a folder"),
    ):
        assert main(["demo", *options]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert words in line


def test_the_service_stops_when_the_demo_is_killed(tmp_path):
    command = [sys.executable, "-m", "appliance", "demo", "--out", tmp_path, "--engine", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        assert any(line.startswith("Exporting") for line in demo.stdout)
        started = psutil.Process(demo.pid).children(recursive=True)
        demo.kill()
    assert started

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    while any(map(is_alive, started)):  # the suite's timeout ends this if one stays
        time.sleep(0.2)
