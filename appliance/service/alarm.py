"""Lets the loop sleep until the worker speaks, a file event comes or a signal asks for a stop."""

import contextlib
import signal
import socket
from multiprocessing.connection import Connection, wait
from typing import Self

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Alarm:
    def __enter__(self) -> Self:
        self.stopping = False
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._handlers = {number: signal.signal(number, self._stop) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._bell.close()
        self._ear.close()

    def wake(self) -> None:
        """From any thread."""
        with contextlib.suppress(OSError):
            self._bell.send(b"!")

    def sleep(self, seconds: float, worker: Connection | None) -> None:
        if self._ear in wait([self._ear, worker] if worker else [self._ear], seconds):
            self._ear.recv(1 << 16)

    def _stop(self, *_: object) -> None:
        self.stopping = True
        self.wake()
