"""TLS contexts for sending and receiving: TLS 1.2 or later, and the peer's certificate verified."""

import socket
import ssl
from typing import Any

from appliance.delivery.settings import ClientTls, ServerTls


def client_context(settings: ClientTls) -> ssl.SSLContext:
    """Raises OSError if a file is unreadable or not PEM."""
    context = ssl.create_default_context(cafile=settings.ca_file)
    # Python 3.13 turns on strict checks that many hospitals' own authorities fail. Behave alike on every Python.
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    _load_identity(context, settings)
    return context


def server_context(settings: ServerTls) -> ssl.SSLContext:
    """Raises OSError if a file is unreadable or not PEM."""
    context = _LateHandshake(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if settings.ca_file:
        context.load_verify_locations(settings.ca_file)
        context.verify_mode = ssl.CERT_REQUIRED
    _load_identity(context, settings)
    return context


def _load_identity(context: ssl.SSLContext, settings: ClientTls | ServerTls) -> None:
    if settings.certificate:
        # With no password given, OpenSSL would wait for one to be typed.
        context.load_cert_chain(settings.certificate, settings.key, password="")


class _LateHandshake(ssl.SSLContext):
    """pynetdicom shakes hands in its one accepting thread, where a silent connection would shut out all others."""

    def wrap_socket(self, sock: socket.socket, *_: Any, **__: Any) -> ssl.SSLSocket:  # type: ignore[override]
        return super().wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
