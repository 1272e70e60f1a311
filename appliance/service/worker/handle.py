"""Keeps one worker alive: replaces it when it dies, hangs or loses the GPU."""

import contextlib
import logging
import os
import socket
import struct
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from typing import Self

from appliance.service.config import Config
from appliance.service.health import HealthBoard
from appliance.service.logs import log
from appliance.service.worker.messages import Cancel, Cause, Done, Failed, Ready, Run, Setup, Stage
from engines.errors import EngineError, ModelError

START_SECONDS = 540
"""A first start may have to build a TensorRT engine."""
SEND_SECONDS = 20
FAILED_STARTS = 4
"""After this many in a row the service ends, so that systemd shows it."""
BLAME_SECONDS = 0.5
"""A death counts against the job only if the service outlives it by this long: a kill of both is no job's fault."""
GPU_RETRY_SECONDS = (600, 6 * 3600)
"""The first and the longest pause before a GPU that failed is tried again."""


class Worker:
    """Never blocks: `poll` moves things on, and gives the outcome of a job once there is one."""

    def __init__(self, config: Config, health: HealthBoard) -> None:
        self._config = config
        self._health = health
        self._process: subprocess.Popen[bytes] | None = None
        self.connection: Connection | None = None
        self._ready: Ready | None = None
        self._has_been_ready = False
        self._choice: str = config.engine
        self._stage: str | None = None
        """None when there is no job."""
        self._deadline = 0.0
        self._failure: tuple[Failed, float] | None = None
        self._failed_starts = 0
        self._gpu_pause = float(GPU_RETRY_SECONDS[0])
        self._gpu_retry_at: float | None = None

    def __enter__(self) -> Self:
        self._spawn()
        return self

    def __exit__(self, *exception: object) -> None:
        self._kill()

    @property
    def idle(self) -> bool:
        return self._ready is not None and self._stage is None

    def start(self, order: Run) -> None:
        self._enter("start")
        self._send(order)

    def cancel(self) -> None:
        if self._stage:
            self._send(Cancel())

    def poll(self) -> Done | Failed | None:
        if self._failure:
            return self._replace()
        if outcome := self._receive():
            self._stage = None
            return outcome
        now = time.monotonic()
        if self._failure is None and not self.idle and now > self._deadline:
            self._fail(Failed(Cause.CRASH, f"The worker hung in the stage '{self._stage or 'start-up'}'."))
        elif self.idle and self._gpu_retry_at and now > self._gpu_retry_at:
            self._gpu_retry_at, self._choice = None, "auto"
            self._kill()
            self._spawn()
        return None

    def _receive(self) -> Done | Failed | None:
        while self.connection and self.connection.poll():
            try:
                message = self.connection.recv()
            except (EOFError, OSError):
                message = Failed(Cause.CRASH, f"The worker died in the stage '{self._stage or 'start-up'}'.")
            match message:
                case Ready():
                    self._welcome(message)
                case Stage(name):
                    self._enter(name)
                case Failed(Cause.CRASH | Cause.ENGINE | Cause.MODEL):
                    self._fail(message)
                case _:
                    return message
        return None

    def _enter(self, stage: str) -> None:
        self._stage, self._deadline = stage, time.monotonic() + self._config.stage_deadline_seconds

    def _welcome(self, ready: Ready) -> None:
        self._ready, self._has_been_ready, self._failed_starts = ready, True, 0
        self._health.engine, self._health.model = ready.engine, ready.model
        self._health.post("worker", None)
        log(logging.INFO, "worker_ready", engine=ready.engine, model=ready.model)
        if ready.gpu_problem:
            self._go_without_gpu(ready.gpu_problem)
        elif self._choice != "cpu":
            self._health.post("gpu", None)

    def _go_without_gpu(self, problem: str) -> None:
        self._choice, self._gpu_retry_at = "cpu", time.monotonic() + self._gpu_pause
        self._gpu_pause = min(2 * self._gpu_pause, GPU_RETRY_SECONDS[1])
        self._health.post("gpu", f"Running on the CPU: {problem.rstrip('.')}. `omline doctor` checks the GPU.")

    def _fail(self, failure: Failed) -> None:
        ready = self._ready
        self._kill()
        if ready is None:
            self._failed_start(failure)
        elif ready.engine != "cpu" and self._stage:
            self._go_without_gpu(failure.message)
            failure = Failed(Cause.GPU, failure.message)
        log(logging.WARNING, "worker_lost", reason=failure.message)
        self._failure = failure, time.monotonic() + BLAME_SECONDS * 2**self._failed_starts

    def _failed_start(self, failure: Failed) -> None:
        """A model or an engine that the config names and that never worked is the operator's to fix."""
        self._failed_starts += 1
        if failure.cause is Cause.MODEL and not self._has_been_ready:
            raise ModelError(failure.message)
        if self._failed_starts >= FAILED_STARTS or (failure.cause is Cause.ENGINE and not self._has_been_ready):
            raise EngineError(f"the worker cannot start: {failure.message}")
        self._health.post("worker", f"The worker did not start, and is tried again. {failure.message}")
        if self._choice != "cpu" and self._failed_starts > 1:
            self._go_without_gpu(failure.message)

    def _replace(self) -> Failed | None:
        assert self._failure
        failure, due = self._failure
        if time.monotonic() < due:
            return None
        had_job, self._stage, self._failure = self._stage is not None, None, None
        self._spawn()
        return failure if had_job else None

    def _spawn(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # A worker that has stopped reading must not take the service with it.
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", SEND_SECONDS, 0))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.process", str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the service to handle
                env={name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"},
            )
            self.connection = Connection(ours.detach())
        self._deadline = time.monotonic() + START_SECONDS
        config = self._config
        self._send(Setup(self._choice, config.model, config.state / "engines", config.job_settings))

    def _send(self, message: Setup | Run | Cancel) -> None:
        if self.connection and self._process:
            try:
                self.connection.send(message)
            except OSError:
                self._process.kill()

    def _kill(self) -> None:
        """The renderer ends when its pipe to the worker closes."""
        if self._process and self.connection:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # it can be stuck in a driver or on a mount
                self._process.wait(SEND_SECONDS)
            self.connection.close()
        self._process = self.connection = self._ready = None
