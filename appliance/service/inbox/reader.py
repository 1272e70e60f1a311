"""Reads the files that the scanner queued, records them in the index, and says which series they touch."""

import logging
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from appliance.intake.records import Contents
from appliance.service.inbox.scanner import GONE, Scanner
from appliance.service.inbox.signs import Signs
from appliance.service.inbox.sources import Sources
from appliance.service.ledger.files import MARKER, FileIndex, signature
from appliance.service.logs import log


@dataclass(frozen=True)
class Change:
    """One file of one series."""

    series_key: str
    path: bytes
    signature: str | None
    """None if the file went, or now holds another series."""
    noticed_at: float
    live: bool


class Reader:
    def __init__(
        self,
        scanner: Scanner,
        index: FileIndex,
        sources: Sources,
        signs: Signs,
        markers: Iterable[str],
        on_change: Callable[[Change], None],
    ) -> None:
        self._scanner = scanner
        self._index = index
        self._sources = sources
        self._signs = signs
        self._markers = [pattern.casefold() for pattern in markers]
        self._on_change = on_change
        self._skipped: Counter[tuple[str, str]] = Counter()
        self.unreadable: dict[bytes, OSError] = {}
        self.proofs = 0
        """How many markers and DICOMDIRs were read: when it moves, a waiting series may have become complete."""

    def read(self, path: bytes, noticed_at: float, *, live: bool) -> None:
        was_readable = self.unreadable.pop(path, None) is None
        try:
            found = self._open(path)
        except GONE:
            found = None, Contents(), None
        except OSError as error:
            self.unreadable[path] = error
            if was_readable:
                self._signs.unfinished[path] = noticed_at
            return
        if found is None:
            return
        signed, contents, skip_code = found
        before = self._index.series_in(path)
        keys = {image.series_key for image in contents.images}
        if signed:
            self._index.record(path, signed, keys, contents.listed, skip_code)
            self._note(path, signed, contents, noticed_at if live else None)
        else:
            self._index.forget(path)
            self._sources.forget(path)
            self._signs.settle(path)
        for key in sorted(before | keys):
            self._on_change(Change(key, path, signed if key in keys else None, noticed_at, live))

    def log_skips(self) -> None:
        for (code, message), count in self._skipped.items():
            log(logging.INFO, "files_skipped", files=count, code=code, reason=message)
        self._skipped.clear()

    def _open(self, path: bytes) -> tuple[str | None, Contents, str | None] | None:
        """The file's signature, contents and skip code; None if there is nothing new to record."""
        name = os.fsdecode(path.rpartition(b"/")[2]).casefold()
        is_marker = any(fnmatchcase(name, pattern) for pattern in self._markers)
        if name.startswith(".") and not is_marker:
            return None
        absolute = self._scanner.absolute(path)
        status = os.lstat(absolute)
        if stat.S_ISDIR(status.st_mode):
            if not self._scanner.ignores(path):
                self._scanner.look(path, at_once=True)
            return None, Contents(), None
        # Taken before reading, so that a write meanwhile shows as a change later.
        signed = signature(os.stat(absolute) if stat.S_ISLNK(status.st_mode) else status)  # noqa: PTH116
        if signed == self._index.signature_of(path):
            return None
        contents = self._sources.read(path)
        if contents.images:
            return signed, contents, None
        if is_marker:
            self.proofs += 1
            return signed, Contents(), MARKER
        return signed, contents, next((skip.reason.code for skip in contents.skips), None)

    def _note(self, path: bytes, signed: str, contents: Contents, noticed_at: float | None) -> None:
        self.proofs += bool(contents.listed)
        self._signs.unfinished.pop(path, None)
        if not contents.whole:
            if noticed_at is not None:
                self._signs.unfinished[path] = noticed_at
            return
        if len(contents.images) > 1:
            self._signs.note_move(path, signed)
        self._skipped.update((skip.reason.code, skip.reason.message) for skip in contents.skips)
