"""The command's contract: exit status, messages, reruns, shared axes and corrections."""

import errno
import fcntl
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

from appliance import pipeline
from appliance.batch import workers
from appliance.cli.main import main
from appliance.demo.export import slice_datasets
from appliance.geometry.frame import degrees_between
from appliance.geometry.volume import Volume
from appliance.landmarks.markups import write_markups
from convert.dataset import load_heads
from tests.align.conftest import results_in
from tests.intake.exports import edit, new_instances, rod_datasets, save
from tests.intake.forms import FORMS
from tests.support.heads import head_datasets, small_head, write_head

OMLINE = [sys.executable, "-m", "appliance", "align", "--engine", "cpu"]


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def write_rods(folder, count):
    """Series that are quick to finish, since they hold no head."""
    for seed in range(count):
        save(rod_datasets(seed=seed, slices=4), folder / str(seed))


def test_a_whole_run_on_a_terminal(tmp_path):
    write_head(tmp_path / "in")
    terminal, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = [*OMLINE, tmp_path / "in", "--out", tmp_path / "out"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, text=True)
    shown = os.read(terminal, 2**16).decode(errors="replace")
    os.close(terminal), os.close(theirs)
    (result,) = results_in(tmp_path / "out")
    first, total = done.stdout.splitlines()
    assert (done.returncode, result.degraded) == (0, [])
    assert f"roll {result.angles_deg.roll:.1f}" in first and first.endswith(str(tmp_path / "out" / result.job))
    assert total.startswith("1 aligned in")
    assert "aligning 0/1" in shown and "detect" in shown
    assert names_in(tmp_path / "out") == {result.job}
    assert {"axial", "slabs", "3d", "report.html"} <= names_in(tmp_path / "out" / result.job)


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        ("empty", 3, "there are no images"),
        ("notes.txt", 3, "notes.txt: Not a DICOM file"),
        ("cut.dcm", 3, "cut.dcm: The file is empty, cut short or damaged"),
        ("absent", 2, "no file or folder at absent"),
        ("rods --out notes.txt", 2, "cannot write to notes.txt"),
        ("rods --config notes.txt", 2, "notes.txt"),
        ("rods --series 1.2.3", 3, "none has the UID 1.2.3"),
        ("rods --landmarks notes.txt", 2, "cannot read landmarks"),
        ("rods/0 --landmarks three.json", 2, "does not place right_eac"),
        ("rods --landmarks four.json", 2, "for one scan"),
        ("rods --approved-by me", 2, "with --landmarks"),
    ],
)
def test_bad_input_gives_one_line(words, status, says, align, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("not a scan\n")
    (tmp_path / "cut.dcm").write_bytes(bytes(128) + b"DICM\x02\x00")
    write_rods(tmp_path / "rods", 2)
    points = dict.fromkeys(("left_eye", "right_eye", "left_eac"), (1, 2, 3))
    write_markups(tmp_path / "three.json", points)
    write_markups(tmp_path / "four.json", {**points, "right_eac": (1, 2, 3)})
    run = align(*words.split())
    assert (run.status, run.stdout, run.stderr.count("\n"), run.results) == (status, "", 1, [])
    assert says in run.stderr


def test_a_missing_model_gives_one_line(tmp_path, capsys):
    assert main(["align", str(tmp_path), "--out", str(tmp_path / "out"), "--model", "absent.onnx"]) == 2
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and "no model file at" in error


def test_files_that_a_dicomdir_lists_in_vain_are_mentioned(align, tmp_path):
    FORMS["dicomdir"](rod_datasets(), tmp_path)
    max(tmp_path.rglob("IM*")).unlink()
    assert "23 of the 24 files that the DICOMDIR lists" in align(tmp_path / "DICOMDIR").stdout


def test_text_from_a_scan_cannot_drive_the_terminal(align, tmp_path):
    save(edit(rod_datasets(), SeriesDescription="a\a\x9b2Jb"), tmp_path)
    assert '"a??2Jb"' in align(tmp_path).stdout


def test_a_rerun_repeats_nothing_even_with_the_output_among_the_input(align, tmp_path):
    write_head(tmp_path / "in")
    first, again = align(tmp_path, out=tmp_path), align(tmp_path, out=tmp_path)
    assert (again.status, again.results) == (0, [first.result])
    assert "done earlier" in again.stdout and "skipped" not in again.stdout


@pytest.mark.parametrize("change", ["settings", "model", "version", "pixels", "slices"])
def test_any_change_makes_a_new_revision(change, align, remembering, tmp_path, monkeypatch):
    save(rod_datasets()[:-1] if change == "slices" else rod_datasets(), tmp_path)
    first = align(tmp_path).result
    if change == "model":
        monkeypatch.setattr(remembering, "model", replace(remembering.model, digest="other"), raising=False)
    if change == "version":
        monkeypatch.setattr("appliance.batch.runner.__version__", "99")
    pixels = rod_datasets(seed=int(change == "pixels"))
    save(edit(rod_datasets(), PixelData=lambda k: pixels[k].PixelData), tmp_path)
    for _ in range(2):
        results = align(tmp_path, *["--method", "paper"] * (change == "settings")).results
        assert [(result.revision, result.supersedes) for result in results] == [(1, None), (2, first.job)]


def test_two_patients_under_one_series_uid_get_a_result_each(align, tmp_path):
    save(rod_datasets() + edit(rod_datasets(), PatientID="other"), tmp_path)
    assert [(result.revision, result.source.slices) for result in align(tmp_path).results] == [(1, 24)] * 2


@pytest.mark.parametrize(("fault", "finished"), [(ValueError("odd"), 2), (OSError(errno.ENOSPC, "No space"), 1)])
def test_a_fault_costs_one_series_but_a_full_disk_stops_the_run(fault, finished, align, tmp_path, monkeypatch):
    write_rods(tmp_path, 3)
    write_report = pipeline.write_report

    def failing(case, *rest):
        write_report(case, *rest)
        if case.job.series.header.PatientID == "DEMO-0001":
            raise fault

    with monkeypatch.context() as patched:
        patched.setattr(pipeline, "write_report", failing)
        run = align(tmp_path)
    assert (run.status, len(names_in(align.out))) == (1, finished)
    assert fault.args[-1] in run.stdout + run.stderr
    assert [result.revision for result in align(tmp_path).results] == [1, 1, 1]


def test_a_second_run_into_the_same_folder_is_refused(align, tmp_path):
    write_rods(tmp_path / "in", 1)
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    run = align(tmp_path / "in", out=tmp_path)
    os.close(descriptor)
    assert (run.status, run.results) == (2, [])


def test_the_series_of_one_acquisition_share_the_axes_of_the_thinnest(align, tmp_path, monkeypatch):
    thin = small_head().volume
    pairs = replace(thin.stack, origins=(thin.stack.origins[::2] + thin.stack.origins[1::2]) / 2, thickness_mm=6.0)
    thick = slice_datasets(Volume((thin.hu[::2] + thin.hu[1::2]) // 2, pairs))
    save(new_instances(thick, 1, SeriesInstanceUID="2.25.1"), tmp_path / "a thick")
    save(head_datasets(), tmp_path / "b thin")
    thick, thin = sorted(align(tmp_path).results, key=lambda result: result.source.slices)
    assert (thick.status, thick.head_axes) == ("aligned", thin.head_axes)
    assert any(thin.job in note for note in thick.notes)

    monkeypatch.setattr("appliance.batch.runner.__version__", "99")
    redone = [result for result in align(tmp_path).results if result.revision == 2]
    thick, thin = sorted(redone, key=lambda result: result.source.slices)
    assert not thin.notes  # it borrows no outdated axes
    assert any(thin.job in note for note in thick.notes)


def test_landmarks_make_a_manual_revision_that_lasts(align, tmp_path):
    head, source, points = small_head(), tmp_path / "in", tmp_path / "points.mrk.json"
    write_head(source)
    automatic = align(source).result
    write_markups(points, head.landmarks)
    run = align(source, "--landmarks", points, "--approved-by", "A. Radiographer")
    manual = run.results[-1]
    assert (run.status, manual.method, manual.approved_by) == (0, "manual", "A. Radiographer")
    assert (manual.revision, manual.supersedes) == (2, automatic.job)
    assert degrees_between(np.array(manual.head_axes), head.frame.axes) < 0.01
    (labelled,) = load_heads(align.out / ".labels")
    assert np.allclose(labelled.points["left_eac"], head.landmarks["left_eac"], atol=0.001)

    assert align(source).results == run.results
    assert align(source, "--method", "paper").results[-1].head_axes == manual.head_axes

    write_markups(points, {**head.landmarks, "left_eye": head.landmarks["right_eye"]})
    slip = align(source, "--landmarks", points)
    assert (slip.status, len(slip.results)) == (3, 3)
    assert "the earlier result stands" in slip.stdout


def test_headers_read_in_processes_are_the_same(tmp_path, monkeypatch):
    files = save(rod_datasets(), tmp_path)
    alone = list(workers.read_headers(files))
    monkeypatch.setattr(workers, "PARALLEL_HEADERS_BYTES", 0)
    assert list(workers.read_headers(files)) == alone


def test_an_archive_survives_a_crashed_worker_and_resumes_after_a_kill(align, tmp_path):
    source, out, count = tmp_path / "in", tmp_path / "out", 12
    write_rods(source, count)
    (tmp_path / "lean.toml").write_text("[reformat]\nplanes = []\n")
    command = [*OMLINE, source, "--out", out, "--config", tmp_path / "lean.toml"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not (started := [child for child in process.children() if "spawn_main" in " ".join(_words(child))]):
            assert process.poll() is None
            time.sleep(0.05)
        started[0].kill()
        assert "crashed" in process.stdout.readline()
        assert process.stdout.readline().startswith("refused")
        children = process.children(recursive=True)
        process.send_signal(signal.SIGKILL)
    while any(_words(child) for child in children):  # nothing outlives the command
        time.sleep(0.05)
    earlier = results_in(out)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("appliance.batch.runner.WORKERS_FROM", 100)
        run = align(source, out=out)
    assert earlier and all(result in run.results for result in earlier)
    assert len(names_in(out)) == len({result.source.series_uid for result in run.results}) == count


def _words(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []
