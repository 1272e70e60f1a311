"""What the way in which files arrived says about whether more are coming."""

import os
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping

from appliance.service.ledger.files import FileIndex, changed_at, join, was_last_written

REMEMBERED_MOVES = 1000
COUNTER = re.compile(rb"[0-9a-fA-F.]+")
"""The part in which the names of one export's files differ."""

Files = Mapping[bytes, str]
"""Paths and their signatures."""


class Signs:
    def __init__(self, index: FileIndex) -> None:
        self._index = index
        self._moved: OrderedDict[bytes, int] = OrderedDict()
        self.unfinished: dict[bytes, float] = {}
        """Files that were cut short when last read, and when each last changed."""
        self.writing: dict[bytes, float] = {}
        """Files that are open for writing. Windows gives a file its full size first, so such a one can look whole."""

    def note_move(self, path: bytes, signed: str) -> None:
        """A folder that was moved in, or a zip that is whole."""
        self._moved[path] = changed_at(signed)
        while len(self._moved) > REMEMBERED_MOVES:
            self._moved.popitem(last=False)

    def came_whole(self, files: Files) -> bool:
        """All came in one folder or zip, and none has changed since."""
        newest = max(map(changed_at, files.values()), default=0)
        return any(self._moved.get(holder, -1) >= newest for holder in _holders(files))

    def marked(self, files: Files) -> bool:
        """A marker stands for a folder that holds all the files, and came after them or in one move with them."""
        newest = max(map(changed_at, files.values()), default=0)
        holders = list(_holders(files))
        moved_together = False
        for folder in [b"", *reversed(holders)]:
            moved_together |= self._moved.get(folder, -1) >= newest
            for name, signed in self._index.markers(folder).items():
                if (moved_together or changed_at(signed) >= newest) and self._subject(folder, name) in holders:
                    return True
        return False

    def _subject(self, folder: bytes, marker: bytes) -> bytes:
        """`x.done` beside `x` speaks for `x` alone; any other marker, for its folder, unless that is the inbox."""
        stem = marker.rpartition(b".")[0]
        return join(folder, stem) if stem and self._index.holds(join(folder, stem)) else folder

    def awaited(self, series_key: str, files: Files) -> bool:
        """A file that is still being written belongs to this series or, going by its folder and name, may do."""
        if not self.unfinished and not self.writing:
            return False
        patterns = set(map(_pattern, files))
        for path in self.unfinished | self.writing:
            if _pattern(path) in patterns and series_key in (self._index.series_in(path) or {series_key}):
                signed = self._index.signature_of(path)
                # Setting a closed file's time gives the same event as a write, and no close follows it.
                if path in self.unfinished or signed is None or was_last_written(signed):
                    return True
        return False

    def settle(self, path: bytes) -> None:
        self.unfinished.pop(path, None)
        self.writing.pop(path, None)

    def expire(self, before: float) -> None:
        self.unfinished = {path: moment for path, moment in self.unfinished.items() if moment >= before}
        self.writing = {path: moment for path, moment in self.writing.items() if moment >= before}


def _holders(files: Files) -> Iterator[bytes]:
    """Each path below the inbox that is, or holds, all of the files."""
    holder = os.path.commonpath([min(files), max(files)]) if files else b""
    while holder:
        yield holder
        holder = holder.rpartition(b"/")[0]


def _pattern(path: bytes) -> tuple[bytes, bytes]:
    folder, name = os.path.split(path)
    return folder, COUNTER.sub(b"", name)
