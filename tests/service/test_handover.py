"""Who may collect a result, when it may go to a PACS, and what retention may then remove."""

import os
import shutil
import subprocess
import zipfile

import pytest

from appliance.cli.main import main
from appliance.delivery.queue import summarize
from appliance.service.config import DAY_SECONDS
from appliance.service.retention import Retainer
from appliance.service.worker.messages import Cause, Failed
from tests.service.rig import PACS, SLICES, export, slices


@pytest.fixture
def rig(make_rig):
    return make_rig(pacs=PACS, retention={"inbox_days": 1, "outbox_days": 2})


def tidy(rig, days):
    rig.now += days * DAY_SECONDS
    list(Retainer(rig.config, rig.ledger, rig.deliveries).tidy())
    return sorted(path.name for path in rig.inbox.iterdir()), len(rig.results())


def send_one(rig):
    rig.deliveries.finish(rig.deliveries.next_due("pacs", rig.now + 60))


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setfacl"), reason="needs root and acl")
@pytest.mark.parametrize(("user", "group", "rights"), [(4001, 4001, "rw"), (4002, 4000, "r"), (4003, 4003, "")])
def test_rights_given_on_the_outbox_hold_for_the_next_result(rig, user, group, rights):
    """The recipe of docs/install.md, on a service that has already been at work."""
    export(rig.inbox / "a", slices())
    rig.run(4)
    rig.collect()
    os.chown(rig.outbox, 0, 4000)
    rig.outbox.chmod(0o2750)
    if subprocess.run(["setfacl", "-m", "u:4001:rwx,d:u:4001:rwx", rig.outbox], check=False).returncode:
        pytest.skip("this file system has no ACLs")
    export(rig.inbox / "b", slices(1))
    rig.run(4)
    (result,) = rig.results()

    def may(*command):
        account = {"user": user, "group": group, "extra_groups": []}
        return not subprocess.run(command, cwd=rig.outbox, capture_output=True, check=False, **account).returncode

    assert not may("ls", ".staging")
    assert may("cat", f"{result.job}/slabs/1.dcm") == ("r" in rights)
    assert may("rm", "-rf", result.job) == ("w" in rights)


def test_sending_waits_out_the_long_time_even_if_the_site_collects_at_once(rig):
    export(rig.inbox / "a", slices())
    rig.run(59)
    (result,) = rig.collect()
    assert rig.due_for_pacs() is None
    rig.run(3)
    assert rig.due_for_pacs() == result.job


def test_a_count_lets_a_result_go_at_once(rig):
    export(rig.inbox / "a", slices(ImagesInAcquisition=SLICES))
    rig.run(4)
    assert rig.due_for_pacs() == rig.results()[0].job


def test_late_slices_hold_back_the_unsent_result_and_its_revision_withdraws_it(rig):
    export(rig.inbox / "a", slices(), range(6))
    rig.run(62)
    assert rig.due_for_pacs()
    export(rig.inbox / "a", slices(), range(6, SLICES))
    rig.run(1.3)
    assert rig.due_for_pacs() is None
    rig.run(62)
    _, second = rig.results()
    assert rig.due_for_pacs() == second.job and summarize(rig.state)[0].waiting == 1


def test_a_result_known_to_be_short_stays_back_if_its_revision_fails(rig):
    export(rig.inbox / "a", slices(), range(6))
    rig.run(62)
    rig.worker.fault = lambda job: Failed(Cause.CRASH, "The worker died.")
    export(rig.inbox / "a", slices(), range(6, SLICES))
    rig.run(20)
    assert rig.states() == ["published", "failed"] and rig.due_for_pacs() is None


def test_a_mere_resend_does_not_keep_a_result_from_the_pacs(rig):
    export(rig.inbox / "a", slices())
    rig.run(4)
    (result,) = rig.collect()
    export(rig.inbox / "b", slices())
    rig.run(1.3)
    rig.restart()
    rig.run(60)
    assert rig.due_for_pacs() == result.job


def test_retry_of_what_a_pacs_rejected_sends_it_again_and_makes_nothing_new(rig, capsys):
    export(rig.inbox / "a", slices())
    rig.run(62)
    rig.deliveries.fail(rig.deliveries.next_due("pacs", rig.now), "rejected")
    (result,) = rig.results()
    assert main(["retry", result.job, "--state", str(rig.state)]) == 0 and "PACS" in capsys.readouterr().out
    rig.run(4)
    assert rig.due_for_pacs() == result.job and len(rig.worker.jobs) == 1


def test_retention_removes_only_what_was_delivered_and_only_when_old(rig):
    for seed, name in enumerate(("sent/deep", "unsent")):
        export(rig.inbox / name, slices(seed))
        rig.run(4)
    (rig.outbox / "the site's own").mkdir()
    rig.results = lambda: list(rig.outbox.glob("*/result.json"))
    send_one(rig)
    assert tidy(rig, 0.9) == (["sent", "unsent"], 2)
    assert tidy(rig, 0.2) == (["unsent"], 2)
    assert tidy(rig, 1) == (["unsent"], 1)
    assert (rig.outbox / "the site's own").exists() and not rig.leftovers()
    rig.run(70)
    assert rig.states() == ["published"] * 2


def test_retention_keeps_refused_series_strangers_changed_files_and_zips_with_more_in_them(make_rig):
    rig = make_rig(retention={"inbox_days": 0}, long_quiet_seconds=2)
    export(rig.inbox / "good", slices())
    (rig.inbox / "good" / "notes.txt").write_text("keep")
    with zipfile.ZipFile(rig.inbox / "mixed.zip", "w") as archive:
        for index, content in enumerate([*slices(1), *slices(2, ImageType="ORIGINAL\\PRIMARY\\LOCALIZER")]):
            archive.writestr(str(index), content)
    export(rig.inbox / "refused", slices(3), [0, 1, 7, 8])
    rig.run(6)
    (rig.inbox / "good" / "IM0000").write_bytes(slices(4)[0] + b"\0\0")
    assert tidy(rig, 1) == (["good", "mixed.zip", "refused"], 3)
    assert sorted(path.name for path in (rig.inbox / "good").iterdir()) == ["IM0000", "notes.txt"]


@pytest.mark.parametrize(("send_partial", "left"), [(False, (["a"], 1)), (True, ([], 0))])
def test_a_notice_at_the_pacs_is_not_the_delivery_of_a_partial_result(make_rig, send_partial, left):
    rig = make_rig(pacs=[PACS[0] | {"send_partial": send_partial}], retention={"inbox_days": 1, "outbox_days": 1})
    rig.worker.status = "partial"
    export(rig.inbox / "a", slices())
    rig.run(4)
    send_one(rig)
    assert tidy(rig, 2) == left


def test_by_default_nothing_is_ever_removed(make_rig):
    rig = make_rig(pacs=PACS)
    export(rig.inbox / "a", slices())
    rig.run(4)
    send_one(rig)
    assert tidy(rig, 9999) == (["a"], 1)
