"""Empties the delivery queue, with one thread for each PACS so that a dead one holds up no other."""

import io
import logging
import threading
import time
import zipfile
from typing import Self

from pydicom import dcmread
from pydicom.uid import UID

from appliance.delivery.link import Link, LinkError, store
from appliance.delivery.queue import Delivery, DeliveryQueue
from appliance.delivery.retries import Verdict, delay_after, judge
from appliance.delivery.settings import Destination
from appliance.service.logs import describe, log

POLL_SECONDS = 0.5
TIDY_SECONDS = 3600
STOP_SECONDS = 3
"""How long a stop waits for the image in flight."""


class Sender:
    def __init__(self, queue: DeliveryQueue) -> None:
        self._queue = queue
        self._stop = threading.Event()
        self._couriers = [_Courier(queue, destination, self._stop) for destination in queue.destinations]

    def __enter__(self) -> Self:
        self._queue.restart()
        self._queue.tidy(time.time())
        for courier in self._couriers:
            courier.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        deadline = time.monotonic() + STOP_SECONDS
        for courier in self._couriers:
            courier.join(max(0, deadline - time.monotonic()))
            courier.link.cut()
        for courier in self._couriers:
            courier.join(1)


class _Courier(threading.Thread):
    def __init__(self, queue: DeliveryQueue, destination: Destination, stop: threading.Event) -> None:
        super().__init__(name=f"pacs-{destination.name}", daemon=True)
        self.link = Link(destination)
        self._queue = queue
        self._pacs = destination.name
        self._stopping = stop

    def run(self) -> None:
        failures, next_tidy = 0, time.monotonic() + TIDY_SECONDS
        while not self._stopping.is_set():
            try:
                if delivery := self._queue.next_due(self._pacs, time.time()):
                    failures = 0 if self._attempt(delivery) else failures + 1
                elif time.monotonic() >= next_tidy:
                    next_tidy = time.monotonic() + TIDY_SECONDS
                    self._queue.tidy(time.time())
                else:
                    self._stopping.wait(POLL_SECONDS)
                    continue
            except OSError as error:
                log(logging.ERROR, "delivery_queue_fault", pacs=self._pacs, problem=error)
                failures += 1
            if failures:
                # The PACS backs off as a whole, or a long queue would hammer one that is down.
                self._stopping.wait(delay_after(failures))

    def _attempt(self, delivery: Delivery) -> bool:
        """False if the delivery has to be tried again."""
        try:
            self._send(delivery)
            return True
        except (zipfile.BadZipFile, FileNotFoundError):
            self._fail(delivery, "the queued copy is damaged or gone; send the result from the outbox")
            return True
        except (LinkError, OSError) as error:
            problem = str(error)
        except Exception as error:
            problem = f"internal fault ({describe(error)})"
        # Twice the pause of the PACS, so that a result which it keeps deferring lets later ones past.
        self._queue.postpone(delivery, time.time() + 2 * delay_after(delivery.failures + 1), problem)
        log(logging.WARNING, "delivery_postponed", pacs=self._pacs, job=delivery.job, problem=problem)
        return False

    def _send(self, delivery: Delivery) -> None:
        unsent, rejections, warnings = list(delivery.unsent), set(), set()
        with zipfile.ZipFile(delivery.spool) as spool, self.link.open(_sop_classes(spool, unsent)) as association:
            if not self._queue.begin(delivery):
                return
            for name in delivery.unsent:
                if self._stopping.is_set():
                    return
                status = store(association, dcmread(io.BytesIO(spool.read(name))))
                verdict, meaning = judge(status)
                if verdict is Verdict.TRY_LATER:
                    raise LinkError(f"it answered {meaning}", "see the PACS's own log")
                if verdict is Verdict.REJECTED:
                    rejections.add(meaning)
                    continue
                if status and meaning not in warnings:
                    warnings.add(meaning)
                    log(logging.WARNING, "stored_with_warning", pacs=self._pacs, job=delivery.job, answer=meaning)
                unsent.remove(name)
                self._queue.record_progress(delivery, unsent)
        if unsent:
            self._fail(
                delivery,
                f"it rejected {len(unsent)} of the images of {delivery.job} with {', '.join(sorted(rejections))}; "
                f"put that right, then run `omline retry {delivery.job}`",
            )
        else:
            self._queue.finish(delivery)
            log(logging.INFO, "delivered", pacs=self._pacs, job=delivery.job)

    def _fail(self, delivery: Delivery, problem: str) -> None:
        self._queue.fail(delivery, problem)
        log(logging.ERROR, "delivery_failed", pacs=self._pacs, job=delivery.job, problem=problem)


def _sop_classes(spool: zipfile.ZipFile, names: list[str]) -> set[UID]:
    """Each folder is one series, so one image speaks for it."""
    samples = {name.rpartition("/")[0]: name for name in names}.values()
    return {dcmread(io.BytesIO(spool.read(name)), stop_before_pixels=True).SOPClassUID for name in samples}
