"""The `[[pacs]]` and `[receiver]` tables of the config file."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, FilePath, model_validator

from appliance.section import Section

Product = Literal["slabs", "summary", "axial", "3d"]


def _check_ae_title(title: str) -> str:
    title = title.strip(" ")
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title):
        raise ValueError("an AE title is 1 to 16 ASCII characters, without a backslash")
    return title


def _check_host(host: str) -> str:
    if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,7}", host, re.ASCII):
        raise ValueError("give a host name or an IP address alone; the port has its own key")
    return host


AeTitle = Annotated[str, AfterValidator(_check_ae_title)]
Host = Annotated[str, AfterValidator(_check_host)]
Port = Annotated[int, Field(ge=1, le=65535)]


class ClientTls(Section):
    """The PACS's certificate and name are always verified."""

    ca_file: FilePath | None = None
    """Whom to trust, in place of the system's authorities. A self-signed PACS certificate goes here."""
    server_name: Host | None = None
    """The name in the PACS's certificate, where that is not `host`."""
    certificate: FilePath | None = None
    key: FilePath | None = None

    @model_validator(mode="after")
    def _key_needs_certificate(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("`key` needs its `certificate`")
        return self


class Destination(Section):
    """One PACS."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,31}$")
    """What the queue, the logs and the metrics call it."""
    host: Host
    port: Port = 104
    ae_title: AeTitle
    calling_ae_title: AeTitle = "OMLINE"
    send: tuple[Product, ...] = Field(default=("slabs", "summary"), min_length=1)
    send_partial: bool = False
    timeout_seconds: float = Field(default=30, gt=0, le=3600)
    tls: ClientTls | None = None


def _check_names(destinations: tuple[Destination, ...]) -> tuple[Destination, ...]:
    if len({destination.name for destination in destinations}) < len(destinations):
        raise ValueError("each [[pacs]] needs a `name` of its own")
    return destinations


Destinations = Annotated[tuple[Destination, ...], AfterValidator(_check_names)]


class ServerTls(Section):
    certificate: FilePath
    key: FilePath | None = None
    ca_file: FilePath | None = None
    """If given, a sender must show a certificate that it vouches for."""


class ReceiverSettings(Section):
    """The C-STORE receiver runs only if this table is in the config."""

    host: Host
    """The address of this box to listen on."""
    port: Port = 11112
    ae_title: AeTitle = "OMLINE"
    allowed_ae_titles: tuple[AeTitle, ...] = Field(min_length=1)
    tls: ServerTls | None = None
