"""Takes a staged result to the outbox exactly once, wherever the service is killed.

1. Beside each staging folder lies an empty witness file. The worker syncs both.
2. The ledger commits to the result (`publishing`), durably.
3. The PACS queue takes its own copy, since the site may collect the folder the moment it appears.
4. The folder is renamed into the outbox.
5. The ledger records that (`published`), durably, and only then is the witness removed.

After a kill, a job that is `publishing` goes on from step 3 if its staging folder is there. If only the witness is,
the rename has happened, whether or not the site has collected the result since. If neither is, the staging folder was
wiped or the outbox is another disk, and the result is made again.
"""

import contextlib
import shutil
from pathlib import Path

from appliance.delivery.queue import DeliveryQueue
from appliance.outbox.publish import STAGING, reveal, staging_folder, sync
from appliance.outbox.result import RESULT_FILE, Result
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import Event, State
from appliance.service.ledger.record import JobRecord
from appliance.service.novelty import Seen


class Publisher:
    def __init__(self, outbox: Path, ledger: Ledger, deliveries: DeliveryQueue) -> None:
        self._outbox = outbox
        self._staging = outbox / STAGING
        self._ledger = ledger
        self._deliveries = deliveries

    def stage(self, name: str) -> Path:
        self._outbox.mkdir(exist_ok=True)
        # Made afresh when empty, so that results take the group and the ACL that the outbox has now.
        with contextlib.suppress(OSError):
            self._staging.rmdir()
        # Closed to the group, so that a collector that takes everything it can see gets no half result.
        self._staging.mkdir(mode=0o700, exist_ok=True)
        folder = staging_folder(self._outbox, name)
        try:
            _witness(folder).touch()
        except OSError:
            self.discard(folder)
            raise
        return folder

    def discard(self, folder: Path) -> None:
        """Whatever cannot be removed now goes at the next start."""
        with contextlib.suppress(OSError):
            _witness(folder).unlink()
        shutil.rmtree(folder, ignore_errors=True)

    def clear_leftovers(self) -> None:
        committed = {job.staged for job in self.unfinished()}
        for path in self._staging.glob("*"):
            folder = path.with_name(path.name.removesuffix(".witness"))
            if folder.name not in committed:
                self.discard(folder)

    def is_intact(self, folder: Path) -> bool:
        return (folder / RESULT_FILE).exists() and _witness(folder).exists()

    def unfinished(self) -> list[JobRecord]:
        return self._ledger.in_state(State.PUBLISHING)

    def commit(self, job: JobRecord, folder: Path, result: Result, seen: Seen, quiet: float, hold: float) -> JobRecord:
        """The series has been quiet for `quiet` seconds, and may go to a PACS after `hold` more."""
        found = [landmark.confidence for landmark in result.landmarks.values() if landmark]
        with self._ledger.database.transaction(durable=True):
            return self._ledger.move(
                job,
                Event.COMMIT,
                staged=folder.name,
                send_after=self._ledger.clock() + hold,
                status=result.status,
                reason_code=result.reason and result.reason.code,
                reason=result.reason and result.reason.message,
                latency_seconds=round(quiet, 3),
                confidence=min(found) if found and result.method != "manual" else None,
                result_json=result.model_dump_json(by_alias=True),
                instances=seen.pack(),
            )

    def finish(self, job: JobRecord) -> JobRecord:
        """Steps 3 to 5. Safe to repeat after an OSError or a kill."""
        assert job.name and job.staged
        folder = self._staging / job.staged
        is_latest = self._ledger.latest(job.series_key) == job
        if self.is_intact(folder):
            self._hand_over(job, folder, more_came=not is_latest)
            # Already there only if the ledger was lost; the name says that it is of the same slices.
            if not (self._outbox / job.name).exists():
                reveal(folder, self._outbox, job.name)
        elif (_witness(folder).exists() and not folder.exists()) or (self._outbox / job.name).exists():
            sync(self._outbox)
        else:
            self._deliveries.withdraw(job.name)
            self.discard(folder)
            unset = dict.fromkeys(("status", "result_json", "latency_seconds", "confidence", "reason", "reason_code"))
            return self._ledger.move(job, Event.INTERRUPT if is_latest else Event.LOSE, **unset)
        with self._ledger.database.transaction(durable=True):
            if previous := self._ledger.current_result(job.series_key):
                self._ledger.move(previous, Event.SUPERSEDE, instances=None)
            job = self._ledger.move(job, Event.REVEAL, published_at=self._ledger.clock(), staged=None)
        self.discard(folder)
        return job

    def _hand_over(self, job: JobRecord, folder: Path, *, more_came: bool) -> None:
        if not self._deliveries.destinations:
            return
        assert job.name and job.result and job.send_after is not None
        if job.supersedes:
            self._deliveries.withdraw(job.supersedes)
        self._deliveries.enqueue(job.name, folder, job.result, job.send_after)
        if more_came:
            self._deliveries.hold(job.name)

    def hold_back(self, series_key: str, *, held: bool) -> None:
        """While more of a series is arriving, its published result does not start on its way to a PACS."""
        if self._deliveries.destinations and (job := self._ledger.current_result(series_key)) and job.name:
            (self._deliveries.hold if held else self._deliveries.release)(job.name)


def _witness(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.witness")
