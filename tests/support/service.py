"""Runs the real `omline serve` in a process of its own.

with Service(tmp_path, config='[console]\\nport = 8000') as service:    # returns once the service is ready
    write_head(service.prepare("a")); service.move_in("a")             # or write straight into service.inbox
    (result,) = service.wait_for_results(1)                            # Results, oldest first
    service.outbox / result.job, service.status(), service.log()
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from appliance.outbox.result import Result
from appliance.service.config import load_config
from appliance.service.health import read_health
from appliance.service.ledger.jobs import Ledger
from appliance.service.status import gather

DEFAULTS = {"engine": '"cpu"', "quiet_seconds": 0.3, "min_free_mb": 1}
PATIENCE_SECONDS = 200


class Service:
    """`config` is TOML; keyword arguments are its top-level keys, with TOML values."""

    def __init__(self, root, config="", *, environment=None, **keys):
        self.root = Path(root)
        self.inbox, self.outbox, self.state = (self.root / name for name in ("inbox", "outbox", "state"))
        self.inbox.mkdir(parents=True, exist_ok=True)
        self.config_file = self.root / "omline.toml"
        self.log_file = self.root / "serve.log"
        given = {line.partition("=")[0].strip() for line in config.splitlines()}
        keys = {name: f'"{name}"' for name in ("inbox", "outbox", "state")} | DEFAULTS | keys
        lines = [f"{key} = {value}" for key, value in keys.items() if key not in given]
        self.config_file.write_text("\n".join([*lines, config]))
        self.environment = {**os.environ, **(environment or {})}
        self.process = None

    @property
    def config(self):
        return load_config(self.config_file)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, *, wait=True):
        began = time.time()
        command = [sys.executable, "-m", "appliance", "serve", "--config", self.config_file]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.environment)
        if wait:
            self.wait_for(lambda: (health := self.health()).engine and health.started_at >= began)

    def stop(self):
        """By SIGTERM. Returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def descendants(self):
        """The worker, then its renderer."""
        return psutil.Process(self.process.pid).children(recursive=True)

    def prepare(self, name):
        """A folder outside the inbox, for `move_in`."""
        return self.root / "prepared" / name

    def move_in(self, name):
        return self.prepare(name).rename(self.inbox / name)

    def wait_for(self, condition, seconds=PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert self.process.poll() is None, f"the service ended:\n{self.log()}"
            assert time.monotonic() < deadline, f"waited in vain:\n{self.log()}"
            time.sleep(0.05)
        return value

    def published(self):
        with Ledger(self.state) as ledger:
            return ledger.published_since(0)

    def wait_for_results(self, count):
        self.wait_for(lambda: len(self.published()) >= count)
        return [Result.read(self.outbox / job.name) for job in self.published()]

    def health(self):
        return read_health(self.state)

    def status(self):
        """What `omline status --json` prints."""
        return gather(self.state, recent=1000)

    def log(self):
        return self.log_file.read_text(errors="replace")
