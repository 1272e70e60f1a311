"""The service's one loop, and the parts that run beside it."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack

from appliance.delivery.queue import DeliveryQueue, summarize
from appliance.service.alarm import Alarm
from appliance.service.config import Config
from appliance.service.coordinator import Coordinator
from appliance.service.health import HealthBoard
from appliance.service.inbox.watcher import Watcher
from appliance.service.ledger.jobs import Ledger
from appliance.service.logs import describe, log
from appliance.service.notify import Notifier
from appliance.service.pacing import Paced
from appliance.service.retention import Retainer
from appliance.service.worker.handle import Worker

HEARTBEAT_SECONDS = 1
PACS_CHECK_SECONDS = 2
RETENTION_SECONDS = 60
CHORE_SHARE = 0.002
RECOVERY_SECONDS = 2


class Supervisor:
    def __init__(self, config: Config, worker: Worker, health: HealthBoard, alarm: Alarm) -> None:
        self._config = config
        self._worker = worker
        self._health = health
        self._alarm = alarm
        self._notifier = Notifier()
        self._deliveries = DeliveryQueue(config.state, config.pacs)
        self._watcher = Watcher(config.inbox, alarm.wake) if config.file_events else None
        self._parts = ExitStack()
        self._is_ready = self._is_sending = False
        self._beat_at = 0.0
        self._summary = ""

    def run(self) -> None:
        with self._parts:
            self._start_listeners()
            if self._watcher:
                self._parts.callback(self._watcher.stop)
            while not self._alarm.stopping:
                try:
                    self._coordinate()
                except (sqlite3.OperationalError, OSError) as error:
                    self._wait_out(error)
            self._notifier.stopping()
        log(logging.INFO, "stopped")

    def _start_listeners(self) -> None:
        config = self._config
        if config.receiver:
            from appliance.delivery.receiver import Receiver

            self._parts.enter_context(Receiver(config.receiver, config.inbox, config.min_free_bytes))
        if config.console:
            from appliance.console.server import serving

            self._parts.enter_context(serving(config))
        if config.metrics:
            from appliance.service.metrics import serving_metrics

            self._parts.enter_context(serving_metrics(config.metrics, config.state))

    def _coordinate(self) -> None:
        config, clock = self._config, time.monotonic
        with Ledger(config.state) as ledger:
            coordinator = Coordinator(config, ledger, self._deliveries, self._worker, self._watcher, self._health)
            retention = Paced(Retainer(config, ledger, self._deliveries).tidy, RETENTION_SECONDS, CHORE_SHARE, clock)
            pacs_check = Paced(self._check_pacs, PACS_CHECK_SECONDS, CHORE_SHARE, clock)
            while not self._alarm.stopping:
                rest = coordinator.step()
                # Slices that came while the service was down must first have had their say.
                if coordinator.inbox.caught_up and retention.step():
                    rest = 0
                if coordinator.inbox.caught_up or not coordinator.inbox.available:
                    self._start_sending()
                pacs_check.step()
                self._health.post("ledger", None)
                self._report()
                self._alarm.sleep(rest, self._worker.connection)
            coordinator.stop()

    def _wait_out(self, error: Exception) -> None:
        """The state folder's disk is full or failing. The next try starts from the ledger, as after a crash."""
        problem = f"The state folder cannot be written ({describe(error)}). Check its disk; work resumes by itself."
        self._health.post("ledger", problem)
        self._health.write()
        self._notifier.status(problem)
        self._summary = problem
        self._worker.cancel()
        until = time.monotonic() + RECOVERY_SECONDS
        while not self._alarm.stopping and (rest := until - time.monotonic()) > 0:
            self._alarm.sleep(rest, None)

    def _start_sending(self) -> None:
        if not self._is_sending and (self._config.pacs or summarize(self._config.state)):
            from appliance.delivery.sender import Sender

            self._parts.enter_context(Sender(self._deliveries))
        self._is_sending = True

    def _check_pacs(self) -> Iterator[None]:
        backlogs = summarize(self._config.state)
        problems = [f"{backlog.destination}: {backlog.problem}" for backlog in backlogs if backlog.problem]
        self._health.post("pacs", "; ".join(problems) or None)
        yield

    def _report(self) -> None:
        """Only a completed turn of the loop beats: one that hangs on a mount, or fails, gets the service restarted."""
        self._health.write()
        if not self._is_ready and self._health.engine:
            self._is_ready = True
            self._notifier.ready()
            log(logging.INFO, "ready")
        if time.monotonic() >= self._beat_at:
            self._beat_at = time.monotonic() + HEARTBEAT_SECONDS
            self._notifier.heartbeat()
        summary = " ".join([f"{self._health.condition}.", *self._health.problems.values()])
        if summary != self._summary:
            self._summary = summary
            self._notifier.status(summary)
