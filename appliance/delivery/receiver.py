"""The optional C-STORE receiver, for consoles that cannot export to a folder. It only writes files into the inbox."""

import contextlib
import hashlib
import logging
import shutil
import socket
import ssl
import threading
import uuid
import weakref
from pathlib import Path
from typing import Self

from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from appliance.delivery.link import cut_socket, tune_socket
from appliance.delivery.settings import ReceiverSettings
from appliance.delivery.tls import server_context
from appliance.errors import UsageError
from appliance.outbox.publish import sync
from appliance.service.logs import describe, log

RECEIVED = "received"
MAX_ASSOCIATIONS = 8
MAX_OBJECT_BYTES = 1 << 30
"""An object is held in memory while it arrives. This is an Enhanced CT of 2,000 frames."""
MAX_REQUEST_BYTES = 1 << 20
"""What a peer may send before it is known to be on the list."""
TIMEOUT_SECONDS = 60

# In order of preference. With uncompressed first, a console that offers several is never asked for a lossy one.
TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.JPEG2000,
    uid.JPEGLSNearLossless,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000


class Receiver:
    def __init__(self, settings: ReceiverSettings, inbox: Path, min_free_bytes: int) -> None:
        self._settings = settings
        self._inbox = inbox
        self._min_free_bytes = min_free_bytes
        self._connections: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._closing = False
        self._lock = threading.Lock()
        entity = self._entity = AE(settings.ae_title)
        entity.require_called_aet = True
        entity.require_calling_aet = list(settings.allowed_ae_titles)
        entity.maximum_associations = MAX_ASSOCIATIONS
        entity.maximum_pdu_size = 1 << 18
        entity.acse_timeout = entity.network_timeout = TIMEOUT_SECONDS
        entity.add_supported_context(Verification)
        # A console sends scouts and dose reports with the study and shows an error if they bounce. Intake skips them.
        for context in AllStoragePresentationContexts:
            entity.add_supported_context(str(context.abstract_syntax), TRANSFER_SYNTAXES)

    def __enter__(self) -> Self:
        settings = self._settings
        with contextlib.suppress(OSError):  # the inbox may be away, and is reported as such elsewhere
            for cut_short in (self._inbox / RECEIVED).glob(".*.part"):
                cut_short.unlink()
        try:
            context = server_context(settings.tls) if settings.tls else None
        except OSError as error:
            raise UsageError(
                f"receiver.tls: cannot load the files ({error.strerror}); give PEM files with no password"
            ) from error
        try:
            self._entity.start_server(
                (settings.host, settings.port),
                block=False,
                ssl_context=context,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, self._connected),
                    (evt.EVT_REJECTED, self._rejected),
                    (evt.EVT_C_STORE, self._store),
                ],
            )
        except OSError as error:
            # Not a UsageError: after a reboot the address may come up late, and systemd should try again.
            raise OSError(
                f"the receiver cannot listen on {settings.host} port {settings.port} ({error.strerror}); "
                "check receiver.host and receiver.port"
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        # An abort would wait for a sender that has stalled mid-message or mid-handshake.
        with self._lock:
            self._closing = True
            for connection in self._connections:
                cut_socket(connection)
        self._entity.shutdown()

    def _connected(self, event: evt.Event) -> None:
        connection = tune_socket(event, TIMEOUT_SECONDS)
        with self._lock:
            self._connections.add(connection)
            if self._closing:
                cut_socket(connection)
        _limit_input(event)
        if isinstance(connection, ssl.SSLSocket):
            try:
                connection.do_handshake()
            except OSError as error:
                _turn_away(event, f"the TLS handshake failed ({error})")
                connection.close()

    def _rejected(self, event: evt.Event) -> None:
        if answer := event.assoc.acceptor.primitive:
            _turn_away(event, answer.reason_str)

    def _store(self, event: evt.Event) -> int:
        try:
            series_uid = str(event.dataset.get("SeriesInstanceUID"))
        except Exception:
            _turn_away(event, "the object is not readable DICOM")
            return CANNOT_UNDERSTAND
        content = event.encoded_dataset()
        try:
            if shutil.disk_usage(self._inbox).free - len(content) < self._min_free_bytes:
                _turn_away(event, "the inbox's disk is low; free some space")
                return OUT_OF_RESOURCES
            # Hashes, so nothing that a sender chose becomes a path, a resend is the same file and none is overwritten.
            self._keep(content, self._inbox / RECEIVED / _digest(series_uid.encode()) / f"{_digest(content)}.dcm")
        except OSError as error:
            _turn_away(event, f"cannot write to the inbox ({describe(error)})")
            return OUT_OF_RESOURCES
        return SUCCESS

    def _keep(self, content: bytes, path: Path) -> None:
        """The sender may delete its copy once it is answered, so the file and its name are on disk by then."""
        folders = (path.parent.parent, path.parent)
        for folder in folders:
            folder.mkdir(exist_ok=True)
        if not path.exists():
            part = self._inbox / RECEIVED / f".{uuid.uuid4().hex}.part"
            try:
                part.write_bytes(content)
                sync(part)
                part.rename(path)
            finally:
                part.unlink(missing_ok=True)
        for folder in (self._inbox, *folders):
            sync(folder)


def _turn_away(event: evt.Event, problem: str) -> None:
    peer = event.assoc.requestor
    log(logging.WARNING, "receiver_refused", ae_title=peer.ae_title or None, address=peer.address, problem=problem)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _limit_input(event: evt.Event) -> None:
    """pynetdicom buffers whatever length a peer announces. Drop the connection before reading too much."""
    association, transport = event.assoc, event.assoc.dul.socket
    assert transport
    receive, taken = transport.recv, 0

    def limited(nr_bytes: int) -> bytearray:
        nonlocal taken
        taken += nr_bytes
        limit = MAX_OBJECT_BYTES if association.is_established else MAX_REQUEST_BYTES
        if taken > limit:
            _turn_away(event, f"a message is over the limit of {limit >> 20} MiB")
            raise OSError("message too large")
        return receive(nr_bytes)

    def answered(_: evt.Event) -> None:
        nonlocal taken
        taken = 0

    transport.recv = limited  # type: ignore[method-assign]
    association.bind(evt.EVT_DIMSE_SENT, answered)
