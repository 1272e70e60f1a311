"""The real coordinator, ledger, scanner, intake and PACS queue, on a hand-turned clock and with a stand-in worker.

The stand-in reads the real pixels, and calls a head whole when its first and last slices are there. So a minute of
waiting costs milliseconds, and a test can stop the world at any moment. test_serve.py runs the real worker.
"""

import io
import shutil
from functools import cache

import numpy as np

from appliance.delivery.queue import DeliveryQueue
from appliance.demo.export import slice_datasets
from appliance.demo.phantom import axial_stack
from appliance.errors import Refusal
from appliance.geometry.volume import Volume
from appliance.intake.pixels import read_volume
from appliance.outbox.result import Coverage, Reason, Result, Source
from appliance.service.config import load_config
from appliance.service.coordinator import Coordinator
from appliance.service.health import HealthBoard
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import State
from appliance.service.worker.messages import Cause, Done, Failed

SLICES = 10
JOB_SECONDS = 0.5
PACS = [{"name": "pacs", "host": "127.0.0.1", "ae_title": "PACS"}]
"""Only queued for: the rig has no sender."""


def datasets(seed=0, *, slice_mm=3.0, hu=0, **attributes):
    stack = axial_stack(1.0, slice_mm, 16, SLICES)
    voxels = np.random.default_rng(0).integers(-1010, -990, (SLICES, 16, 16), np.int16)
    voxels[:, 4:12, 4:12] += 1000 + hu
    made = slice_datasets(Volume(hu=voxels, stack=stack), seed)
    for dataset in made:
        dataset.update(attributes)
    return made


def encode(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


@cache
def slices(seed=0, **options):
    return [encode(dataset) for dataset in datasets(seed, **options)]


def export(folder, contents, which=None):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(len(contents)) if which is None else which:
        (folder / f"IM{index:04d}").write_bytes(contents[index])


class StandInWorker:
    def __init__(self, clock):
        self._clock = clock
        self._order = None
        self._cancelled = False
        self._done_at = 0
        self.jobs = []
        self.fault = lambda job: None
        """May give a Failed for a job."""
        self.refuses = False
        self.status = "aligned"

    @property
    def idle(self):
        return self._order is None

    def start(self, order):
        self._order, self._cancelled, self._done_at = order, False, self._clock() + JOB_SECONDS
        self.jobs.append(order.job)

    def cancel(self):
        self._cancelled = True

    def poll(self):
        if self._order is None or (self._clock() < self._done_at and not self._cancelled):
            return None
        order, self._order = self._order, None
        if self._cancelled:
            return Failed(Cause.CANCELLED)
        try:
            return self.fault(order.job) or Done(self._run(order.job, order.folder))
        except OSError:
            return Failed(Cause.ERROR, "The job failed.")

    def _run(self, job, folder):
        numbers = {image.number for image in job.series.slices}
        cut_off = [side for side, number in (("base", 1), ("top", SLICES)) if number not in numbers]
        reason = Reason(code="no_head", message="No head.") if self.refuses else None
        try:
            job.series.check_gaps()
            read_volume(job.series)
        except Refusal as refusal:
            reason = Reason(code=refusal.code, message=refusal.message)
        result = Result(
            job=job.name,
            status="refused" if reason else self.status,
            reason=reason,
            source=Source(series_uid=job.series.uid, slices=len(job.series)),
            landmarks={"left_eye": None if reason else {"lps_mm": (0, 0, 0), "confidence": 0.75}},
            head_axes=None if reason else ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
            angles_deg=None if reason else {"pitch": 1, "roll": 2, "yaw": 3},
            pitch_estimated=self.status == "partial",
            coverage=None if reason else Coverage(cut_off=cut_off, missing_slices=job.series.missing_slices),
            method="manual" if job.correction else "refined",
            revision=job.revision,
            supersedes=job.supersedes,
            engine="cpu",
            model="stand-in",
            version="0",
            timings_ms={"total": 1000 * JOB_SECONDS},
        )
        for product in ["slabs", "notice"] if result.status == "partial" else ["slabs"]:
            (folder / product).mkdir()
            (folder / product / "1.dcm").write_bytes(job.name.encode())
        result.write(folder)
        return result


class Rig:
    def __init__(self, root, watcher=None, **settings):
        self.root = root
        self.inbox, self.outbox, self.state = (root / name for name in ("inbox", "outbox", "state"))
        folders = {"inbox": self.inbox, "outbox": self.outbox, "state": self.state}
        self.config = load_config(None, **{"min_free_mb": 0, **folders, **settings})
        self.outbox = self.config.outbox
        for folder in (self.inbox, self.outbox, self.state):
            folder.mkdir(parents=True, exist_ok=True)
        self.now = 1000.0
        self.watcher = watcher
        self.collected = []
        self.ledger = None
        self.deliveries = DeliveryQueue(self.state, self.config.pacs)
        self.restart()

    def clock(self):
        return self.now

    def restart(self):
        """As after SIGKILL: nothing but the disk carries over."""
        self.close()
        self.ledger = Ledger(self.state, create=True, clock=self.clock)
        self.health = HealthBoard(self.state)
        self.worker = StandInWorker(self.clock)
        self.coordinator = Coordinator(
            self.config, self.ledger, self.deliveries, self.worker, self.watcher, self.health, self.clock
        )

    def close(self):
        if self.ledger:
            self.ledger.database.close()

    def run(self, seconds=0.0):
        until = self.now + seconds
        while True:
            rest = self.coordinator.step()
            if rest and self.now >= until:
                return
            self.now = min(until, self.now + max(rest, 1e-6)) if rest else self.now

    def collect(self):
        """Takes each result away, as a site does, and returns all that were ever taken."""
        for folder in sorted(self.outbox.glob("[!.]*")):
            assert (folder / "slabs" / "1.dcm").read_bytes() == folder.name.encode()
            self.collected.append(Result.read(folder))
            shutil.rmtree(folder)
        return self.collected

    def results(self):
        return sorted((Result.read(folder) for folder in self.outbox.glob("[!.]*")), key=lambda each: each.revision)

    def states(self):
        return [job.state for job in self.ledger.in_state(*State)]

    def due_for_pacs(self):
        delivery = self.deliveries.next_due("pacs", self.now)
        return delivery and delivery.job

    def leftovers(self):
        return list(self.outbox.glob(".staging/*"))
