"""Opt-in removal of what was delivered, from the inbox and the outbox."""

import contextlib
import logging
import os
import shutil
from collections.abc import Iterator

from appliance.delivery.queue import DeliveryQueue
from appliance.outbox.publish import STAGING
from appliance.service.config import DAY_SECONDS, Config
from appliance.service.ledger.files import signature
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import State
from appliance.service.ledger.record import JobRecord
from appliance.service.logs import describe, log


class Retainer:
    def __init__(self, config: Config, ledger: Ledger, deliveries: DeliveryQueue) -> None:
        self._config = config
        self._ledger = ledger
        self._deliveries = deliveries

    def tidy(self) -> Iterator[None]:
        retention = self._config.retention
        if retention.inbox_days is not None:
            for key in self._ledger.files.series_keys():
                self._tidy_inbox(key, retention.inbox_days)
                yield
        if retention.outbox_days is not None:
            for folder in sorted(self._config.outbox.glob("[!.]*")):
                self._tidy_outbox(folder.name, retention.outbox_days)
                yield

    def _is_old(self, job: JobRecord, days: float) -> bool:
        """Never within the long wait, in which late slices are still expected."""
        age = self._ledger.clock() - (job.published_at or float("inf"))
        return age >= max(days * DAY_SECONDS, self._config.long_wait_seconds)

    def _has_delivered(self, series_key: str, days: float) -> bool:
        """The series' last word is a result with images, and where there is a PACS, it has them."""
        job = self._ledger.latest(series_key)
        if not (job and job.name and job.state is State.PUBLISHED and job.status != "refused"):
            return False
        return self._is_old(job, days) and (not self._config.pacs or self._deliveries.delivered(job.name))

    def _tidy_inbox(self, series_key: str, days: float) -> None:
        if not self._has_delivered(series_key, days):
            return
        index, inbox, removed = self._ledger.files, self._config.inbox, []
        for path, signed in index.files_of(series_key).items():
            file = inbox / os.fsdecode(path)
            if not all(self._has_delivered(other, days) for other in index.series_in(path) - {series_key}):
                continue
            try:
                if signature(file.stat()) == signed:
                    file.unlink()
                    index.forget(path)
                    removed.append(file)
            except FileNotFoundError:
                index.forget(path)
            except OSError as error:
                log(logging.WARNING, "retention_failed", folder="inbox", error=describe(error))
                break
        emptied = {folder for file in removed for folder in file.parents if inbox in folder.parents}
        for folder in sorted(emptied, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if removed:
            log(logging.INFO, "sources_removed", files=len(removed))

    def _tidy_outbox(self, name: str, days: float) -> None:
        job = self._ledger.find(name) if name.isascii() else None
        if not (job and job.name == name and self._is_old(job, days)):
            return
        replaced = job.state is State.SUPERSEDED and self._has_delivered(job.series_key, days)
        if not (replaced or self._deliveries.delivered(name)):
            return
        try:
            # By way of a rename, so that nobody sees half a folder.
            (self._config.outbox / STAGING).mkdir(mode=0o700, exist_ok=True)
            shutil.rmtree((self._config.outbox / name).rename(self._config.outbox / STAGING / f"{name}.old"))
            log(logging.INFO, "result_removed", job=name)
        except OSError as error:
            log(logging.WARNING, "retention_failed", folder="outbox", error=describe(error))
