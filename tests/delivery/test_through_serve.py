"""From a console's C-STORE or export, through the real `omline serve`, to real PACS."""

import shutil

from pydicom import dcmread
from pydicom.uid import SecondaryCaptureImageStorage

from appliance.delivery.queue import summarize
from tests.delivery.results import default_uids, uids
from tests.support.heads import write_head
from tests.support.pacs import HOST, Orthanc, StoreScp, free_port, storescu
from tests.support.service import Service


def test_in_and_out_over_tls_with_one_pacs_down_across_a_kill(tmp_path, identities):
    peer, omline = identities["peer"], identities["omline"]
    tls = f'ca_file = "{peer.certificate}"\ncertificate = "{omline.certificate}"\nkey = "{omline.key}"\n'
    port = free_port()
    receiver = f'[receiver]\nhost = "{HOST}"\nport = {port}\nallowed_ae_titles = ["CT1"]\n[receiver.tls]\n{tls}'
    with StoreScp(tmp_path, *peer.dcmtk_options(trusting=omline)) as secure, Orthanc(tmp_path) as down:
        down.stop()
        config = f"{down.toml('down')}{secure.toml('secure')}[pacs.tls]\n{tls}{receiver}"
        with Service(tmp_path, config, quiet_seconds=2, long_quiet_seconds=4) as service:
            sent = storescu(port, write_head(tmp_path / "console"), *peer.dcmtk_options(trusting=omline))
            assert sent.returncode == 0, sent.stdout
            # On a busy machine the console may pause for long enough to make an earlier revision.
            (result,) = service.wait_for(lambda: [r for r in service.wait_for_results(1) if r.source.slices == 60])
            assert result.status == "aligned"
            expected = default_uids(service.outbox / result.job)
            shutil.rmtree(service.outbox / result.job)

            service.wait_for(lambda: not summarize(service.state)[1].waiting)
            service.wait_for(lambda: "Connection refused" in " ".join(service.health().problems.values()))
            assert service.health().condition == "degraded"
            service.kill()
            down.start()
            service.start()
            service.wait_for(lambda: not summarize(service.state)[0].waiting and service.health().condition == "ok")
        for pacs in (secure, down):
            assert [uid for uid in uids(pacs.datasets()) if uid in expected] == expected
    source = dcmread(next((tmp_path / "console").iterdir()))
    assert source.PatientID not in service.log() and str(source.PatientName) not in service.log()


def test_a_superseded_result_is_never_sent_and_a_partial_one_gives_a_notice(tmp_path):
    with StoreScp(tmp_path) as pacs, Service(tmp_path, pacs.toml(), long_quiet_seconds=3600) as service:
        last = write_head(service.prepare("a"))[0]
        late = last.rename(tmp_path / "late.dcm")
        service.move_in("a")
        service.wait_for_results(1)
        assert summarize(service.state)[0].waiting == 1 and pacs.count() == 0

        late.rename(service.inbox / "a" / late.name)
        (service.inbox / "a/done").touch()
        _, revision = service.wait_for_results(2)
        service.wait_for(lambda: summarize(service.state)[0].sent)
        assert summarize(service.state)[0].waiting == 0
        whole = default_uids(service.outbox / revision.job)
        assert uids(pacs.datasets()) == whole

        for low_slice in write_head(service.prepare("b"), (0, 6, 9), seed=1)[:25]:
            low_slice.unlink()
        (service.prepare("b") / "done").touch()
        service.move_in("b")
        assert service.wait_for_results(3)[2].status == "partial"
        service.wait_for(lambda: summarize(service.state)[0].sent == 2)
        (notice,) = [image for image in pacs.datasets() if image.SOPInstanceUID not in whole]
        assert notice.SOPClassUID == SecondaryCaptureImageStorage
