"""Finds every series under some paths."""

from collections.abc import Callable, Iterable, Sequence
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
    paths: Iterable[Path],
    *,
    leave_out: Iterable[Path] = (),
    read_all: Callable[[Sequence[Path]], Iterable[Contents]] | None = None,
) -> Found:
    """A path is a folder, a file, a zip, or a DICOMDIR, which stands for its folder.

    `read_all` may spread `read_or_skip` over processes, or show progress.
    """
    contents = Contents()
    files = _list_files(paths, leave_out, contents)
    for each in read_all(files) if read_all else map(read_or_skip, files):
        contents.add(each)
    return Found(group(contents.images), contents.skips, contents.listed)


def read_or_skip(path: Path) -> Contents:
    try:
        return read_file(path)
    except OSError as error:
        return _unreadable(path, error)


def _list_files(paths: Iterable[Path], leave_out: Iterable[Path], contents: Contents) -> list[Path]:
    """Links are followed, and each folder is entered once."""
    roots = [path.parent if path.name.upper() == "DICOMDIR" else path for path in paths]
    seen = {folder.resolve() for folder in leave_out} - {root.resolve() for root in roots}
    pending, files = roots[::-1], []
    while pending:
        path = pending.pop()
        try:
            if not path.is_dir():
                files.append(path)
            elif (folder := path.resolve()) not in seen:
                seen.add(folder)
                pending += sorted(path.iterdir(), reverse=True)
        except OSError as error:
            contents.add(_unreadable(path, error))
    return files


def _unreadable(path: Path, error: OSError) -> Contents:
    return Contents(skips=[Skip(Location(path), Reason(code="unreadable", message=f"{error.strerror}."))])
