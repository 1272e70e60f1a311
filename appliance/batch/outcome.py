"""How each series ended, and what the user sees of it: a bar on a terminal, and a line or two for each."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

from appliance.intake.completeness import completeness
from appliance.intake.discover import Found
from appliance.intake.series import Series
from appliance.outbox.result import Result

FILES_NAMED = 10
"""Of files that could not be read; the rest are counted."""
BAR = "{desc} {n_fmt}/{total_fmt} {bar} {elapsed}<{remaining}{postfix}"

Item = TypeVar("Item")

tqdm.set_lock(threading.RLock())  # its default lock starts a helper process


class Outcome(NamedTuple):
    series: Series
    result: Result | None = None
    folder: Path | None = None
    """None if nothing was published."""
    fault: str | None = None
    seconds: float | None = None
    """None if an earlier run did the work."""

    @property
    def status(self) -> str:
        return self.result.status if self.result else "failed"


class Progress:
    def __init__(self, began: float) -> None:
        self.outcomes: list[Outcome] = []
        self._began = began
        self._bar: Any = None
        self._muted = False
        self._skipped = 0
        self._lock = threading.Lock()

    def reading(self, items: Iterable[Item], total: int) -> Iterable[Item]:
        return tqdm(items, "reading headers", total, leave=False, disable=None, bar_format=BAR, delay=0.5)

    def begin(self, found: Found, total: int) -> None:
        for line in skip_lines(found):
            self._say(f"skipped  {line}")
        for series in found.series:
            if (listed := found.listed.get(series.uid)) and (lacking := completeness(series, listed).lacking):
                self._say(f"warning  {_label(series)}: {lacking}")
        self._skipped = sum(1 for series in found.series if series.skip)
        self._bar = tqdm(desc="aligning", total=total, leave=False, disable=None, bar_format=BAR)

    def stage(self, name: str) -> None:
        self._bar.set_postfix_str(name)

    def finished(self, outcome: Outcome) -> None:
        with self._lock:
            if not self._muted:
                self.outcomes.append(outcome)
                for line in _outcome_lines(outcome):
                    self._say(line)
                self._bar.update()

    def mute(self) -> None:
        """Jobs that are stopped on purpose are not reported as faults."""
        self._muted = True

    def end(self) -> None:
        self._bar.close()
        counts = Counter(outcome.status for outcome in self.outcomes) + Counter(skipped=self._skipped)
        if counts:
            parts = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
            self._say(f"{parts} in {time.perf_counter() - self._began:.1f} s")

    def _say(self, line: str) -> None:
        tqdm.write(printable(line), sys.stdout)
        sys.stdout.flush()


def skip_lines(found: Found) -> list[str]:
    lines = [f"{_label(series)}: {series.skip.message}" for series in found.series if series.skip]
    junk = [skip for skip in found.skips if skip.reason.code == "not_dicom"]
    named = [skip for skip in found.skips if skip.reason.code != "not_dicom" or len(junk) == 1]
    lines += [f"{skip.location}: {skip.reason.message}" for skip in named[:FILES_NAMED]]
    if len(named) > FILES_NAMED:
        lines.append(f"{len(named) - FILES_NAMED} more files that could not be read")
    if len(junk) > 1:
        lines.append(f"{len(junk)} files that are not DICOM")
    return lines


def printable(text: str) -> str:
    """Descriptions and file names may hold terminal escapes, or bytes that are not text."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _outcome_lines(outcome: Outcome) -> Sequence[str]:
    head, result = f"{outcome.status:<8} {_label(outcome.series)}", outcome.result
    if result is None:
        return [f"{head}: {outcome.fault}"]
    parts = []
    if angles := result.angles_deg:
        pitch = "unknown" if angles.pitch is None else f"{'about ' * result.pitch_estimated}{angles.pitch:.1f}"
        parts.append(f"pitch {pitch}, roll {angles.roll:.1f}, yaw {angles.yaw:.1f} degrees")
    parts.append("done earlier" if outcome.seconds is None else f"{outcome.seconds:.1f} s on {result.engine}")
    parts.append(str(outcome.folder or "the earlier result stands"))
    details = [f"{reason.message} [{reason.code}]" for reason in (result.reason, *result.source.excluded) if reason]
    if result.supersedes and outcome.folder:
        details.append(f"Revision {result.revision}, which supersedes {result.supersedes}.")
    return [f"{head}: {'; '.join(parts)}", *(" " * 9 + line for line in (*details, *result.notes, *result.degraded))]


def _label(series: Series) -> str:
    description, count = series.typical_image.description[:64], len(series) or len(series.images)
    name = f'"{description}"' if description else f"series {series.uid[-64:]}"
    return f"{name} ({count} image{'s' * (count > 1)})"
