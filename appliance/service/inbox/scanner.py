"""Lists the inbox and queues what differs from the index, in steps short enough to keep the service responsive.

A round looks at each folder's change time, and lists only the folders that changed. A sweep looks at every file, for
what no folder shows: a file rewritten in place, or a server that keeps folder times badly.
"""

# Paths are bytes here, and pathlib would cost more than the system calls.
# ruff: noqa: PTH116, PTH208

import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from appliance.service.inbox.unread import Unread
from appliance.service.ledger.files import FileIndex, join, signature

CHUNK = 500
"""Entries looked at in one step."""
LARGE_FOLDER = 5000
"""In a folder of more entries than this, only a sweep looks at the files that are already known."""
COARSE_CLOCK_SECONDS = 2.5
"""A folder can change twice within one tick of its server's clock, so it is listed once more after this long."""
REST_PER_LISTING = 10
"""A folder rests for this many times the CPU time of its last listing."""
GONE = (FileNotFoundError, NotADirectoryError)


@dataclass
class _Listing:
    stamp: str
    stamp_seen_at: float
    listed_at: float
    cost: float = 0.0
    names: set[bytes] | None = None
    """Kept for a large folder only."""


class Scanner:
    def __init__(self, root: bytes, index: FileIndex, excluded: set[bytes], clock: Callable[[], float]) -> None:
        self._root = root
        self._index = index
        self._excluded = excluded
        self._clock = clock
        self._listings: dict[bytes, _Listing] = {}
        self._ahead: set[bytes] = set()
        """The folders that the sweep has found and not yet listed. They are left to it: their files are old."""
        self.live = Unread()
        """What came while the service was watching. It goes first."""
        self.backlog = Unread()
        """What was there at the start, or when the inbox came back."""
        self.unlistable: dict[bytes, OSError] = {}

    def absolute(self, path: bytes) -> bytes:
        return self._root + b"/" + path

    def ignores(self, folder: bytes) -> bool:
        """A hidden folder is where an exporter prepares what it then moves in."""
        return b"/." in b"/" + folder or any((folder + b"/").startswith(other + b"/") for other in self._excluded)

    def reset(self) -> None:
        self._listings.clear()
        self._ahead = {b""}
        self.unlistable.clear()

    def has_listed(self, folder: bytes) -> bool:
        return folder not in self._ahead and folder not in self.unlistable

    def sweep(self, into: Unread) -> Iterator[None]:
        yield from self._walk([b""], into, again=True)
        # A share that drops out can look empty. Forgetting its files would mean reading them all again.
        if self._listings.keys() - {b""} or self._index.count(b""):
            for folder in self._index.folders() - self._listings.keys():
                self._queue(self.backlog, folder, self._index.names(folder))
                yield

    def round(self) -> Iterator[None]:
        for number, folder in enumerate([*self._listings.keys() | self.unlistable.keys()], start=1):
            if self._is_due(folder):
                yield from self._relist(folder)
            if not number % CHUNK:
                yield

    def look(self, folder: bytes, *, at_once: bool) -> None:
        """For a folder in which files are expected. Unless `at_once`, one that was just listed is left to rest."""
        listing = self._listings.get(folder)
        if listing and not at_once and self._is_resting(listing):
            return
        if listing and listing.names is not None and listing.stamp == self._stamp(folder):
            return
        for _ in self._relist(folder):
            pass

    def _is_resting(self, listing: _Listing) -> bool:
        return self._clock() < listing.listed_at + REST_PER_LISTING * listing.cost

    def _is_due(self, folder: bytes) -> bool:
        listing = self._listings.get(folder)
        if listing is None or folder in self.unlistable:
            return True
        changed = listing.stamp != self._stamp(folder)
        unsure = listing.listed_at < listing.stamp_seen_at + COARSE_CLOCK_SECONDS <= self._clock()
        return (changed or unsure) and not self._is_resting(listing)

    def _stamp(self, folder: bytes) -> str:
        try:
            return signature(os.stat(self.absolute(folder)))
        except OSError:
            return ""

    def _relist(self, folder: bytes) -> Iterator[None]:
        return self._walk([folder], self.live, again=False)

    def _walk(self, folders: list[bytes], into: Unread, *, again: bool) -> Iterator[None]:
        """Goes down into the folders that are new; `again`, into all of them, and looks at every file."""
        while folders:
            folder = folders.pop()
            if folder in self._ahead and not again:
                continue
            below: list[bytes] = []
            try:
                yield from self._list(folder, into, below, every_file=again)
                self.unlistable.pop(folder, None)
            except GONE as error:
                self._lose(folder, error)
            except OSError as error:
                self.unlistable[folder] = error
            below = [path for path in below if (again or path not in self._listings) and not self.ignores(path)]
            self._ahead.discard(folder)
            if into is self.backlog:
                self._ahead.update(path for path in below if path not in self._listings)
                below.sort(key=lambda path: self._stamp(path).rpartition("/")[2])  # the newest export is read first
            folders += below

    def _lose(self, folder: bytes, error: OSError) -> None:
        if not folder:
            self.unlistable[folder] = error
            return
        self._listings.pop(folder, None)
        self.unlistable.pop(folder, None)
        self._queue(self.live, folder, self._index.names(folder))

    def _list(self, folder: bytes, into: Unread, below: list[bytes], *, every_file: bool) -> Iterator[None]:
        before, stamp, now = self._listings.get(folder), self._stamp(folder), self._clock()
        listing = _Listing(stamp, before.stamp_seen_at if before and before.stamp == stamp else now, now)
        began = time.thread_time()
        if before and before.names is not None and not every_file:
            names = set(os.listdir(self.absolute(folder)))
            self._queue(into, folder, names ^ before.names)
            listing.cost = time.thread_time() - began
        else:
            names, indexed = set(), 0
            with os.scandir(self.absolute(folder)) as entries:
                while chunk := list(islice(entries, CHUNK)):
                    names.update(entry.name for entry in chunk)
                    indexed += self._compare(folder, chunk, into, below)
                    if not listing.cost:
                        listing.cost = time.thread_time() - began
                    yield
            if indexed < self._index.count(folder) and (names or folder):
                self._queue(into, folder, self._index.names(folder) - names)
        listing.names = names if len(names) > LARGE_FOLDER else None
        self._listings[folder] = listing

    def _compare(self, folder: bytes, chunk: list[os.DirEntry[bytes]], into: Unread, below: list[bytes]) -> int:
        """Queues the files that are new or changed, and returns how many of the entries the index has."""
        known = self._index.signatures(folder, [entry.name for entry in chunk])
        changed = []
        for entry in chunk:
            if entry.is_dir(follow_symlinks=False):
                below.append(join(folder, entry.name))
            elif entry.name not in known or known[entry.name] != _signature_of(entry):
                changed.append(entry.name)
        self._queue(into, folder, changed)
        return len(known)

    def _queue(self, into: Unread, folder: bytes, names: Iterable[bytes]) -> None:
        now = self._clock()
        for name in names:
            path = join(folder, name)
            if path not in self.backlog:
                into.add(path, now)


def _signature_of(entry: os.DirEntry[bytes]) -> str | None:
    try:
        return signature(entry.stat())
    except OSError:
        return None
