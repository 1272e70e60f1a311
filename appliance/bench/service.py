"""The real `omline serve` in a child process, on folders of its own and with no PACS."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from appliance.service.health import read_health

POLL_SECONDS = 0.005
PATIENCE_SECONDS = 900
"""Enough for a first TensorRT build, or 2,000 slices on a slow machine."""
STOP_SECONDS = 30


class Service:
    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self.inbox, self.outbox, self.state = folder / "inbox", folder / "outbox", folder / "state"
        self._process = process
        self._log = folder / "log"

    def wait_until_ready(self) -> None:
        self._wait(lambda: read_health(self.state).condition in ("ok", "degraded"), "start")

    def results(self) -> list[Path]:
        return [folder for folder in self.outbox.iterdir() if not folder.name.startswith(".")]

    def wait_for_results(self, count: int) -> list[Path]:
        self._wait(lambda: len(self.results()) >= count, "publish a result")
        return self.results()

    def cpu_seconds(self) -> float:
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    def peak_bytes(self) -> int:
        """The sum of each process's own peak, which the kernel keeps. Shared libraries count more than once."""
        return int(self._total(_peak_resident_bytes))

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        parent, total = psutil.Process(self._process.pid), 0.0
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess, FileNotFoundError):
                total += measure(process)
        return total

    def _wait(self, done: Callable[[], bool], action: str) -> None:
        began = checked = time.monotonic()
        while not done():
            time.sleep(POLL_SECONDS)
            if time.monotonic() - checked < 1:
                continue
            checked = time.monotonic()
            if self._process.poll() is not None:
                last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise ChildProcessError(f"the service stopped: {last.removeprefix('omline: ')}")
            if (health := read_health(self.state)).condition == "paused":
                raise ChildProcessError(f"the service is paused: {' '.join(health.problems.values())}")
            if checked - began > PATIENCE_SECONDS:
                raise TimeoutError(f"the service did not {action} in {PATIENCE_SECONDS} s")


@contextmanager
def running_service(folder: Path, quiet_seconds: float, options: Sequence[str]) -> Iterator[Service]:
    """A series that looks incomplete gets no longer wait than any other: waiting is not what is measured."""
    for name in ("inbox", "outbox", "state"):
        (folder / name).mkdir(parents=True)
    config = folder / "omline.toml"
    config.write_text(
        'inbox = "inbox"\noutbox = "outbox"\nstate = "state"\nmin_free_mb = 0\n'
        f"quiet_seconds = {quiet_seconds}\nlong_quiet_seconds = {quiet_seconds}\n"
    )
    command = [sys.executable, "-P", "-m", "appliance", "serve", "--config", str(config), *options]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            service = Service(process, folder)
            service.wait_until_ready()
            yield service
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def _peak_resident_bytes(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM:"))
