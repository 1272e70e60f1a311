"""What the scans find, what they skip, and what is not made twice."""

import errno
import os
import shutil

import pytest
from pydicom.uid import ImplicitVRLittleEndian

from appliance.service.inbox import scanner, sources
from tests.service.rig import SLICES, datasets, encode, export, slices


def fail(monkeypatch, owner, name, number):
    def failing(*_):
        raise OSError(number, os.strerror(number), "inbox/DOE^JOHN")

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize("stopped", [False, True])
def test_a_series_is_found_in_a_burst_of_small_files_with_no_event_at_all(rig, stopped):
    """Field report 18."""
    count = 20_000 if stopped else 6000
    for number in range(count):
        (rig.inbox / f"{number}.txt").write_bytes(b"junk")
    export(rig.inbox, slices())
    if stopped:
        rig.restart()
    rig.run(4)
    assert len(rig.results()) == 1
    assert rig.ledger.files.skipped() == {"not_dicom": count}


def test_a_large_folder_shows_new_files_to_a_round_and_rewritten_ones_to_a_sweep(rig, monkeypatch):
    monkeypatch.setattr(scanner, "LARGE_FOLDER", 3)
    export(rig.inbox, slices())
    rig.run(4)
    export(rig.inbox / "below", slices(1))
    (rig.inbox / "DOE").write_bytes(b"junk")
    rig.run(4)
    assert len(rig.results()) == 2 and rig.ledger.files.skipped() == {"not_dicom": 1}
    export(rig.inbox, slices(2))
    rig.run(35)
    assert len(rig.results()) == 3


def test_old_files_are_not_read_again(rig, monkeypatch):
    export(rig.inbox / "a", slices())
    (rig.inbox / "junk").write_text("junk")
    rig.run(4)
    read = []
    monkeypatch.setattr(sources, "read_file", read.append)
    rig.restart()
    rig.run(65)
    assert read == [] and rig.worker.jobs == []


def test_a_new_series_goes_before_old_ones(rig, monkeypatch):
    monkeypatch.setattr(sources, "REMEMBERED_IMAGES", 15)
    for seed in range(1, 10):
        export(rig.inbox / str(seed), slices(seed))
    rig.restart()
    rig.run(0.5)
    export(rig.inbox / "new", slices())
    rig.run(10)
    assert [job.series.uid for job in rig.worker.jobs].index(datasets()[0].SeriesInstanceUID) <= 3
    assert len(rig.results()) == 10


def test_an_outage_shows_in_health_and_work_resumes(rig, monkeypatch):
    """Field report 19."""
    export(rig.inbox / "a", slices())
    rig.run(2)
    with monkeypatch.context() as outage:
        fail(outage, os, "scandir", errno.EBUSY)
        (rig.inbox / "junk").touch()
        rig.run(70)
        assert "busy" in rig.health.problems["inbox"] and "DOE" not in rig.health.problems["inbox"]
        assert rig.states() == ["staged"]
    export(rig.inbox / "b", slices(1))
    rig.run(4)
    assert len(rig.results()) == 2 and not rig.health.problems


@pytest.mark.parametrize("looks_empty", [False, True])
def test_an_inbox_that_goes_and_returns_makes_nothing_twice(rig, looks_empty):
    """Field report 20."""
    export(rig.inbox / "a", slices())
    rig.run(4)
    rig.collect()
    rig.inbox.rename(rig.root / "away")
    if looks_empty:
        rig.inbox.mkdir()
    rig.run(40)
    assert looks_empty or "inbox" in rig.health.problems
    export(rig.root / "away" / "b", slices(1))
    (rig.root / "away").rename(rig.inbox)
    rig.run(4)
    rig.restart()
    rig.run(4)
    assert len(rig.collect()) == 2 and rig.states() == ["published"] * 2 and not rig.health.problems


@pytest.mark.parametrize("folder", ["a", ""])
@pytest.mark.parametrize("is_revision", [False, True])
def test_a_waiting_series_outlasts_a_boot_at_which_the_share_is_not_mounted_yet(rig, folder, is_revision):
    if is_revision:
        export(rig.inbox / folder, slices(), range(6))
        rig.run(62)
    export(rig.inbox / folder, slices(), range(6 * is_revision, SLICES))
    rig.run(1.5)
    rig.inbox.rename(rig.root / "away")
    rig.inbox.mkdir()
    rig.restart()
    rig.run(40)
    (rig.root / "away").rename(rig.inbox)
    rig.run(4)
    assert [result.source.slices for result in rig.results()] == [6] * is_revision + [SLICES]


@pytest.mark.parametrize("seconds", [1.1, 1.5, 2.5])
def test_a_folder_that_vanishes_is_dropped_with_a_reason(make_rig, seconds):
    """Field report 21: before its job, during it, and after."""
    rig = make_rig(attempts=1)
    export(rig.inbox / "a", slices())
    rig.run(seconds)
    shutil.rmtree(rig.inbox / "a")
    export(rig.inbox / "b", slices(1))
    rig.run(4)
    assert rig.states() == ["dropped", "published"] and not rig.leftovers()
    assert rig.ledger.recent(2)[1].reason_code == "source_vanished"


def test_a_file_that_cannot_be_read_yet_is_tried_again(rig, monkeypatch):
    export(rig.inbox / "a", slices())
    with monkeypatch.context() as denied:
        fail(denied, sources, "read_file", errno.EACCES)
        rig.run(5)
        assert "Permission denied" in rig.health.problems["inbox"]
    rig.run(5)
    assert len(rig.results()) == 1 and not rig.health.problems


def in_another_syntax():
    made = datasets()
    for dataset in made:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return [encode(dataset) for dataset in made]


def resend_half_after_deleting(inbox):
    shutil.rmtree(inbox / "a")
    export(inbox / "b", slices(), range(5))


REPEATS = {
    "rewritten": lambda inbox: export(inbox / "a", slices()),
    "copied": lambda inbox: export(inbox / "b", slices()),
    "another syntax": lambda inbox: export(inbox / "b", in_another_syntax()),
    "moved": lambda inbox: (inbox / "a").rename(inbox / "b"),
    "one deleted": lambda inbox: (inbox / "a" / "IM0003").unlink(),
    "all deleted": lambda inbox: shutil.rmtree(inbox / "a"),
    "half resent": resend_half_after_deleting,
    "rewritten in part": lambda inbox: (inbox / "a" / "IM0003").write_bytes(slices()[3][:-100]),
}


@pytest.mark.parametrize("act", REPEATS.values(), ids=REPEATS)
def test_the_same_instances_make_nothing_new_even_after_collection(rig, act):
    export(rig.inbox / "a", slices())
    rig.run(4)
    rig.collect()
    act(rig.inbox)
    rig.run(70)
    assert len(rig.worker.jobs) == 1 and rig.states() == ["published"] and rig.results() == []


def test_the_same_uids_with_other_pixels_make_a_revision(rig):
    export(rig.inbox / "a", slices())
    rig.run(4)
    export(rig.inbox / "a", slices(hu=40))
    rig.run(35)
    assert [result.revision for result in rig.results()] == [1, 2]


@pytest.mark.parametrize(
    ("attributes", "code"),
    [
        ({"ImageType": "ORIGINAL\\PRIMARY\\LOCALIZER"}, "scout"),
        ({"ImageType": "DERIVED\\SECONDARY\\MPR"}, "scanner_reformat"),
        ({"SeriesDescription": "Angio"}, "site_rule"),
    ],
)
def test_what_is_not_for_us_is_skipped_with_a_reason_on_record(make_rig, attributes, code):
    rig = make_rig(rules={"skip_descriptions": ["angio"]})
    export(rig.inbox / "a", slices(**attributes))
    rig.run(4)
    (job,) = rig.ledger.recent(9)
    assert (job.state, job.reason_code) == ("skipped", code) and job.reason and rig.worker.jobs == []


def test_a_lone_first_slice_does_not_get_its_series_skipped_for_good(rig):
    export(rig.inbox / "a", slices(), [0])
    rig.run(10)
    export(rig.inbox / "a", slices(), range(1, SLICES))
    rig.run(4)
    assert rig.states() == ["published"]


def test_odd_entries_are_harmless_and_hidden_folders_are_left_alone(make_rig, tmp_path):
    rig = make_rig(outbox=tmp_path / "inbox" / "results")
    export(rig.inbox / os.fsdecode(b"M\xfcller\n"), slices())
    export(rig.inbox / ".incoming" / "b", slices(1))
    os.mkfifo(rig.inbox / "pipe")
    (rig.inbox / "loop").symlink_to(rig.inbox)
    (rig.inbox / "dangling").symlink_to("nowhere")
    rig.run(40)
    assert rig.states() == ["published"] and not rig.health.problems
    assert rig.ledger.files.skipped() == {"not_dicom": 2}


def test_the_thinnest_series_of_an_acquisition_sets_the_axes(rig):
    for number, slice_mm in enumerate((5.0, 1.0, 3.0)):
        made = datasets(slice_mm=slice_mm, SeriesInstanceUID=f"1.2.{number}")
        export(rig.inbox / "study" / str(number), [encode(dataset) for dataset in made])
    export(rig.inbox / "other", slices(1))
    rig.run(6)
    export(rig.inbox / "study" / "late", slices(SeriesInstanceUID="1.2.9"))
    rig.run(4)
    jobs = {job.series.uid: job for job in rig.worker.jobs}
    siblings = {uid: job.sibling and job.sibling.job for uid, job in jobs.items()}
    thinnest = jobs["1.2.1"].name
    other = datasets(1)[0].SeriesInstanceUID
    assert siblings == {"1.2.1": None, "1.2.2": thinnest, "1.2.0": thinnest, "1.2.9": thinnest, other: None}
