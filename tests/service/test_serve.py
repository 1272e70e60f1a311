"""The real `omline serve`, with its worker, renderer and file events."""

import contextlib
import hashlib
import shutil
import socket
import stat
import subprocess
import sys
import threading
import time
import urllib.request
import zipfile

import numpy as np
import psutil
import pytest

from appliance.cli.main import main
from appliance.doctor import compute
from appliance.geometry.frame import HeadFrame, degrees_between
from appliance.service.config import load_config
from appliance.service.health import HealthBoard
from appliance.service.inbox.watcher import Notice, Watcher
from appliance.service.notify import Notifier
from appliance.service.worker import handle
from tests.faults.run import is_alive
from tests.faults.scanner import POSES, make_export, send
from tests.faults.switches import Switches
from tests.support.pacs import free_port, wait_for
from tests.support.service import Service

PATIENT = "DOE^JOHN"


def drop_head(service, number):
    send(make_export(number, "moved"), service.inbox, service.prepare(""), f"{PATIENT}{number}")


def result_of_head(service, number):
    before = len(service.published())
    drop_head(service, number)
    return service.wait_for_results(before + 1)[-1]


def digests(folder):
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in folder.rglob("*") if file.is_file()}


def test_real_exports_unzipped_into_the_inbox_are_aligned_within_two_degrees(tmp_path, data, labels):
    with Service(tmp_path, quiet_seconds=2, long_quiet_seconds=8) as service:
        for count, name in enumerate(("pycerr-hn1", "vhf-head", "qa-ge-tilt"), start=1):
            with zipfile.ZipFile(data / "dicom" / f"{name}.zip") as archive:
                archive.extractall(service.inbox / name)
            result = service.wait_for_results(count)[-1]
            assert result.status == "aligned"
            points = [labels[name]["landmarks"][each] for each in ("left_eye", "right_eye", "left_eac", "right_eac")]
            assert degrees_between(np.array(result.head_axes), HeadFrame.from_points(np.array(points)).axes) < 2
        shutil.copy(data / "dicom" / "scout.zip", service.inbox)
        service.wait_for(lambda: service.status()["counts"]["skipped"])
        assert service.status()["recent"][0]["reason"]["code"] == "scout" and len(service.published()) == 3


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    return Switches(tmp_path_factory.mktemp("switches"))


@pytest.fixture(scope="module")
def systemd():
    """The messages that come to a notify socket."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")
        listener.settimeout(0.1)
        messages, done = [], threading.Event()

        def listen():
            while not done.is_set():
                with contextlib.suppress(TimeoutError):
                    messages.append(listener.recv(4096).decode())

        thread = threading.Thread(target=listen)
        thread.start()
        yield "@" + listener.getsockname()[1:].decode(), messages
        done.set()
        thread.join()


@pytest.fixture(scope="module")
def service(tmp_path_factory, switches, systemd):
    """One service for several tests, each of which leaves it well."""
    environment = {**switches.environment, "NOTIFY_SOCKET": systemd[0]}
    config = f"[metrics]\nport = {free_port()}"
    with Service(tmp_path_factory.mktemp("service"), config, environment=environment) as running:
        yield running


def test_a_head_comes_out_for_one_group_with_no_name_in_the_logs_or_metrics(service):
    result = result_of_head(service, 0)
    angles = result.angles_deg
    assert result.status == "aligned" and np.allclose([angles.pitch, angles.roll, angles.yaw], POSES[0], atol=2)
    folder = service.outbox / result.job
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [service.outbox, folder, *folder.rglob("*")]}
    assert modes == {0o750, 0o640}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{service.config.metrics.port}/metrics") as answer:
        metrics = answer.read().decode()
    assert 'omline_engine{engine="cpu"} 1' in metrics and 'omline_recent_confidence{landmark="left_eye"}' in metrics
    assert all(line.startswith("time=") for line in service.log().splitlines())
    assert not any(word in service.log() + metrics for word in (PATIENT, "Synthetic", "DEMO"))


def test_doctor_finds_the_service_s_folders_by_its_state_folder_alone(service, monkeypatch, capsys):
    for slow in ("check_engine", "check_opengl"):
        monkeypatch.setattr(compute, slow, lambda config: ())
    assert main(["doctor", "--state", str(service.state)]) == 0
    output = capsys.readouterr().out
    assert all(str(path) in output for path in (service.config_file, service.inbox, service.outbox))


def test_an_outbox_routed_back_to_the_inbox_does_not_loop(service):
    job = service.published()[0].name if service.published() else result_of_head(service, 0).job
    count = len(service.published())
    shutil.copytree(service.outbox / job, service.prepare("routed back"))
    service.move_in("routed back")
    service.wait_for(lambda: (status := service.status())["counts"]["skipped"] and not status["queue"])
    assert {each["reason"]["code"] for each in service.status()["recent"] if each["reason"]} == {"own_output"}
    assert len(service.published()) == count


def test_a_ledger_that_cannot_be_written_is_waited_out(service, systemd):
    _, messages = systemd
    count, process = len(service.published()), psutil.Process(service.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    send(make_export(9, "zipped", is_head=False), service.inbox, None, "bottle")
    service.wait_for(lambda: any("state folder cannot be written" in message for message in messages))
    process.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert service.wait_for_results(count + 1)[-1].reason.code == "no_head"
    service.wait_for(lambda: service.health().condition == "ok")


def test_a_second_service_on_the_same_state_is_refused(service):
    second = subprocess.run(service.process.args, capture_output=True, text=True)
    assert second.returncode == 2 and second.stderr.startswith("omline: another `omline serve`")
    assert service.health().engine == "cpu"


def test_the_heartbeat_stops_while_the_scan_hangs(service, switches, systemd):
    """Field report 19."""
    address, messages = systemd
    service.wait_for(lambda: "READY=1" in messages and "WATCHDOG=1" in messages)
    switches.on("hang")
    (service.inbox / "new folder").mkdir()
    service.wait_for((switches.folder / "hanging").exists)
    Notifier({"NOTIFY_SOCKET": address}).status("all earlier beats have come")
    service.wait_for(lambda: "STATUS=all earlier beats have come" in messages)
    beats = messages.count("WATCHDOG=1")
    time.sleep(1.5)
    assert messages.count("WATCHDOG=1") == beats
    switches.off("hang")
    service.wait_for(lambda: messages.count("WATCHDOG=1") > beats)


def test_a_disk_that_fills_at_the_tenth_slice_pauses_and_exposes_nothing(service, switches):
    """Field report 22."""
    before = set(service.outbox.glob("[!.]*"))
    switches.on("no-space")
    drop_head(service, 1)
    sources = digests(service.inbox)
    service.wait_for(lambda: service.health().condition == "paused")
    assert set(service.outbox.glob("[!.]*")) == before
    switches.off("no-space")
    assert service.wait_for_results(len(before) + 1)[-1].status == "aligned"
    service.wait_for(lambda: service.health().condition == "ok")
    assert service.published()[-1].attempts == 0 and digests(service.inbox) == sources


def test_a_renderer_that_dies_in_a_job_costs_no_dicom_and_shows_in_health(service):
    """Field report 31."""
    result_of_head(service, 2)
    _, renderer = service.descendants()
    renderer.suspend()
    count = len(service.published())
    drop_head(service, 3)
    service.wait_for(lambda: any(service.outbox.glob(".staging/*/slabs")))
    renderer.kill()
    result = service.wait_for_results(count + 1)[-1]
    assert result.status == "aligned" and any((service.outbox / result.job / "axial").iterdir())
    if result.degraded:  # unless it died before this job had called it
        service.wait_for(lambda: "products" in service.health().problems)
        assert not result_of_head(service, 4).degraded
    service.wait_for(lambda: service.health().condition == "ok")


def test_a_gpu_that_starts_to_fail_is_replaced_and_the_series_is_redone_on_the_cpu(tmp_path):
    """Field reports 29 and 30. The GPU is a stand-in: this shows what the service does, not that TensorRT works."""
    switches = Switches(tmp_path)
    switches.on("stand-in-gpu")
    with Service(tmp_path, engine='"auto"', attempts=1, environment=switches.environment) as service:
        assert result_of_head(service, 0).engine == "tensorrt"
        spoiled = service.descendants()
        switches.on("gpu")
        result = result_of_head(service, 1)
        assert (result.status, result.engine) == ("aligned", "cpu")
        service.wait_for(lambda: service.health().condition == "degraded" and not any(map(is_alive, spoiled)))
        assert "illegal memory access" in service.health().problems["gpu"]
        children = service.descendants()
        service.kill()
        wait_for(lambda: not any(map(is_alive, children)))


def test_a_gpu_that_fails_its_check_means_the_cpu_and_degraded_health_until_it_passes(tmp_path, monkeypatch):
    """Field reports 27 and 28, with the same stand-in."""
    switches, health = Switches(tmp_path), HealthBoard(tmp_path)
    for name, value in switches.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(handle, "GPU_RETRY_SECONDS", (0, 0))
    switches.on("stand-in-gpu")
    switches.on("gpu")
    with handle.Worker(load_config(None, state=tmp_path), health) as worker:
        wait_for(lambda: worker.poll() or health.engine)
        assert (health.engine, health.condition) == ("cpu", "degraded")
        switches.off("gpu")
        wait_for(lambda: worker.poll() or health.engine == "tensorrt")
        assert health.condition == "ok"


def test_a_worker_that_hangs_is_replaced_and_a_stop_is_clean(tmp_path):
    with Service(tmp_path, stage_deadline_seconds=0.5, attempts=1) as service:
        hung = service.descendants()[0]
        hung.suspend()
        drop_head(service, 0)
        (job,) = service.wait_for(lambda: service.status()["set_aside"])
        assert "hung" in job["reason"]["message"] and not is_alive(hung)
        children = service.wait_for(service.descendants)
        assert service.stop() == 0
        wait_for(lambda: not any(map(is_alive, children)))
        assert service.health().condition == "stopped"


def test_a_missing_model_ends_the_service_with_one_line(tmp_path):
    folders = [f"--{name}={tmp_path / name}" for name in ("inbox", "outbox", "state")]
    command = [sys.executable, "-m", "appliance", "serve", *folders, "--model", tmp_path / "none.onnx"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 2 and "Traceback" not in run.stderr
    assert run.stderr.splitlines()[-1].startswith("omline: ") and "none.onnx" in run.stderr.splitlines()[-1]


def test_the_watcher_tells_a_move_from_a_copy_and_knows_when_it_is_dead(tmp_path):
    inbox = tmp_path / "inbox"
    for folder in (inbox, tmp_path / "moved"):
        folder.mkdir()
    watcher = Watcher(inbox, lambda: None)
    watcher.start()
    (tmp_path / "moved").rename(inbox / "moved")
    (inbox / "made").mkdir()
    (inbox / "file").write_text("x")
    wait_for(lambda: (Notice.CLOSED, b"file") in list(watcher.notices))
    assert list(watcher.notices) == [
        (Notice.MOVED_IN, b"moved"),
        (Notice.CHANGED, b"made"),
        *((notice, b"file") for notice in (Notice.CHANGED, Notice.WRITING, Notice.CLOSED)),
    ]
    assert watcher.alive
    shutil.rmtree(inbox)
    wait_for(lambda: not watcher.alive)
    with pytest.raises(FileNotFoundError):
        watcher.start()
    watcher.stop()
