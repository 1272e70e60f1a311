"""The ledger's index of the inbox, by which no file is read twice.

Paths are bytes, relative to the inbox: a console may name files in any encoding.
"""

import os
from collections.abc import Iterable, Mapping, Sequence

from appliance.service.ledger.database import Database

MARKER = "marker"
"""The skip code of a marker file."""


def signature(status: os.stat_result) -> str:
    """With the change time, since copies of different scans can keep one size and one modification time."""
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"


class FileIndex:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def signatures(self, folder: bytes, names: Sequence[bytes]) -> dict[bytes, str]:
        where = f"folder = ? AND name IN ({', '.join('?' * len(names))})"
        return dict(self._execute(f"SELECT name, signature FROM files WHERE {where}", folder, *names).fetchall())

    def signature_of(self, path: bytes) -> str | None:
        folder, name = os.path.split(path)
        return self.signatures(folder, [name]).get(name)

    def count(self, folder: bytes) -> int:
        return self._execute("SELECT count(*) FROM files WHERE folder = ?", folder).fetchone()[0]

    def names(self, folder: bytes) -> set[bytes]:
        return {name for (name,) in self._execute("SELECT name FROM files WHERE folder = ?", folder)}

    def folders(self) -> set[bytes]:
        return {folder for (folder,) in self._execute("SELECT DISTINCT folder FROM files")}

    def record(
        self, path: bytes, signed: str, series_keys: Iterable[str], listed: Mapping[str, int], skip_code: str | None
    ) -> None:
        """`listed` holds a DICOMDIR's count of images for each series UID."""
        self.forget(path)
        place = os.path.split(path)
        self._execute("INSERT INTO files VALUES (?, ?, ?, ?)", *place, signed, skip_code)
        for key in series_keys:
            self._execute("INSERT INTO members VALUES (?, ?, ?)", *place, key)
        for series_uid, images in listed.items():
            self._execute("INSERT INTO listings VALUES (?, ?, ?, ?)", *place, series_uid, images)

    def forget(self, path: bytes) -> None:
        self._execute("DELETE FROM files WHERE folder = ? AND name = ?", *os.path.split(path))

    def series_in(self, path: bytes) -> set[str]:
        rows = self._execute("SELECT series_key FROM members WHERE folder = ? AND name = ?", *os.path.split(path))
        return {key for (key,) in rows}

    def series_keys(self) -> list[str]:
        return [key for (key,) in self._execute("SELECT DISTINCT series_key FROM members")]

    def files_of(self, series_key: str) -> dict[bytes, str]:
        """Each file's path and signature."""
        query = "SELECT folder, name, signature FROM members JOIN files USING (folder, name) WHERE series_key = ?"
        return {join(folder, name): signed for folder, name, signed in self._execute(query, series_key)}

    def listed_images(self, series_uid: str) -> int | None:
        return self._execute("SELECT max(images) FROM listings WHERE series_uid = ?", series_uid).fetchone()[0]

    def markers(self, folder: bytes) -> dict[bytes, str]:
        """The names and signatures of the marker files in one folder."""
        query = "SELECT name, signature FROM files INDEXED BY files_by_skip WHERE skip_code = ? AND folder = ?"
        return dict(self._execute(query, MARKER, folder).fetchall())

    def holds(self, path: bytes) -> bool:
        """It is a file, or a folder with files somewhere below it."""
        query = "SELECT 1 FROM files WHERE folder = ? OR (folder >= ? AND folder < ?) LIMIT 1"
        return bool(self.signature_of(path) or self._execute(query, path, path + b"/", path + b"0").fetchone())

    def skipped(self) -> dict[str, int]:
        """How many files of the inbox hold no image, by reason."""
        query = "SELECT skip_code, count(*) FROM files WHERE skip_code IS NOT NULL GROUP BY skip_code"
        return dict(self._execute(query).fetchall())


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def changed_at(signed: str) -> int:
    """A signature's change time, in nanoseconds by the file server's clock."""
    return int(signed.rpartition("/")[2])


def was_last_written(signed: str) -> bool:
    """The last change was to the file's bytes: only that sets both of its times at once."""
    _, modified, changed = signed.split("/")
    return modified == changed
