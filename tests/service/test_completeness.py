"""When a series counts as complete. Unless a test says otherwise there are no file events, as on an SMB mount."""

import os
import time
import zipfile
from collections import deque
from types import SimpleNamespace

import pytest
from pydicom.fileset import FileSet

from appliance.service.inbox.watcher import Notice
from tests.service.rig import PACS, SLICES, datasets, export, slices

SHORT, LONG = 2, 60
SCAN = 1.3
"""The longest that a scan takes to notice a new folder."""


@pytest.fixture
def notices():
    return deque()


@pytest.fixture
def watched(make_rig, notices):
    """A rig whose file events the test writes itself."""
    return make_rig(watcher=SimpleNamespace(notices=notices, alive=True, start=lambda: None))


def assert_published_after(rig, seconds):
    rig.run(seconds - 0.1)
    assert rig.results() == []
    rig.run(SCAN + 0.1)
    (result,) = rig.results()
    return result


def test_a_whole_head_goes_out_after_the_short_wait(rig):
    export(rig.inbox / "a", slices())
    result = assert_published_after(rig, SHORT)
    assert (result.status, result.source.slices, result.revision) == ("aligned", SLICES, 1)
    assert len(rig.worker.jobs) == 1 and not rig.leftovers()


@pytest.mark.parametrize("which", [range(6), range(4, SLICES), [0, 1, 2, 3, 5, 6, 7, 8, 9]])
def test_a_cut_off_head_or_a_gap_waits_long_and_says_why(rig, which):
    export(rig.inbox / "a", slices(), which)
    rig.run(10)
    assert rig.ledger.queue()[0].reason
    assert assert_published_after(rig, LONG - 10).source.slices == len(which)


def test_a_stalled_export_that_resumes_gives_one_result(rig):
    """Field report 16."""
    export(rig.inbox / "a", slices(), range(6))
    rig.run(40)
    export(rig.inbox / "a", slices(), range(6, SLICES))
    result = assert_published_after(rig, SHORT)
    assert (result.source.slices, result.revision) == (SLICES, 1)
    assert not rig.leftovers()


def test_late_slices_make_a_revision_that_names_the_old_one(rig):
    """Field report 16, with a stall past the long wait and a restart between."""
    export(rig.inbox / "a", slices(), range(6))
    rig.run(LONG + 2)
    rig.restart()
    export(rig.inbox / "elsewhere", slices(), range(6, SLICES))
    rig.run(4)
    first, second = rig.results()
    assert first.coverage.cut_off == ["top"]
    assert (second.revision, second.supersedes, second.source.slices) == (2, first.job, SLICES)
    assert rig.states() == ["superseded", "published"]


def test_late_slices_alone_do_not_supersede_a_larger_result(rig):
    export(rig.inbox / "a", slices(), range(6))
    rig.run(LONG + 2)
    for file in (rig.inbox / "a").iterdir():
        file.unlink()
    export(rig.inbox / "b", slices(), range(6, SLICES))
    rig.run(LONG + 2)
    assert len(rig.results()) == 1
    assert rig.ledger.recent(1)[0].reason_code == "earlier_slices_gone"
    export(rig.inbox / "c", slices())
    rig.run(4)
    assert [result.source.slices for result in rig.results()] == [6, SLICES]


def test_a_slice_that_lands_just_before_the_deadline_is_seen(make_rig):
    rig = make_rig(long_quiet_seconds=5)
    export(rig.inbox / "a", slices(), range(9))
    rig.run(4)
    export(rig.inbox / "a", slices(), [9])
    rig.now += 30
    rig.run()
    assert rig.results() == []


def test_half_a_file_is_waited_for(rig):
    """Field report 17."""
    export(rig.inbox / "a", slices())
    (rig.inbox / "a" / "IM0009").write_bytes(slices()[9][:-100])
    rig.run(30)
    export(rig.inbox / "a", slices(), [9])
    assert assert_published_after(rig, SHORT).status == "aligned"


def test_a_file_that_is_never_finished_is_refused_and_can_be_mended(rig):
    """Field report 17."""
    export(rig.inbox / "a", slices())
    (rig.inbox / "a" / "IM0004").write_bytes(slices()[4][:-100])
    assert assert_published_after(rig, LONG).reason.code == "damaged_slice"
    export(rig.inbox / "a", slices(), [4])
    rig.run(35)
    assert [result.status for result in rig.results()] == ["refused", "aligned"]


@pytest.mark.parametrize(("name", "wait"), [("IM0010", LONG), ("notes.txt", SHORT)])
def test_an_empty_file_holds_up_only_a_series_whose_files_are_named_like_it(rig, name, wait):
    export(rig.inbox / "a", slices())
    (rig.inbox / "a" / name).touch()
    assert_published_after(rig, wait)


def test_another_series_stalled_in_the_same_folder_holds_up_nothing(rig):
    export(rig.inbox, slices())
    (rig.inbox / "IM0099").write_bytes(slices(1)[0][:-100])
    assert_published_after(rig, SHORT)


def test_a_file_of_full_size_that_is_still_open_is_waited_for(watched, notices):
    export(watched.inbox / "a", slices())
    notices.append((Notice.WRITING, b"a/IM0009"))
    watched.run(30)
    assert watched.results() == []
    notices.append((Notice.CLOSED, b"a/IM0009"))
    watched.run()
    assert len(watched.results()) == 1


def test_setting_a_file_s_time_is_not_taken_for_writing(watched, notices):
    export(watched.inbox / "a", slices())
    os.utime(watched.inbox / "a" / "IM0009", (1e9, 1e9))
    notices.append((Notice.WRITING, b"a/IM0009"))
    assert_published_after(watched, SHORT)


def test_a_refusal_waits_long_since_the_head_may_be_yet_to_come(rig):
    rig.worker.refuses = True
    export(rig.inbox / "a", slices())
    assert assert_published_after(rig, LONG).status == "refused"


def test_a_folder_moved_in_whole_starts_at_once_and_its_refusal_does_not_wait(watched, notices):
    watched.worker.refuses = True
    export(watched.root / "a", slices())
    (watched.root / "a").rename(watched.inbox / "a")
    notices.append((Notice.MOVED_IN, b"a"))
    watched.run()
    assert len(watched.worker.jobs) == 1
    assert_published_after(watched, SHORT)


def test_half_a_head_waits_long_even_if_moved_in_whole(watched, notices):
    export(watched.inbox / "a", slices(), range(6))
    (watched.inbox / "a").rename(watched.inbox / "b")
    notices.append((Notice.MOVED_IN, b"b"))
    assert_published_after(watched, LONG)


def test_a_zip_is_read_once_it_is_whole(rig):
    with zipfile.ZipFile(rig.root / "a.zip", "w") as archive:
        for seed in (0, 1):
            for index, content in enumerate(slices(seed)):
                archive.writestr(f"{seed}/{index}", content)
    content = (rig.root / "a.zip").read_bytes()
    (rig.inbox / "a.zip").write_bytes(content[: len(content) // 2])
    rig.run(5)
    assert rig.ledger.files.skipped() == {"damaged_file": 1}
    (rig.inbox / "a.zip").write_bytes(content)
    rig.run(5)
    assert [result.source.slices for result in rig.results()] == [SLICES, SLICES]
    assert rig.ledger.files.skipped() == {}


@pytest.mark.parametrize(("promised", "wait"), [(6, SHORT), (7, LONG)])
def test_a_count_in_the_headers_decides_for_a_part_of_a_head(rig, promised, wait):
    export(rig.inbox / "a", slices(ImagesInAcquisition=promised), range(6))
    assert_published_after(rig, wait)


def test_a_dicomdir_that_comes_last_ends_the_wait(rig):
    disc = FileSet()
    for dataset in datasets()[:6]:
        disc.add(dataset)
    disc.write(rig.inbox / "cd")
    (rig.inbox / "cd" / "DICOMDIR").rename(rig.root / "DICOMDIR")
    rig.run(20)
    assert rig.results() == []
    (rig.root / "DICOMDIR").rename(rig.inbox / "cd" / "DICOMDIR")
    rig.run(SCAN)
    assert len(rig.results()) == 1


@pytest.mark.parametrize("marker", ["a/b/DONE", "a/export.complete", "a/.done", "a.done"])
def test_a_marker_ends_both_waits(make_rig, marker):
    rig = make_rig(pacs=PACS, quiet_seconds=30)
    export(rig.inbox / "a" / "b", slices(), range(6))
    rig.run(3)
    (rig.inbox / marker).touch()
    rig.run(SCAN)
    assert rig.due_for_pacs() == rig.results()[0].job


@pytest.mark.parametrize(
    ("first", "last", "moved", "wait"),
    [
        ("ct/a/DONE", "other", False, LONG),
        ("ct/a/DONE", "other", True, 0.5),
        ("ct/DONE", "other", True, LONG),
        ("other", "DONE", False, LONG),
        ("ct/b/other", "ct/b.done", False, LONG),
    ],
)
def test_a_marker_that_is_older_or_another_export_s_proves_nothing(watched, notices, first, last, moved, wait):
    (watched.inbox / first).parent.mkdir(parents=True, exist_ok=True)
    (watched.inbox / first).touch()
    time.sleep(0.02)  # file times move in ticks
    export(watched.inbox / "ct" / "a", slices(), range(6))
    (watched.inbox / last).touch()
    if moved:
        (watched.inbox / "ct" / "a").rename(watched.inbox / "ct" / "moved")
        notices.append((Notice.MOVED_IN, b"ct/moved"))
    assert_published_after(watched, wait)


def test_a_slow_exporter_is_not_run_again_for_every_slice(rig):
    for index in range(SLICES):
        export(rig.inbox / "a", slices(), [index])
        rig.run(1.2)
    rig.run(3)
    assert [result.source.slices for result in rig.results()] == [SLICES]
    assert len(rig.worker.jobs) <= 4
