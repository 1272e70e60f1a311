"""One service to a state folder. The kernel lets go of the lock however the service ends."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from appliance.errors import UsageError

LOCK_FILE = "lock"
TRIES, PAUSE_SECONDS = 10, 0.05
"""`is_locked` holds the lock for an instant, which must not turn a starting service away."""


@contextmanager
def sole_service(state: Path) -> Iterator[None]:
    with (state / LOCK_FILE).open("ab") as file:
        for _ in range(TRIES):
            if _take(file, fcntl.LOCK_EX):
                break
            time.sleep(PAUSE_SECONDS)
        else:
            raise UsageError(f"another `omline serve` is already using {state}; stop it, or give another --state")
        yield


def is_locked(state: Path) -> bool:
    try:
        with (state / LOCK_FILE).open("rb") as file:
            return not _take(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _take(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
