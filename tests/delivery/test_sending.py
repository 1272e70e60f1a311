import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest
from pydicom import dcmread
from pydicom.uid import CTImageStorage, ImplicitVRLittleEndian

from appliance.delivery import retries
from appliance.delivery.link import Link, LinkError
from appliance.delivery.queue import DeliveryQueue, summarize
from appliance.delivery.sender import Sender
from appliance.delivery.settings import Destination
from tests.delivery.results import MISLABELLED, default_uids, enqueue, scripted_pacs, uids
from tests.support.pacs import HOST, Orthanc, StoreScp, wait_for

pytestmark = pytest.mark.usefixtures("brisk")


def deliver(queue):
    with Sender(queue):
        wait_for(lambda: queue.delivered("job"))


def problem(state):
    return summarize(state)[0].problem


@pytest.mark.parametrize("server", [StoreScp, Orthanc])
def test_a_result_arrives_once_even_after_the_site_collects_it(tmp_path, server):
    with server(tmp_path) as pacs:
        queue = DeliveryQueue(tmp_path, [pacs.destination()])
        enqueue(queue, tmp_path / "job")
        expected = default_uids(tmp_path / "job")
        shutil.rmtree(tmp_path / "job")
        deliver(queue)
        enqueue(queue, tmp_path / "job")
        assert queue.delivered("job")
        assert uids(pacs.datasets()) == expected
    assert not list(tmp_path.glob("delivery/*.zip"))


@pytest.mark.parametrize(
    ("status", "settings", "products"),
    [
        ("aligned", {}, {"slabs", "summary"}),
        ("aligned", {"send": ["axial", "3d"]}, {"axial", "3d"}),
        ("partial", {}, {"notice"}),
        ("partial", {"send_partial": True}, {"slabs", "summary"}),
        ("partial", {"send": ["slabs"]}, set()),
        ("refused", {"send": ["slabs", "summary", "axial"]}, {"summary"}),
    ],
)
def test_a_pacs_gets_only_what_the_site_chose(tmp_path, status, settings, products):
    with StoreScp(tmp_path) as pacs:
        queue = DeliveryQueue(tmp_path, [pacs.destination(**settings)])
        enqueue(queue, tmp_path / "job", status)
        with Sender(queue):
            wait_for(lambda: not any(backlog.waiting for backlog in summarize(tmp_path)))
        assert {image.SeriesDescription for image in pacs.datasets()} == products


@pytest.mark.parametrize("option", ["+xe", "+xi"])
def test_identifiers_and_pixels_keep_their_bytes_in_either_syntax(tmp_path, option):
    with StoreScp(tmp_path, option) as pacs:
        queue = DeliveryQueue(tmp_path, [pacs.destination()])
        enqueue(queue, tmp_path / "job", "refused")
        deliver(queue)
        (image,) = pacs.datasets()
    assert (image.file_meta.TransferSyntaxUID == ImplicitVRLittleEndian) == (option == "+xi")
    assert image.get_item("PatientID").value == image.get_item("PatientName").value == MISLABELLED
    assert image.OtherPatientIDsSequence[0].get_item("PatientID").value == MISLABELLED
    assert image.PixelData == dcmread(tmp_path / "job/summary/summary.dcm").PixelData


def test_a_result_waits_for_its_time_without_holding_up_a_later_one(tmp_path):
    with StoreScp(tmp_path) as pacs:
        queue = DeliveryQueue(tmp_path, [pacs.destination()])
        enqueue(queue, tmp_path / "held", not_before=time.time() + 3600)
        enqueue(queue, tmp_path / "job")
        deliver(queue)
        assert uids(pacs.datasets()) == default_uids(tmp_path / "job")
    assert not queue.delivered("held")


def test_an_outage_is_named_and_then_made_good(tmp_path):
    with StoreScp(tmp_path) as pacs:
        pacs.stop()
        queue = DeliveryQueue(tmp_path, [pacs.destination()])
        enqueue(queue, tmp_path / "job")
        with Sender(queue):
            assert "Connection refused" in wait_for(lambda: problem(tmp_path))
            pacs.start()
            wait_for(lambda: queue.delivered("job"))
        assert uids(pacs.datasets()) == default_uids(tmp_path / "job")
    assert problem(tmp_path) is None


def test_a_mute_pacs_holds_up_neither_another_nor_the_stop(tmp_path):
    with socket.create_server((HOST, 0)) as mute, StoreScp(tmp_path) as pacs:
        dead = Destination(name="dead", host=HOST, port=mute.getsockname()[1], ae_title="X", timeout_seconds=3600)
        queue = DeliveryQueue(tmp_path, [dead, pacs.destination()])
        enqueue(queue, tmp_path / "job")
        with Sender(queue):
            wait_for(lambda: summarize(tmp_path)[1].sent)
        wait_for(lambda: "pacs-dead" not in {thread.name for thread in threading.enumerate()})
        assert uids(pacs.datasets()) == default_uids(tmp_path / "job")
    assert not queue.delivered("job")
    assert len(list(tmp_path.glob("delivery/*.zip"))) == 1


@pytest.mark.parametrize("options", [["--abort-during"], ["--abort-after"], ["--sleep-during", "600"]])
def test_a_pacs_that_aborts_or_stalls_mid_image_is_tried_again(tmp_path, options):
    with StoreScp(tmp_path, *options) as pacs:
        queue = DeliveryQueue(tmp_path, [pacs.destination(timeout_seconds=1)])
        enqueue(queue, tmp_path / "job", slabs=1, size=2048)
        with Sender(queue):
            assert "dropped the connection or did not answer" in wait_for(lambda: problem(tmp_path))
    assert summarize(tmp_path)[0].waiting == 1


@pytest.mark.parametrize("status", [0xB000, 0xB006, 0xB007, 0x0111])
def test_a_warning_counts_as_stored(tmp_path, logged, status):
    with scripted_pacs(lambda _: status) as (destination, offered):
        queue = DeliveryQueue(tmp_path, [destination])
        enqueue(queue, tmp_path / "job")
        deliver(queue)
    assert sorted(offered) == default_uids(tmp_path / "job")
    assert [f"{status:04X}" in fact["answer"] for fact in logged if "answer" in fact] == [True]


@pytest.mark.parametrize("status", [0xA700, 0xA7FF, 0x0110, 0x0213])
def test_a_passing_failure_resumes_at_the_image_that_failed(tmp_path, status):
    answers = iter([0, status, status])
    with scripted_pacs(lambda _: next(answers, 0)) as (destination, offered):
        queue = DeliveryQueue(tmp_path, [destination])
        enqueue(queue, tmp_path / "job")
        deliver(queue)
    assert [offered.count(uid) for uid in dict.fromkeys(offered)] == [1, 3, 1, 1]


@pytest.mark.parametrize("status", [0xA900, 0xC000, 0xCFFF, 0x0124, 0x0122, 0x1234])
def test_a_rejected_image_is_not_sent_again_until_someone_asks(tmp_path, status):
    answers = iter([0, status])
    with scripted_pacs(lambda _: next(answers, 0)) as (destination, offered):
        queue = DeliveryQueue(tmp_path, [destination])
        enqueue(queue, tmp_path / "job")
        with Sender(queue):
            wait_for(lambda: summarize(tmp_path)[0].failed)
            enqueue(queue, tmp_path / "next", "refused")
            wait_for(lambda: queue.delivered("next"))
            assert len(offered) == 5 and not queue.delivered("job")
            assert f"{status:04X}" in problem(tmp_path) and "omline retry job" in problem(tmp_path)
            assert queue.resend("job")
            wait_for(lambda: queue.delivered("job"))
    assert offered[5:] == [offered[1]]
    assert not queue.resend("job")


def test_a_result_that_is_always_deferred_lets_later_ones_past(tmp_path):
    def answer(event):
        return 0xA700 if event.request.AffectedSOPClassUID == CTImageStorage else 0

    with scripted_pacs(answer) as (destination, _):
        queue = DeliveryQueue(tmp_path, [destination])
        for stuck in "abcde":
            enqueue(queue, tmp_path / stuck)
        enqueue(queue, tmp_path / "job", "refused")
        deliver(queue)
    assert summarize(tmp_path)[0].waiting == 5


def test_a_pacs_that_takes_no_captures_still_gets_the_slabs(tmp_path):
    with scripted_pacs(lambda _: 0, sop_classes=[CTImageStorage]) as (destination, offered):
        queue = DeliveryQueue(tmp_path, [destination])
        enqueue(queue, tmp_path / "job")
        with Sender(queue):
            assert "SOP class not supported" in wait_for(lambda: problem(tmp_path))
    assert len(offered) == 3


def test_a_series_that_has_begun_is_finished_although_withdrawn(tmp_path):
    with scripted_pacs(lambda _: queue.withdraw("job") or 0) as (destination, offered):
        queue = DeliveryQueue(tmp_path, [destination])
        enqueue(queue, tmp_path / "job")
        deliver(queue)
    assert sorted(offered) == default_uids(tmp_path / "job")


def test_a_damaged_copy_is_never_sent(tmp_path):
    with StoreScp(tmp_path) as pacs:
        queue = DeliveryQueue(tmp_path, [pacs.destination()])
        enqueue(queue, tmp_path / "job", "refused")
        (spool,) = tmp_path.glob("delivery/*.zip")
        spool.write_bytes(spool.read_bytes().replace(bytes(range(100, 110)), bytes(10)))
        with Sender(queue):
            assert "damaged" in wait_for(lambda: problem(tmp_path))
        assert pacs.count() == 0


SEND_FOR_EVER = """
import pathlib, sys, threading
from appliance.delivery.queue import DeliveryQueue
from appliance.delivery.sender import Sender
from appliance.delivery.settings import Destination
with Sender(DeliveryQueue(pathlib.Path(sys.argv[1]), [Destination.model_validate_json(sys.argv[2])])):
    threading.Event().wait()
"""


def test_after_sigkill_only_the_image_in_flight_goes_again(tmp_path):
    def answer(_):
        if len(offered) == 3:
            child.kill()
            child.wait()
        return 0

    with scripted_pacs(answer) as (destination, offered):
        enqueue(DeliveryQueue(tmp_path, [destination]), tmp_path / "job", slabs=5)
        child = subprocess.Popen([sys.executable, "-c", SEND_FOR_EVER, tmp_path, destination.model_dump_json()])
        try:
            wait_for(lambda: child.poll() is not None)
        finally:
            child.kill()
        deliver(DeliveryQueue(tmp_path, [destination]))
    assert [offered.count(uid) for uid in dict.fromkeys(offered)] == [1, 1, 2, 1, 1, 1]


def test_the_delay_doubles_up_to_a_ceiling():
    assert [retries.delay_after(failures) for failures in (1, 2, 3, 5, 10**6)] == [0.05, 0.1, 0.2, 0.5, 0.5]


def test_a_wrong_ae_title_is_named(tmp_path):
    with Orthanc(tmp_path) as pacs, pytest.raises(LinkError, match="Called AE title not recognised"):
        Link(pacs.destination(ae_title="WRONG")).echo()


@pytest.mark.parametrize("server", [StoreScp, Orthanc])
def test_mutual_tls(tmp_path, identities, server):
    peer, omline = identities["peer"], identities["omline"]
    if server is StoreScp:
        pacs = StoreScp(tmp_path, *peer.dcmtk_options(trusting=omline))
    else:
        pacs = Orthanc(
            tmp_path,
            DicomTlsEnabled=True,
            DicomTlsCertificate=peer.certificate,
            DicomTlsPrivateKey=peer.key,
            DicomTlsTrustedCertificates=omline.certificate,
        )
    with pacs:
        tls = {"ca_file": peer.certificate, "certificate": omline.certificate, "key": omline.key}
        queue = DeliveryQueue(tmp_path, [pacs.destination(tls=tls)])
        enqueue(queue, tmp_path / "job", size=512)
        deliver(queue)
        assert uids(pacs.datasets()) == default_uids(tmp_path / "job")


def test_each_tls_mistake_is_named(tmp_path, identities):
    named, omline = identities["named"], identities["omline"]
    ours = {"certificate": omline.certificate, "key": omline.key}
    trust = {"ca_file": named.certificate, "server_name": "pacs.example"}
    with StoreScp(tmp_path, *named.dcmtk_options(trusting=omline)) as pacs:
        for tls, cause in [
            ({}, "certificate is not trusted"),
            ({"ca_file": named.certificate, **ours}, "mismatch"),
            (trust, "tls.certificate"),
            ({"ca_file": named.key}, "cannot load the TLS files"),
            (None, "whether it expects TLS"),
        ]:
            with pytest.raises(LinkError, match=cause):
                Link(pacs.destination(tls=tls)).echo()
        Link(pacs.destination(tls=trust | ours)).echo()


def test_tls_never_falls_back_to_plain(tmp_path):
    with StoreScp(tmp_path) as pacs, pytest.raises(LinkError, match="TLS handshake failed"):
        Link(pacs.destination(tls={}, timeout_seconds=2)).echo()
