"""One association with a PACS. Every way in which it can fail becomes a LinkError that says what to do."""

import contextlib
import logging
import socket
import ssl
from collections.abc import Iterable, Iterator
from typing import cast

from pydicom import Dataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from appliance.delivery.settings import Destination
from appliance.delivery.tls import client_context

CONNECT_SECONDS = 10
SOP_CLASS_NOT_SUPPORTED = 0x0122

# pynetdicom's log lines can quote what a peer sent, patients' names included. Each fault is logged here in our words.
logging.getLogger("pynetdicom").propagate = False


class LinkError(Exception):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem}; {fix}")
        self.problem = problem
        self.fix = fix


class Link:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._socket: socket.socket | None = None

    def echo(self) -> None:
        with self.open([]) as association:
            if not association.accepted_contexts or association.send_c_echo().get("Status") != 0:
                raise LinkError("it gave no good answer to C-ECHO", "see the PACS's own log")

    @contextlib.contextmanager
    def open(self, sop_classes: Iterable[UID]) -> Iterator[Association]:
        association = self._associate(sop_classes)
        try:
            yield association
        finally:
            association.release()

    def cut(self) -> None:
        """Makes a call that is waiting for the PACS, in another thread, fail at once."""
        if self._socket:
            cut_socket(self._socket)

    def _associate(self, sop_classes: Iterable[UID]) -> Association:
        pacs = self._destination
        entity = AE(pacs.calling_ae_title)
        entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = pacs.timeout_seconds
        entity.connection_timeout = min(pacs.timeout_seconds, CONNECT_SECONDS)
        for sop_class in (Verification, *sop_classes):
            entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        try:
            tls = (client_context(pacs.tls), pacs.tls.server_name or pacs.host) if pacs.tls else None
        except OSError as error:
            raise LinkError(
                f"cannot load the TLS files ({error.strerror})", "give PEM files with no password that omline can read"
            ) from error
        self._socket = None
        try:
            association = entity.associate(
                pacs.host,
                pacs.port,
                ae_title=pacs.ae_title,
                tls_args=tls,
                evt_handlers=[(evt.EVT_CONN_OPEN, self._connected)],
            )
        except OSError as error:
            raise self._unreachable(error) from error
        if association.is_established:
            return association
        if self._socket is None:
            raise self._why_not_connected(tls)
        raise self._why_not_accepted(association)

    def _connected(self, event: evt.Event) -> None:
        self._socket = tune_socket(event, self._destination.timeout_seconds)

    def _why_not_connected(self, tls: tuple[ssl.SSLContext, str] | None) -> LinkError:
        """pynetdicom keeps the cause to itself, so connect once more to see it."""
        pacs = self._destination
        try:
            with socket.create_connection((pacs.host, pacs.port), min(pacs.timeout_seconds, CONNECT_SECONDS)) as plain:
                if tls:
                    try:
                        tls[0].wrap_socket(plain, server_hostname=tls[1]).close()
                    except ssl.SSLCertVerificationError as error:
                        return LinkError(
                            f"its certificate is not trusted ({error.verify_message})",
                            "set tls.ca_file to its authority, and tls.server_name to the name in it",
                        )
                    except OSError as error:
                        return LinkError(
                            f"the TLS handshake failed ({getattr(error, 'reason', None) or error})",
                            "check that this is its TLS port, and whether it wants tls.certificate and tls.key",
                        )
        except OSError as error:
            return self._unreachable(error)
        return LinkError("the connection failed, then worked", "check the network")

    def _unreachable(self, error: OSError) -> LinkError:
        return LinkError(
            f"cannot connect to {self._destination.host} port {self._destination.port} ({error.strerror or error})",
            "check `host`, `port`, the firewall and that the PACS is running",
        )

    def _why_not_accepted(self, association: Association) -> LinkError:
        pacs = self._destination
        register = f"check `ae_title`, and that the PACS lets {pacs.calling_ae_title} store from this box"
        if association.is_rejected and association.acceptor.primitive:
            return LinkError(f"it rejected the association ({association.acceptor.primitive.reason_str})", register)
        if association.rejected_contexts:
            return LinkError("it accepts none of our image types", register)
        return LinkError(
            "it dropped the connection or did not answer",
            "check that it accepts our tls.certificate" if pacs.tls else "check `port`, and whether it expects TLS",
        )


def tune_socket(event: evt.Event, timeout_seconds: float) -> socket.socket:
    """Left alone, pynetdicom waits for ever on a peer that stalls mid-message, and 40 ms on each delayed ACK."""
    assert event.assoc.dul.socket
    connection = cast(socket.socket, event.assoc.dul.socket.socket)
    connection.settimeout(timeout_seconds)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def cut_socket(connection: socket.socket) -> None:
    """Below TLS: an SSLSocket's own `shutdown` would drop the encryption under the thread that is using it."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def store(association: Association, image: Dataset) -> int:
    """Sends one image and gives the PACS's status."""
    accepted = {context.abstract_syntax: context.transfer_syntax[0] for context in association.accepted_contexts}
    if image.SOPClassUID not in accepted:
        return SOP_CLASS_NOT_SUPPORTED
    if accepted[image.SOPClassUID] == ImplicitVRLittleEndian:
        _relabel_implicit(image)
        image.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    answer = association.send_c_store(image) if association.is_established else Dataset()
    if "Status" not in answer:
        raise LinkError("it dropped the connection or did not answer", "see the PACS's own log")
    return int(answer.Status)


def _relabel_implicit(dataset: Dataset) -> None:
    """Values have the same bytes in both syntaxes. Converting would decode them, and spoil a mislabelled patient ID."""
    for element in dataset.elements():
        if element.VR == "SQ":
            for item in dataset[element.tag].value:
                _relabel_implicit(item)
    dataset.set_original_encoding(True, True, dataset.original_character_set)
