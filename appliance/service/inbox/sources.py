"""From the files that the index names for a series, back to the series."""

import os
from collections import OrderedDict
from pathlib import Path

from appliance.errors import UsageError
from appliance.intake.grouping import group
from appliance.intake.headers import read_file
from appliance.intake.records import Contents, Image
from appliance.intake.series import Series
from appliance.service.config import Config
from appliance.service.inbox.scanner import GONE
from appliance.service.ledger.files import FileIndex
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.record import JobRecord

REMEMBERED_IMAGES = 6000
"""Headers stay in memory between a file's arrival and its job. Past this many, the oldest are read again."""


class Sources:
    def __init__(self, inbox: Path, index: FileIndex) -> None:
        self._inbox = inbox
        self._index = index
        self._remembered: OrderedDict[bytes, list[Image]] = OrderedDict()
        self._images = 0

    def read(self, path: bytes) -> Contents:
        self.forget(path)
        contents = read_file(self._inbox / os.fsdecode(path))
        if contents.images:
            self._remembered[path] = list(contents.images)
            self._images += len(contents.images)
        while self._images > REMEMBERED_IMAGES and len(self._remembered) > 1:
            self.forget(next(iter(self._remembered)))
        return contents

    def forget(self, path: bytes) -> None:
        self._images -= len(self._remembered.pop(path, ()))

    def series(self, key: str) -> Series | None:
        """None if no file of it is left. Raises OSError if one is there and cannot be read."""
        images: list[Image] = []
        for path in sorted(self._index.files_of(key)):
            try:
                images += self._remembered.get(path) or self.read(path).images
            except GONE:
                # The share may only look empty. Left in the index, the file would be no news when it returns.
                self._index.forget(path)
        return next(iter(group(image for image in images if image.series_key == key)), None)


def load_series(config: Config, job: JobRecord) -> Series:
    """The job's series as the inbox now holds it, for whoever wants its pixels."""
    with Ledger(config.state) as ledger:
        series = Sources(config.inbox, ledger.files).series(job.series_key)
    if series is None:
        raise UsageError(f"the files of {job.label} are no longer in the inbox; export the series again")
    return series
