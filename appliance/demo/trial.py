"""The real service, started on folders of its own for as long as one export takes."""

import ctypes
import itertools
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from appliance.errors import UsageError
from appliance.service.health import read_health
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.record import JobRecord

PR_SET_PDEATHSIG = 1
POLL_SECONDS = 0.1
PATIENCE_SECONDS = 900
"""Building a TensorRT engine for the first time can take minutes."""
STOP_SECONDS = 30

Found = TypeVar("Found")


@dataclass(frozen=True)
class Trial:
    inbox: Path
    outbox: Path
    state: Path
    log: Path

    @classmethod
    def under(cls, out: Path) -> "Trial":
        """In a new numbered folder, so that nothing that was there is read, changed or removed."""
        try:
            out.mkdir(parents=True, exist_ok=True)
            folder = next(path for n in itertools.count(1) if not (path := out / f"run-{n}").exists())
            trial = cls(folder / "inbox", folder / "outbox", folder / "state", folder / "service.log")
            for new in (folder, trial.inbox, trial.outbox):
                new.mkdir()
        except OSError as error:
            raise UsageError(f"cannot make a folder in {out}: {error.strerror}; choose another with --out") from None
        return trial

    @contextmanager
    def serving(self, options: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
        folders = [f"--inbox={self.inbox}", f"--outbox={self.outbox}", f"--state={self.state}"]
        prctl = ctypes.CDLL(None).prctl
        with self.log.open("wb") as log:
            service = subprocess.Popen(
                [sys.executable, "-P", "-m", "appliance", "serve", *folders, *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),  # it stops even if the demo is killed
            )
        try:
            yield service
        finally:
            service.terminate()
            try:
                service.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                service.kill()
                service.wait()

    def wait_until_ready(self, service: subprocess.Popen[bytes]) -> str:
        """Returns the name of the engine."""
        return self.wait(service, lambda: read_health(self.state).engine)

    def wait_for_job(self, service: subprocess.Popen[bytes]) -> JobRecord:
        """The first job to end, with a result or without."""
        with Ledger(self.state) as ledger:
            return self.wait(service, lambda: next(iter(ledger.recent(1)), None))

    def wait(
        self, service: subprocess.Popen[bytes], look: Callable[[], Found | None], poll_seconds: float = POLL_SECONDS
    ) -> Found:
        """The first answer of `look` that is not None. Raises if the service stops or pauses before that."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (found := look()) is None:
            if service.poll() is not None:
                last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("omline: ")
                fault = UsageError if service.returncode == 2 else ChildProcessError
                raise fault(f"the service stopped: {last_words or f'status {service.returncode}'}")
            health = read_health(self.state)
            if health.condition == "paused":
                raise ChildProcessError(f"the service has paused: {' '.join(health.problems.values())}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"the service gave no answer in {PATIENCE_SECONDS} s; see {self.log}")
            time.sleep(poll_seconds)
        return found
