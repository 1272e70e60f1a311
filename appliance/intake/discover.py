"""Finds every series under some paths."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from appliance.intake.grouping import group
from appliance.intake.headers import read_file
from appliance.intake.records import Contents, Location, Skip
from appliance.intake.series import Series
from appliance.outbox.result import Reason


@dataclass(frozen=True)
class Found:
    series: list[Series]
    """Including those that `Series.skip` rules out."""
    skips: list[Skip]
    listed: dict[str, int]
    """The instance counts of any DICOMDIR, by series UID."""


def find_series(
    paths: Iterable[Path], *, leave_out: Iterable[Path] = (), on_file: Callable[[], object] = lambda: None
) -> Found:
    """A path is a folder, a file, a zip, or a DICOMDIR, which stands for its folder. Links are followed, once each."""
    contents = Contents()
    seen = {_identity(path.stat()) for path in leave_out if path.exists()}

    def unreadable(path: Path, error: OSError) -> None:
        contents.skips.append(Skip(Location(path), Reason(code="unreadable", message=f"{error.strerror}.")))

    roots = [path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path for path in paths]
    for path in _files(roots, seen, unreadable):
        try:
            contents.add(read_file(path))
        except OSError as error:
            unreadable(path, error)
        on_file()
    return Found(group(contents.images), contents.skips, contents.listed)


def _files(roots: list[Path], seen: set[object], on_error: Callable[[Path, OSError], None]) -> Iterator[Path]:
    pending = roots[::-1]
    while pending:
        path = pending.pop()
        try:
            if not path.is_dir():
                yield path
            elif (identity := _identity(path.stat())) not in seen:
                seen.add(identity)
                pending += sorted(path.iterdir(), reverse=True)
        except OSError as error:
            on_error(path, error)


def _identity(status: os.stat_result) -> object:
    return status.st_dev, status.st_ino
