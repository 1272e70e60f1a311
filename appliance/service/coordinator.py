"""Moves each series from its first file to its result. One thread calls `step`, so nothing here races."""

import sqlite3
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from appliance.delivery.queue import DeliveryQueue
from appliance.intake.completeness import completeness
from appliance.job import Job
from appliance.service.config import Config
from appliance.service.health import HealthBoard
from appliance.service.inbox.inbox import Inbox
from appliance.service.inbox.reader import Change
from appliance.service.inbox.watcher import Watcher
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import OPEN, UNDECIDED, Event, State
from appliance.service.ledger.record import JobRecord
from appliance.service.logs import describe
from appliance.service.publisher import Publisher
from appliance.service.requests import correction_of
from appliance.service.space import Space
from appliance.service.track import SETTLE_SECONDS, Track
from appliance.service.triage import judge, next_to_run, seen, sibling_result
from appliance.service.waiting import Evidence, doubt, publication_wait, sending_wait
from appliance.service.worker.handle import Worker
from appliance.service.worker.messages import Cause, Done, Failed, Run

IDLE_SECONDS = 0.25
MOST_QUEUED, MOST_QUEUED_OLD = 24, 6
"""A queued job holds its headers in memory. Old series leave room for new ones."""
MOST_INTERRUPTIONS = 20
"""A job during which the whole service died this often is taken to be the cause."""
RETRY_SECONDS = 1


class Coordinator:
    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        deliveries: DeliveryQueue,
        worker: Worker,
        watcher: Watcher | None,
        health: HealthBoard,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config = config
        self._ledger = ledger
        self._worker = worker
        self._health = health
        self._clock = clock
        self._publisher = Publisher(config.outbox, ledger, deliveries)
        self._space = Space(config, health, clock)
        self.inbox = Inbox(config, ledger, health, watcher, self._on_change, clock)
        self._tracks: dict[str, Track] = {}
        self._running: tuple[Track, Run] | None = None
        self._wake_at = 0.0
        self._publisher.clear_leftovers()
        for job in ledger.in_state(*UNDECIDED):
            self._resume(job)

    def step(self) -> float:
        """Does what is due, and returns how long the loop may sleep if nothing happens."""
        self._wake_at = self._clock() + IDLE_SECONDS
        if outcome := self._worker.poll():
            self._conclude(outcome)
        for job in self._ledger.requests():
            if job.series_key not in self._tracks:
                self._follow(job)
        landing = {folder for track in self._tracks.values() if track.live for folder in track.folders}
        busy = self.inbox.step(landing)
        for track in self._in(State.STAGED):
            self._publish_if_quiet(track)
        if self._space.allows_work():
            unfinished = {job.series_key for job in self._publisher.unfinished() if not self._finish(job)}
            self._examine_settled(unfinished)
            self._dispatch()
            if not self._tracks and not unfinished:
                self._space.recovered()
        return 0 if busy else max(0, self._wake_at - self._clock())

    def stop(self) -> None:
        """A clean stop is not held against the job that was running."""
        for track in self._in(State.RUNNING):
            self._rewind(track, Event.INTERRUPT)

    def _in(self, state: State) -> list[Track]:
        return [track for track in self._tracks.values() if track.job.state is state]

    def _is_due(self, moment: float) -> bool:
        if moment <= self._clock():
            return True
        self._wake_at = min(self._wake_at, moment)
        return False

    def _resume(self, job: JobRecord) -> None:
        interruptions = job.interruptions + (job.state is State.RUNNING)
        track = self._follow(self._ledger.move(job, Event.INTERRUPT, interruptions=interruptions))
        track.live = False
        if interruptions >= MOST_INTERRUPTIONS:
            reason = f"The whole service died {interruptions} times while it ran. Check the memory, then retry."
            self._close(track, Event.GIVE_UP, reason_code="service_died", reason=reason)

    def _follow(self, job: JobRecord) -> Track:
        track = self._tracks[job.series_key] = Track(job, self._clock(), live=job.requested, asked=job.requested)
        for path in self._ledger.files.files_of(job.series_key):
            track.lies_at(path)
        self._publisher.hold_back(job.series_key, held=True)
        return track

    def _on_change(self, change: Change) -> None:
        track = self._tracks.get(change.series_key)
        if track is None:
            if change.signature is None:
                return
            job = self._ledger.latest(change.series_key)
            track = self._follow(job if job and job.state in UNDECIDED else self._ledger.open(change.series_key))
            track.changed_at = change.noticed_at
        if track.job.state in (State.RUNNING, State.STAGED):
            # This exporter pauses for longer than was thought.
            track.settle = min(2 * track.settle, max(SETTLE_SECONDS, self._config.quiet_seconds))
        if track.job.state is not State.RECEIVING or track.job.attempts:
            self._rewind(track, Event.CHANGE, attempts=0)
        track.changed_at, track.not_before, track.asked = max(track.changed_at, change.noticed_at), 0, False
        track.live |= change.live
        track.came_whole = bool(change.signature and self.inbox.signs.came_whole({change.path: change.signature}))
        track.lies_at(change.path)

    def _rewind(self, track: Track, event: Event, **values: Any) -> None:
        """Drops the work done so far. A running job's folder goes when the worker has let go of it."""
        if track.job.state is State.RUNNING:
            self._worker.cancel()
        elif track.staged:
            self._publisher.discard(track.staged)
        track.series = track.staged = track.result = None
        track.job = self._ledger.move(track.job, event, **{"reason": None, **values})

    def _close(self, track: Track, event: Event, **values: Any) -> None:
        # If new slices could not be processed, the earlier result is known to be short, and stays out of the PACS.
        if event is not Event.GIVE_UP or track.job.requested:
            self._publisher.hold_back(track.key, held=False)
        self._ledger.move(track.job, event, **values)
        del self._tracks[track.key]

    def _examine_settled(self, unfinished: set[str]) -> None:
        queued, until = len(self._in(State.QUEUED)), time.monotonic() + IDLE_SECONDS
        for track in sorted(self._in(State.RECEIVING), key=lambda track: not track.live):
            if queued >= (MOST_QUEUED if track.live else MOST_QUEUED_OLD):
                return
            if time.monotonic() > until:
                self._wake_at = 0
                return
            settled = self._is_due(track.start_at) and track.key not in unfinished
            if settled and self.inbox.is_read(track.exports, live=track.live):
                self._examine(track)
                queued += track.job.state is State.QUEUED

    def _examine(self, track: Track) -> None:
        try:
            series = self.inbox.sources.series(track.key)
            verdict = judge(track.job, series, self._ledger, self._config)
        except sqlite3.Error:
            raise
        except Exception as error:  # one odd series must not stop the others
            self._charge(track, f"Its headers could not be read ({describe(error)}).")
            return
        if not track.asked and not self._is_due(track.changed_at + verdict.after):
            track.not_before = track.changed_at + verdict.after
        elif verdict.event is Event.ACCEPT:
            track.series, track.files, track.proofs = series, self._ledger.files.files_of(track.key), -1
            track.job = self._ledger.move(track.job, Event.ACCEPT, **verdict.values)
        else:
            self._close(track, verdict.event, **verdict.values)

    def _dispatch(self) -> None:
        if not self._worker.idle or not self.inbox.available or not (queued := self._in(State.QUEUED)):
            return
        track = next_to_run(queued)
        record, sibling = track.job, sibling_result(track, self._tracks.values(), self._ledger)
        assert track.series and record.name
        job = Job(track.series, record.name, record.revision, record.supersedes, sibling, correction_of(record))
        try:
            track.staged = self._publisher.stage(record.name)
        except OSError as error:
            self._space.write_failed(describe(error))
            return
        track.job = self._ledger.move(record, Event.START)
        self._running = track, Run(job, track.staged)
        self._worker.start(self._running[1])

    def _conclude(self, outcome: Done | Failed) -> None:
        if self._running is None:
            return
        track, run = self._running
        self._running = None
        if isinstance(outcome, Failed) and track.staged == run.folder:
            self.inbox.confirm(track.files)  # a file that went or changed is no fault of the series
        if track.staged != run.folder:
            self._publisher.discard(run.folder)
        elif isinstance(outcome, Done):
            track.result = outcome.result
            track.job = self._ledger.move(track.job, Event.FINISH)
            self._space.recovered()
            if outcome.result.head_axes:
                self._health.post("products", " ".join(outcome.result.degraded) or None)
        else:
            blameless = outcome.cause in (Cause.NO_SPACE, Cause.GPU) or self._space.is_short()
            self._publisher.discard(run.folder)
            if outcome.cause is Cause.NO_SPACE:
                self._space.write_failed(outcome.message)
            if blameless or not self.inbox.available:
                self._rewind(track, Event.INTERRUPT)
            else:
                self._charge(track, outcome.message)

    def _charge(self, track: Track, fault: str) -> None:
        attempts = track.job.attempts + 1
        if attempts < self._config.attempts:
            self._rewind(track, Event.INTERRUPT, attempts=attempts, reason=fault)
            track.not_before = self._clock() + RETRY_SECONDS * attempts
        else:
            reason = f"{fault} Set aside after {attempts} attempts; `omline retry {track.job.label}` runs it again."
            self._close(track, Event.GIVE_UP, attempts=attempts, reason_code="job_failed", reason=reason)

    def _evidence(self, track: Track) -> Evidence:
        assert track.series
        signs = self.inbox.signs
        if track.proofs != self.inbox.reader.proofs:
            track.proofs = self.inbox.reader.proofs
            headers = completeness(track.series, self._ledger.files.listed_images(track.series.uid))
            track.evidence = Evidence(headers.lacking, counted=headers.proven, marked=signs.marked(track.files))
        awaited = signs.awaited(track.key, track.files)
        return replace(track.evidence, awaited=awaited, came_whole=signs.came_whole(track.files))

    def _is_quiet(self, track: Track) -> bool:
        if track.result is None:
            return False
        evidence = self._evidence(track)
        if track.asked or self._is_due(track.changed_at + publication_wait(evidence, track.result, self._config)):
            return True
        if (reason := doubt(evidence, track.result)) != track.job.reason:
            track.job = self._ledger.update(track.job, reason=reason)
        return False

    def _publish_if_quiet(self, track: Track) -> None:
        if not self._is_quiet(track) or not self.inbox.confirm(track.files) or not self._is_quiet(track):
            return
        assert track.series and track.staged and track.result
        if not self._publisher.is_intact(track.staged):
            self._rewind(track, Event.INTERRUPT)
            return
        previous = self._ledger.current_result(track.key)
        quiet = self._clock() - track.changed_at
        hold = sending_wait(self._evidence(track), self._config) - quiet
        if track.asked and previous and previous.send_after:
            hold = min(hold, previous.send_after - self._ledger.clock())
        instances = seen(self._ledger, previous).including(track.series)
        job = self._publisher.commit(track.job, track.staged, track.result, instances, quiet, max(hold, 0))
        del self._tracks[track.key]
        self._finish(job)

    def _finish(self, job: JobRecord) -> bool:
        try:
            job = self._publisher.finish(job)
        except OSError as error:
            self._space.write_failed(describe(error))
            return False
        if job.state in OPEN:
            self._follow(job)
        else:
            self._space.recovered()
        return True
