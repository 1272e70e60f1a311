"""Drives the real service through kills, slow exports, a full disk and a PACS outage, and counts what came out."""

import contextlib
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.faults.disk import Disk
from tests.faults.scanner import STYLES, make_export, send
from tests.faults.site import Collector, instance_uid
from tests.support.pacs import StoreScp
from tests.support.service import Service

LONG_WAIT_SECONDS = 6
IN_FLIGHT = 12
"""Series that are exported and have no result yet."""
HEADS = (True, False, True, False, True)
RESEND_EVERY = 10
FAULTY_SHARE = 0.7
"""The faults fall among this share of the series. One process does the rest, and its memory is measured."""
PATIENCE_SECONDS = 240
FULL_DISK_SECONDS = 4
REFORMAT = '[reformat]\nplanes = ["axial"]\naxial_mm = 20\n'


class FaultRun:
    def __init__(self, root, series, kills, seed):
        self._root, self._count, self._kills = root, series, kills
        self._random = random.Random(seed)
        self._exports = {}
        """For each series UID, its number of slices and whether it is a head."""
        self._tally = Counter()
        self._samples = []

    def run(self):
        began = time.monotonic()
        with contextlib.ExitStack() as stack:
            self._disk = stack.enter_context(Disk(self._root))
            self._pacs = stack.enter_context(StoreScp(self._root))
            for name in ("outbox", "state"):
                (self._disk.folder / name).mkdir()
                (self._root / name).symlink_to(self._disk.folder / name)
            keys = {"quiet_seconds": 0.5, "long_quiet_seconds": LONG_WAIT_SECONDS, "min_free_mb": 20}
            service = Service(self._root, REFORMAT + self._pacs.toml(), environment=self._disk.environment, **keys)
            self._site = stack.enter_context(Collector(service.outbox, self._disk.folder / "taken"))
            self._service = stack.enter_context(service)
            self._drive(stack.enter_context(ThreadPoolExecutor(IN_FLIGHT)))
            self._wait_until(self._is_at_rest)
            self._tally["staging_leftovers"] = len(list(service.outbox.glob(".staging/*")))
        return self._figures(time.monotonic() - began)

    def _plan(self):
        """Each fault, with the number of finished series after which it strikes."""
        span, others = self._count * FAULTY_SHARE, -(-self._kills // 10)
        kills = [self._kill_service] * self._kills + [self._kill_worker, self._kill_renderer] * others
        plan = [(self._random.uniform(0, span), kill) for kill in kills]
        plan += [(0.1 * span, self._fill_disk), (0.2 * span, self._pacs.stop), (0.6 * span, self._pacs.start)]
        return sorted(plan, key=lambda step: step[0])

    def _drive(self, pool):
        plan, sending = self._plan(), []
        progress, progress_at = None, 0.0
        while plan or len(self._finished()) < self._count:
            done = len(self._finished())
            while len(self._exports) < min(self._count, done + IN_FLIGHT):
                sending += self._export_next(pool)
            if plan and plan[0][0] <= done:
                plan.pop(0)[1]()
            elif not plan and done != progress:
                self._sample()
            if done != progress:
                progress, progress_at = done, time.monotonic()
            elif time.monotonic() > progress_at + PATIENCE_SECONDS:
                break
            self._keep_running()
        for export in sending:
            export.result()

    def _export_next(self, pool):
        number = len(self._exports)
        export = make_export(number, self._random.choice(STYLES), is_head=HEADS[number % len(HEADS)])
        self._exports[export.uid] = len(export.files), export.is_head
        places = self._service.inbox, self._root / "prepared"
        first = pool.submit(send, export, *places, f"{number}")
        if number % RESEND_EVERY:
            return [first]
        self._tally["resent"] += 1
        delay = self._random.uniform(0, LONG_WAIT_SECONDS)

        def again():
            first.result()
            time.sleep(delay)
            send(export, *places, f"{number}-again")

        return [first, pool.submit(again)]

    def _finished(self):
        whole = (result for result in self._site.results if result.source.slices == self._slices(result))
        return {result.source.series_uid for result in whole}

    def _slices(self, result):
        return self._exports[result.source.series_uid][0]

    def _keep_running(self):
        """As systemd does, though a service that ends by itself fails the run."""
        time.sleep(0.05)
        if self._service.process.poll() is not None:
            self._tally["unprovoked_exits"] += 1
            self._service.start(wait=False)

    def _kill_service(self):
        """Half of the time the main process alone, which must take its children with it."""
        time.sleep(self._random.uniform(0, 1))
        children = self._service.descendants()
        if self._random.random() < 0.5:
            self._kill(children)
        self._service.kill()
        self._tally["service_kills"] += 1
        self._tally["orphans"] += not self._wait_until(lambda: not any(map(is_alive, children)), restart=False)
        self._service.start(wait=False)

    def _kill_worker(self):
        self._kill_child("worker_kills", 0)

    def _kill_renderer(self):
        self._kill_child("renderer_kills", 1)

    def _kill_child(self, name, depth):
        self._wait_until(lambda: self._service.health().engine and len(self._service.descendants()) > 1)
        time.sleep(self._random.uniform(0, 1))
        self._kill(self._service.descendants()[depth : depth + 1])
        self._tally[name] += 1

    def _kill(self, processes):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _fill_disk(self):
        """While a job is writing."""
        self._wait_until(lambda: any(self._service.outbox.glob(".staging/*/axial")) or self._is_at_rest())
        until = time.monotonic() + FULL_DISK_SECONDS
        while time.monotonic() < until:
            self._disk.fill()
            self._keep_running()
        self._disk.empty()

    def _is_at_rest(self):
        status = self._service.status()
        is_up = status["health"]["engine"] and not status["health"]["unread_files"]
        return is_up and not status["queue"] and not any(pacs["waiting"] for pacs in status["pacs"])

    def _wait_until(self, condition, *, restart=True):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (met := condition()) and time.monotonic() < deadline:
            self._keep_running() if restart else time.sleep(0.01)
        return met

    def _sample(self):
        with contextlib.suppress(psutil.Error):
            processes = [psutil.Process(self._service.process.pid), *self._service.descendants()]
            memory = sum(process.memory_info().rss for process in processes) / 1e6
            self._samples.append((memory, sum(process.num_fds() for process in processes)))

    def _figures(self, seconds):
        results = self._site.results
        made = Counter((result.source.series_uid, result.source.slices) for result in results)
        replaced = {result.supersedes for result in results}
        final = [result for result in results if result.job not in replaced]
        at_pacs = Counter(map(instance_uid, self._pacs.images.iterdir()))
        right = {True: "aligned", False: "refused"}
        faults = {
            "lost": self._count - len(self._finished()),
            "duplicated": max(len(results) - len(made), len(final) - len({uid for uid, _ in made})),
            "partial_folders": len(self._site.partial_folders),
            "wrong_outcome": sum(each.status != right[self._exports[each.source.series_uid][1]] for each in final),
            "missing_at_pacs": sum(len(self._site.for_pacs[each.job] - at_pacs.keys()) for each in final),
            **{name: self._tally.pop(name, 0) for name in ("orphans", "staging_leftovers", "unprovoked_exits")},
        }
        return {
            "series": self._count,
            **Counter(result.status for result in final),
            **self._tally,
            "full_disk": "real" if self._disk.is_real else "injected",
            "revisions": len(results) - len(final),
            "without_3d": sum(bool(result.degraded) for result in final),
            "images_at_pacs": len(at_pacs),
            "images_sent_twice": at_pacs.total() - len(at_pacs),
            "levels": levels(self._samples),
            "seconds": round(seconds),
            "faults": faults,
        }


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def levels(samples):
    """Medians over the second and the last quarter of the series that one process ran; the first is the warm-up."""
    quarter = len(samples) // 4
    if quarter < 5:
        return None
    spans = samples[quarter : 2 * quarter], samples[-quarter:]
    memory, files = ([round(statistics.median(sample[part] for sample in span)) for span in spans] for part in (0, 1))
    return {"series": len(samples), "memory_mb": memory, "open_files": files}
