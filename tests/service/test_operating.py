"""`omline status`, `omline retry`, corrections, metrics and logs."""

import json
import logging
import shutil
import subprocess
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from appliance.cli.main import main
from appliance.errors import UsageError
from appliance.job import Correction
from appliance.service.health import STALLED_SECONDS, read_health
from appliance.service.inbox.sources import load_series
from appliance.service.lock import sole_service
from appliance.service.logs import KeyValueFormatter
from appliance.service.requests import request_correction
from appliance.service.worker.messages import Cause, Failed
from tests.service.rig import SLICES, export, slices


@pytest.fixture
def busy(make_rig):
    """One series each: aligned, refused, set aside, skipped and waiting."""
    rig = make_rig(long_quiet_seconds=5, attempts=1)
    export(rig.inbox / "DOE^JOHN", slices())
    export(rig.inbox / "gap", slices(1), [0, 1, 7, 8])
    export(rig.inbox / "scout", slices(2, ImageType="ORIGINAL\\PRIMARY\\LOCALIZER"))
    (rig.inbox / "DOE^JOHN.txt").write_text("junk")
    rig.run(7)
    rig.worker.fault = lambda job: Failed(Cause.CRASH, "The worker died.")
    export(rig.inbox / "poison", slices(3))
    rig.run(3)
    rig.worker.fault = lambda job: None
    export(rig.inbox / "half", slices(4), range(5))
    rig.run(3)
    return rig


@pytest.fixture
def omline(capsys, tmp_path):
    def run(*words, status=0):
        capsys.readouterr()
        assert main([*words, "--state", str(tmp_path / "state")]) == status
        return "".join(capsys.readouterr())

    return run


def test_status_shows_every_job_with_its_reason_and_no_patient(busy, omline):
    status = json.loads(omline("status", "--json"))
    counts = {state: count for state, count in status["counts"].items() if count}
    assert counts == {"published": 2, "failed": 1, "skipped": 1, "staged": 1}
    assert status["health"]["condition"] == "stopped" and status["skipped_files"] == {"not_dicom": 1}
    assert "whole head" in status["queue"][0]["reason"]["message"]
    text = omline("status")
    for job in status["queue"] + status["recent"]:
        (line,) = [line for line in text.splitlines() if job["job"] in line]
        assert (job["reason"]["message"] if job["reason"] else "pitch +1.0") in line
    assert "DOE" not in text + str(status) and "DEMO" not in text + str(status)


def test_status_marks_an_estimated_pitch(rig, omline):
    rig.worker.status = "partial"
    export(rig.inbox / "scan", slices())
    rig.run(7)
    assert json.loads(omline("status", "--json"))["recent"][0]["pitch_estimated"]
    assert "pitch about +1.0" in omline("status")


def test_status_imports_nothing_heavy(busy):
    code = "import sys; from appliance.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code, "status", "--state", busy.state], text=True).split()
    assert not {"numpy", "pydicom", "pydantic", "watchdog"} & set(words)


def test_status_without_a_ledger_says_so_and_makes_none(omline, tmp_path):
    assert "no ledger" in omline("status", status=2)
    assert list(tmp_path.iterdir()) == []


def test_a_service_that_stops_reporting_is_stalled(rig, monkeypatch):
    with sole_service(rig.state):
        rig.health.engine = "cpu"
        rig.health.write()
        assert read_health(rig.state).condition == "ok"
        later = time.time() + STALLED_SECONDS + 1
        monkeypatch.setattr(time, "time", lambda: later)
        assert read_health(rig.state).condition == "stalled"
    assert read_health(rig.state).condition == "stopped"


def test_metrics_give_refusals_and_confidence(busy, omline):
    families = text_string_to_metric_families(omline("status", "--metrics"))
    value = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert value["omline_results_total", "aligned"] == value["omline_refusals_total", "missing_slices"] == 1
    assert value["omline_recent_refusal_ratio",] == 0.5
    assert value["omline_recent_confidence", "left_eye"] == value["omline_confidence_sum",] == 0.75
    assert (value["omline_confidence_bucket", "0.7"], value["omline_confidence_bucket", "0.8"]) == (0, 1)
    assert value["omline_latency_seconds_count",] == 2 and value["omline_jobs", "failed"] == 1


def test_retry_runs_a_job_that_was_set_aside_even_across_a_restart(busy, omline):
    (job,) = busy.ledger.in_state("failed")
    assert "not running" in omline("retry", job.name)
    assert "already in the queue" in omline("retry", job.name, status=2)
    busy.restart()
    busy.run(1.5)
    busy.run(0.1)
    assert (job.name, "published") in [(each.name, each.state) for each in busy.ledger.recent(2)]


def test_retry_of_a_published_job_makes_a_revision(rig, omline):
    export(rig.inbox / "a", slices())
    rig.run(4)
    (first,) = rig.results()
    omline("retry", first.job)
    rig.run(1)
    assert [(result.revision, result.supersedes) for result in rig.results()] == [(1, None), (2, first.job)]


@pytest.mark.parametrize("label", ["nothing", "job-99", "' OR 1 --", "\udcff", ""])
def test_retry_of_no_such_job_is_one_line(busy, omline, label):
    assert omline("retry", label, status=2).startswith("omline: there is no job")


def test_a_correction_makes_a_manual_revision_which_a_retry_keeps(rig, omline):
    export(rig.inbox / "a", slices())
    rig.run(4)
    (first,) = rig.ledger.recent(1)
    assert len(load_series(rig.config, first)) == SLICES
    correction = Correction({"left_eye": (1.0, 2.0, 3.5)}, "Dr Ö'Neil")
    request_correction(rig.config, first.label, correction)
    rig.run(1)
    omline("retry", first.label)
    rig.run(1)
    assert [job.correction for job in rig.worker.jobs] == [None, correction, correction]
    assert [result.method for result in rig.results()] == ["refined", "manual", "manual"]


def test_a_series_that_has_left_the_inbox_cannot_be_asked_for(rig, omline):
    export(rig.inbox / "a", slices())
    rig.run(4)
    (job,) = rig.ledger.recent(1)
    shutil.rmtree(rig.inbox / "a")
    with pytest.raises(UsageError, match="no longer in the inbox"):
        load_series(rig.config, job)
    rig.run(2)
    assert "no longer in the inbox" in omline("retry", job.label, status=2)


def test_a_log_record_is_one_line_with_a_priority_and_without_the_exception_s_text():
    error = ValueError("DOE^JOHN")
    record = logging.LogRecord("appliance", logging.WARNING, "", 0, "problem", (), (ValueError, error, None))
    record.facts = {"job": "ab-r2", "reason": 'two\n<0>"lines"', "none": None}
    line = KeyValueFormatter(journal=True).format(record)
    assert line == r'<4>level=warning event=problem job=ab-r2 reason="two\n<0>\"lines\"" error=ValueError'


def test_a_thread_that_dies_leaves_one_line_without_its_path():
    code = (
        "import threading; from appliance.service.logs import start_logging; start_logging();"
        "threading.Thread(target=open, args=['/nowhere/DOE^JOHN']).start()"
    )
    ended = subprocess.run([sys.executable, "-c", code], env={}, capture_output=True, text=True, check=True)
    assert ended.stderr.partition(" ")[2] == 'level=error event=thread_lost error="No such file or directory"\n'
