import contextlib
import socket
import subprocess

import pytest
from pydicom import dcmread

from appliance.delivery import receiver
from appliance.delivery.receiver import Receiver
from appliance.delivery.settings import ReceiverSettings
from tests.delivery.results import MISLABELLED, write_image
from tests.support.pacs import HOST, free_port, storescu, tool


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def image(tmp_path):
    return write_image(tmp_path / "sent/a.dcm", "head")


@contextlib.contextmanager
def receiving(inbox, min_free_bytes=0, port=None, **settings):
    port = port or free_port()
    with Receiver(ReceiverSettings(host=HOST, port=port, allowed_ae_titles=["CT1"], **settings), inbox, min_free_bytes):
        yield port


def files(inbox):
    return [path for path in inbox.rglob("*") if path.is_file()]


@pytest.mark.parametrize("syntax", ["--propose-little", "--propose-implicit"])
def test_an_image_is_kept_whole_and_a_resend_touches_nothing(inbox, image, syntax):
    with receiving(inbox) as port:
        assert "Response (Success)" in storescu(port, [image], syntax).stdout
        (kept,) = files(inbox)
        first = kept.stat().st_mtime_ns
        assert "Response (Success)" in storescu(port, [image], syntax).stdout
    assert files(inbox) == [kept] and kept.stat().st_mtime_ns == first
    assert dcmread(kept).get_item("PatientID").value == MISLABELLED
    assert dcmread(kept).PixelData == dcmread(image).PixelData


def test_a_second_content_under_one_uid_overwrites_nothing(tmp_path, inbox):
    sent = [write_image(tmp_path / f"sent/{name}.dcm", name, SOPInstanceUID="1.2.3.4") for name in "ab"]
    with receiving(inbox) as port:
        storescu(port, sent)
    assert {dcmread(path).SeriesDescription for path in files(inbox)} == {"a", "b"}


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_uid_is_never_a_path(tmp_path, inbox):
    sent = write_image(tmp_path / "sent/a.dcm", "head", SOPInstanceUID="../../a", SeriesInstanceUID="../../b")
    with receiving(inbox) as port:
        assert "Response (Success)" in storescu(port, [sent]).stdout
    (kept,) = files(inbox)
    assert set(files(tmp_path)) == {sent, kept} and kept.parent.parent == inbox / "received"


def test_the_file_and_its_name_are_synced_before_the_answer(inbox, image, monkeypatch):
    synced = []
    monkeypatch.setattr(receiver, "sync", lambda path: synced.append(path.stat().st_ino))
    with receiving(inbox) as port:
        storescu(port, [image])
    (kept,) = files(inbox)
    assert synced == [path.stat().st_ino for path in (kept, inbox, kept.parent.parent, kept.parent)]


@pytest.mark.parametrize("titles", [{"calling": "OTHER"}, {"called": "OTHER"}])
def test_an_unlisted_ae_title_is_turned_away_on_record(inbox, image, logged, titles):
    with receiving(inbox) as port:
        assert "Association Rejected" in storescu(port, [image], **titles).stdout
    assert not files(inbox) and "AE title not recognised" in logged[0]["problem"]


def test_a_listed_console_can_echo(inbox):
    with receiving(inbox) as port:
        assert subprocess.run([tool("echoscu"), "-aet", "CT1", "-aec", "OMLINE", HOST, str(port)]).returncode == 0


def test_a_low_disk_tells_the_sender_to_keep_its_image(inbox, image):
    with receiving(inbox, min_free_bytes=1 << 62) as port:
        assert "OutOfResources" in storescu(port, [image]).stdout
    assert not files(inbox)


def test_half_a_file_that_a_kill_left_is_removed_at_the_start(inbox):
    (inbox / "received").mkdir()
    (inbox / "received/.a.part").touch()
    with receiving(inbox):
        assert not files(inbox)


def test_a_missing_inbox_is_not_made_anew(inbox, image):
    with receiving(inbox) as port:
        inbox.rmdir()
        assert "OutOfResources" in storescu(port, [image]).stdout
    assert not inbox.exists()


def test_the_size_limit_is_for_each_object(tmp_path, inbox, logged, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_OBJECT_BYTES", 1 << 20)
    sent = [write_image(tmp_path / f"sent/{n}.dcm", "head", size=size) for n, size in enumerate([512, 512, 512, 1024])]
    with receiving(inbox) as port:
        assert storescu(port, sent).stdout.count("Response (Success)") == 3
    assert len(files(inbox)) == 3 and "over the limit of 1 MiB" in logged[0]["problem"]


def test_mutual_tls_takes_only_trusted_senders_while_a_connection_idles(inbox, image, identities, monkeypatch):
    monkeypatch.setattr(receiver, "TIMEOUT_SECONDS", 3600)
    peer, omline = identities["peer"], identities["omline"]
    tls = {"certificate": omline.certificate, "key": omline.key, "ca_file": peer.certificate}
    with socket.socket() as idle, receiving(inbox, tls=tls) as port:
        idle.connect((HOST, port))
        storescu(port, [image])
        storescu(port, [image], *identities["named"].dcmtk_options(trusting=omline))
        assert not files(inbox)
        assert "Response (Success)" in storescu(port, [image], *peer.dcmtk_options(trusting=omline)).stdout
    assert len(files(inbox)) == 1


def test_a_port_in_use_is_named(inbox):
    with receiving(inbox) as port, pytest.raises(OSError, match="already in use"), receiving(inbox, port=port):
        pass
