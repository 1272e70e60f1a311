import contextlib
import errno
import sqlite3
import subprocess
import sys
import time
import zipfile

import pytest
from pydantic import TypeAdapter, ValidationError

from appliance.delivery.queue import KEEP_FAILED_SECONDS, ORPHAN_SECONDS, Backlog, DeliveryQueue, summarize
from appliance.delivery.settings import Destination, Destinations
from appliance.errors import UsageError
from tests.delivery.results import enqueue

PACS = {"name": "a", "host": "127.0.0.1", "ae_title": "PACS"}
A, B = Destination(**PACS), Destination(**PACS | {"name": "b"})


def spools(state):
    return list(state.glob("delivery/*.zip"))


@pytest.fixture
def queue(tmp_path):
    queue = DeliveryQueue(tmp_path, [A, B])
    enqueue(queue, tmp_path / "job", not_before=100)
    return queue


def test_a_second_enqueue_changes_nothing(tmp_path, queue):
    enqueue(queue, tmp_path / "job", not_before=5)
    assert summarize(tmp_path) == [Backlog("a", 1, 0, 0, 100, None), Backlog("b", 1, 0, 0, 100, None)]
    assert len(spools(tmp_path)) == 1


def test_the_summary_goes_last(queue):
    assert queue.next_due("a", 100).unsent[-1] == "summary/summary.dcm"


def test_a_job_is_delivered_when_every_pacs_has_it(tmp_path, queue):
    queue.finish(queue.next_due("a", 100))
    assert not queue.delivered("job") and spools(tmp_path)
    queue.finish(queue.next_due("b", 100))
    assert queue.delivered("job") and not spools(tmp_path)
    assert not queue.delivered("unknown")


def test_a_hold_outlasts_a_restart_and_the_release_keeps_the_time(tmp_path, queue):
    picked = queue.next_due("a", 100)
    queue.hold("job")
    assert not queue.begin(picked)
    queue.restart()
    assert queue.next_due("a", 1e12) is None
    queue.release("job")
    assert queue.next_due("a", 99) is None
    assert queue.begin(queue.next_due("a", 100))


def test_hold_and_withdraw_spare_only_the_pacs_that_has_begun(queue):
    begun, picked = queue.next_due("a", 100), queue.next_due("b", 100)
    queue.begin(begun)
    queue.hold("job")
    queue.withdraw("job")
    assert queue.next_due("a", 100) == begun and begun.spool.exists()
    assert not queue.begin(picked) and queue.next_due("b", 100) is None


def test_a_withdrawn_job_leaves_no_images(tmp_path, queue):
    queue.withdraw("job")
    assert not spools(tmp_path) and summarize(tmp_path) == []


def test_a_pacs_taken_out_of_the_config_is_reported_and_can_come_back(tmp_path, queue):
    DeliveryQueue(tmp_path, [A]).restart()
    assert summarize(tmp_path)[1] == Backlog("b", 0, 1, 0, None, "it is no longer in the config")
    assert not queue.resend("job")
    queue.restart()
    assert summarize(tmp_path)[1] == Backlog("b", 1, 0, 0, 100, None)


def test_only_failed_and_orphaned_copies_are_ever_dropped(tmp_path, queue):
    (tmp_path / "delivery/orphan.zip").touch()
    queue.fail(queue.next_due("a", 100), "no")
    queue.tidy(time.time())
    assert len(spools(tmp_path)) == 2
    queue.tidy(time.time() + 2 * ORPHAN_SECONDS)
    assert len(spools(tmp_path)) == summarize(tmp_path)[0].failed == 1
    queue.tidy(time.time() + 2 * KEEP_FAILED_SECONDS)
    assert queue.next_due("b", 100).spool.exists()
    queue.finish(queue.next_due("b", 100))
    assert not spools(tmp_path) and not queue.delivered("job") and summarize(tmp_path)[0].problem is None


def test_a_full_disk_queues_nothing_and_leaves_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full)
    with pytest.raises(OSError, match="No space"):
        enqueue(DeliveryQueue(tmp_path, [A]), tmp_path / "job")
    assert not spools(tmp_path) and not summarize(tmp_path)


def test_a_queue_from_a_newer_release_is_refused(tmp_path, queue):
    with contextlib.closing(sqlite3.connect(tmp_path / "delivery/queue.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="newer omline"):
        DeliveryQueue(tmp_path, [A])


def test_the_summary_loads_no_heavy_library_and_creates_nothing(tmp_path):
    code = (
        "import pathlib, sys; from appliance.delivery.queue import summarize; "
        "print(summarize(pathlib.Path(sys.argv[1])), {'pynetdicom', 'pydicom', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "[] set()\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ([PACS, PACS], "`name` of its own"),
        ([PACS | {"ae_title": "A" * 17}], "1 to 16"),
        ([PACS | {"ae_title": "   "}], "1 to 16"),
        ([PACS | {"calling_ae_title": "A\\B"}], "backslash"),
        ([PACS | {"host": "pacs:104"}], "port has its own key"),
        ([PACS | {"host": "10.0.0.1:104"}], "port has its own key"),
        ([PACS | {"send": []}], "at least 1"),
        ([PACS | {"tls": {"ca_file": "/nowhere.pem"}}], "file"),
        ([PACS | {"tls": {"key": __file__}}], "needs its `certificate`"),
    ],
)
def test_a_bad_pacs_table_is_refused(tables, cause):
    with pytest.raises(ValidationError, match=cause):
        TypeAdapter(Destinations).validate_python(tables)
