"""Kills, crashes and full disks cost no result and repeat none."""

import errno
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from appliance.delivery.queue import summarize
from appliance.service import coordinator, publisher
from appliance.service.ledger.lifecycle import OPEN
from appliance.service.worker.messages import Cause, Failed
from tests.service.rig import PACS, SLICES, Rig, datasets, export, slices

CRASH = Failed(Cause.CRASH, "The worker died.")


class Killed(BaseException):
    pass


def run_until_killed(rig, seconds, lines):
    """Stops dead just before the publisher runs its `lines`-th line."""
    count = itertools.count(1)

    def on_line(frame, event, _):
        if event == "line" and next(count) == lines:
            raise Killed
        return on_line

    def on_call(frame, *_):
        code = frame.f_code
        return on_line if code.co_filename == publisher.__file__ and code.co_name != "unfinished" else None

    tracer = sys.gettrace()
    sys.settrace(on_call)
    try:
        rig.run(seconds)
    except Killed:
        return True
    finally:
        sys.settrace(tracer)
    return False


def test_a_kill_at_any_line_of_publishing_a_revision_leaves_exactly_one(tmp_path):
    """The site collects at once, so after a restart the outbox says nothing about what was published."""
    for lines in itertools.count(1):
        rig = Rig(tmp_path / str(lines), pacs=PACS, quiet_seconds=0, long_quiet_seconds=0)
        export(rig.inbox / "a", slices(), range(6))
        rig.run(1)
        export(rig.inbox / "a", slices(), range(6, SLICES))
        was_killed = run_until_killed(rig, 2.5, lines)
        rig.collect()
        rig.restart()
        rig.run(1)
        first, second = sorted(rig.collect(), key=lambda result: result.revision)
        assert (second.supersedes, second.source.slices) == (first.job, SLICES)
        assert rig.states() == ["superseded", "published"] and not rig.leftovers()
        assert rig.due_for_pacs() == second.job and summarize(rig.state)[0].waiting == 1
        rig.close()
        if not was_killed:
            assert lines > 40
            return


def fail_to_reveal(monkeypatch):
    def failing(*_):
        raise OSError(errno.EIO, "I/O error")

    monkeypatch.setattr(publisher, "reveal", failing)


def test_a_committed_result_whose_staging_folder_is_wiped_is_made_again(rig, monkeypatch):
    export(rig.inbox / "a", slices())
    with monkeypatch.context() as broken:
        fail_to_reveal(broken)
        rig.run(4)
    assert rig.states() == ["publishing"] and rig.health.condition == "paused"
    shutil.rmtree(rig.outbox)
    rig.restart()
    rig.run(4)
    assert len(rig.results()) == 1 and rig.states() == ["published"]


def test_slices_that_come_while_a_result_is_stuck_make_its_revision(make_rig, monkeypatch):
    rig = make_rig(pacs=PACS, long_quiet_seconds=2)
    export(rig.inbox / "a", slices(), range(6))
    with monkeypatch.context() as broken:
        fail_to_reveal(broken)
        rig.run(4)
        export(rig.inbox / "a", slices(), range(6, SLICES))
        rig.run(10)
        assert rig.due_for_pacs() is None
    rig.run(20)
    first, second = rig.results()
    assert second.supersedes == first.job and rig.due_for_pacs() == second.job


def test_a_waiting_result_whose_folder_is_wiped_is_made_again(rig):
    export(rig.inbox / "a", slices())
    rig.run(2.5)
    shutil.rmtree(rig.outbox / ".staging")
    rig.run(3)
    assert len(rig.collect()) == 1


@pytest.mark.parametrize("collector_leaves_folders", [False, True])
def test_a_lost_ledger_does_not_double_what_is_still_in_the_outbox(make_rig, collector_leaves_folders):
    rig = make_rig()
    export(rig.inbox / "a", slices())
    rig.run(4)
    (folder,) = rig.outbox.glob("[!.]*")
    if collector_leaves_folders:
        for file in folder.rglob("*.*"):
            file.unlink()
    rig.close()
    shutil.rmtree(rig.state)
    rig = make_rig()
    rig.run(4)
    assert list(rig.outbox.glob("[!.]*")) == [folder] and rig.states() == ["published"] and not rig.leftovers()


def test_a_series_that_crashes_the_worker_is_set_aside_while_the_others_go_on(rig):
    poison = datasets()[0].SeriesInstanceUID
    rig.worker.fault = lambda job: CRASH if job.series.uid == poison else None
    export(rig.inbox / "a", slices())
    export(rig.inbox / "b", slices(1))
    rig.run(4)
    assert len(rig.results()) == 1
    rig.run(30)
    (job,) = rig.ledger.in_state("failed")
    assert (job.attempts, job.reason_code) == (3, "job_failed") and f"omline retry {job.name}" in job.reason
    assert len(rig.worker.jobs) == 4 and not rig.leftovers()
    rig.restart()
    rig.run(5)
    assert rig.worker.jobs == []


@pytest.mark.parametrize(("kills", "state"), [(10, "published"), (coordinator.MOST_INTERRUPTIONS, "failed")])
def test_kills_of_the_whole_service_have_a_far_higher_bound_of_their_own(rig, kills, state):
    export(rig.inbox / "a", slices())
    for _ in range(kills):
        rig.restart()
        rig.run(0.5)
        assert rig.states() == ["running"]
    rig.restart()
    rig.run(4)
    assert rig.states() == [state] and rig.ledger.recent(1)[0].attempts == 0


def test_a_clean_stop_is_not_counted_at_all(rig):
    export(rig.inbox / "a", slices())
    rig.run(1.5)
    assert rig.states() == ["running"]
    rig.coordinator.stop()
    rig.restart()
    assert rig.ledger.queue()[0].interruptions == 0


def test_below_the_mark_work_pauses_and_then_resumes(make_rig, monkeypatch):
    """Field report 22."""
    rig = make_rig(min_free_mb=5)
    usage = shutil.disk_usage(rig.outbox)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=4_999_999))
    export(rig.inbox / "a", slices())
    rig.run(100)
    assert rig.health.condition == "paused" and "5 MB" in rig.health.problems["disk"] and rig.worker.jobs == []
    monkeypatch.undo()
    rig.run(1)
    assert len(rig.results()) == 1 and not rig.health.problems


@pytest.mark.parametrize("cause", [Cause.NO_SPACE, Cause.GPU])
def test_a_full_disk_or_a_gpu_fault_uses_up_no_attempt(make_rig, cause):
    rig = make_rig(attempts=1)
    rig.worker.fault = lambda job: Failed(cause, "Fault") if len(rig.worker.jobs) < 5 else None
    export(rig.inbox / "a", slices())
    rig.run(30)
    assert rig.states() == ["published"] and not rig.health.problems and not rig.leftovers()


class Site(RuleBasedStateMachine):
    """Any order of arrivals, resends, waits, crashes, kills and collections."""

    SEEDS = (0, 1)

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.rig = Rig(Path(self.folder.name), quiet_seconds=1, long_quiet_seconds=3, attempts=100)
        self.sent = {seed: set() for seed in self.SEEDS}

    @rule(seed=st.sampled_from(SEEDS), folder=st.sampled_from("ab"), start=st.integers(0, 9), count=st.integers(2, 10))
    def export(self, seed, folder, start, count):
        which = {(start + step) % SLICES for step in range(count)}
        export(self.rig.inbox / f"{folder}{seed}", slices(seed), which)
        self.sent[seed] |= which

    @rule(seconds=st.sampled_from([0.3, 0.6, 1.5, 5]))
    def wait(self, seconds):
        self.rig.run(seconds)

    @rule()
    def crash_the_worker(self):
        self.rig.worker.fault = lambda job: CRASH
        self.rig.run(1)
        self.rig.worker.fault = lambda job: None

    @rule(lines=st.integers(1, 70))
    def kill(self, lines):
        run_until_killed(self.rig, 5, lines)
        self.rig.collect()
        self.rig.restart()

    @invariant()
    def no_result_comes_twice(self):
        names = [result.job for result in self.rig.collect()]
        assert len(names) == len(set(names))

    def teardown(self):
        self.rig.restart()
        self.rig.run(8)
        assert not set(self.rig.states()) & set(OPEN) and not self.rig.leftovers()
        for seed, sent in self.sent.items():
            uid = datasets(seed)[0].SeriesInstanceUID
            chain = [result for result in self.rig.collect() if result.source.series_uid == uid]
            chain.sort(key=lambda result: result.revision)
            sizes = [result.source.slices for result in chain]
            assert sizes == sorted(set(sizes)) and sizes[-1:] == ([len(sent)] if sent else [])
            assert [result.supersedes for result in chain] == [None, *(result.job for result in chain)][:-1]
        self.rig.close()
        self.folder.cleanup()


TestSite = Site.TestCase
TestSite.settings = settings(max_examples=25, stateful_step_count=16)
