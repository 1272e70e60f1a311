"""Paths that may differ from the ledger's index, and wait to be read."""

from collections import OrderedDict
from collections.abc import Iterable

HUGE_EXPORT = 2500


def export_of(path: bytes) -> bytes:
    """The folder directly in the inbox that holds the file; empty for a file in the inbox itself."""
    top, slash, _ = path.partition(b"/")
    return top if slash else b""


class Unread:
    """Each path with the time at which it was noticed, export by export."""

    def __init__(self) -> None:
        self._exports: OrderedDict[bytes, OrderedDict[bytes, float]] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self._exports.values()))

    def __bool__(self) -> bool:
        return bool(self._exports)

    def __contains__(self, path: bytes) -> bool:
        return path in self._exports.get(export_of(path), ())

    def add(self, path: bytes, now: float) -> None:
        self._exports.setdefault(export_of(path), OrderedDict())[path] = now

    def holds_any_of(self, exports: Iterable[bytes]) -> bool:
        return any(export in self._exports for export in exports)

    def pop(self) -> tuple[bytes, float]:
        export, paths = next(iter(self._exports.items()))
        item = paths.popitem(last=False)
        if not paths:
            del self._exports[export]
        return item

    def let_others_pass(self) -> None:
        """Exports are read in turn, but a huge one does not keep the small ones waiting."""
        export, paths = next(iter(self._exports.items()), (b"", ()))
        if len(paths) > HUGE_EXPORT:
            self._exports.move_to_end(export)
