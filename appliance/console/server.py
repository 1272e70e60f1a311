"""Serves the console from threads of the service."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from waitress import create_server, wasyncore

from appliance.console.access_token import TOKEN_FILE
from appliance.console.app import LARGEST_BODY_BYTES, create_app
from appliance.errors import UsageError
from appliance.service.config import Config
from appliance.service.logs import log

LARGEST_HEADERS_BYTES = 32_768
IDLE_CONNECTION_SECONDS = 30
THREADS = 4


@contextmanager
def serving(config: Config) -> Iterator[None]:
    settings = config.console
    assert settings is not None
    app = create_app(config)
    sockets: dict[int, Any] = {}
    try:
        server = create_server(
            app,
            map=sockets,
            host=settings.host,
            port=settings.port,
            threads=THREADS,
            ident="omline",
            max_request_body_size=LARGEST_BODY_BYTES,
            max_request_header_size=LARGEST_HEADERS_BYTES,
            channel_timeout=IDLE_CONNECTION_SECONDS,
            asyncore_use_poll=True,
        )
    except ValueError:
        raise UsageError(f"`console.host` must be an address or name of this machine, not {settings.host!r}") from None
    except OSError as error:  # no UsageError, after which systemd gives up: a port may come free, an address come up
        raise OSError(f"the console cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None

    stopping = threading.Event()

    def serve() -> None:
        while not stopping.is_set():
            wasyncore.loop(timeout=0.5, use_poll=True, map=sockets, count=1)

    thread = threading.Thread(target=serve, name="console", daemon=True)
    thread.start()
    token_in = "the config file" if settings.token else config.state / TOKEN_FILE
    log(logging.INFO, "console", host=settings.host, port=settings.port, token_in=token_in)
    try:
        yield
    finally:
        stopping.set()
        thread.join()
        server.task_dispatcher.shutdown()
        wasyncore.close_all(sockets)
