"""The real `omline serve`, on folders of its own and with no PACS, and what it costs the machine."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from appliance.demo.trial import Trial

POLL_SECONDS = 0.01


class Service:
    def __init__(self, trial: Trial, process: subprocess.Popen[bytes]) -> None:
        self.inbox = trial.inbox
        self._trial = trial
        self._process = process

    def wait_for_results(self, count: int) -> list[Path]:
        def look() -> list[Path] | None:
            folders = [folder for folder in self._trial.outbox.iterdir() if not folder.name.startswith(".")]
            return folders if len(folders) >= count else None

        return self._trial.wait(self._process, look, POLL_SECONDS)

    def cpu_seconds(self) -> float:
        return self._total(lambda process: sum(process.cpu_times()[:4]))  # its own and its ended children's

    def peak_bytes(self) -> int:
        """The sum of each process's own peak, which the kernel keeps. Shared libraries count more than once."""
        return int(self._total(_peak_resident_bytes))

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        parent, total = psutil.Process(self._process.pid), 0.0
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess, FileNotFoundError):
                total += measure(process)
        return total


@contextmanager
def running_service(folder: Path, quiet_seconds: float, options: Sequence[str]) -> Iterator[Service]:
    """A series that looks incomplete gets no longer wait than any other: waiting is not what is measured."""
    trial = Trial.under(folder)
    config = folder / "omline.toml"
    config.write_text(f"quiet_seconds = {quiet_seconds}\nlong_quiet_seconds = {quiet_seconds}\nmin_free_mb = 0\n")
    with trial.serving([f"--config={config}", *options]) as process:
        trial.wait_until_ready(process)
        yield Service(trial, process)


def _peak_resident_bytes(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM:"))
