"""Processes that keep every core busy on an archive, and whose crash costs one series."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from appliance.batch.tools import Setup, Tools
from appliance.intake.discover import read_or_skip
from appliance.intake.records import Contents
from appliance.job import Job
from appliance.outbox.result import Result

SPAWN = multiprocessing.get_context("spawn")
"""A fork would copy the engine's threads and locks in whatever state they are."""
WORKER_BYTES = 2 * 2**30
MOST_WORKERS = 16
PARALLEL_HEADERS_BYTES = 2**31
"""Below this, starting processes takes longer than reading all headers in one."""


class WorkerDied(Exception):
    """The process was killed, or a library crashed it."""


def cores() -> int:
    return len(os.sched_getaffinity(0))


def worker_count(tasks: int) -> int:
    return max(1, min(tasks, cores(), MOST_WORKERS, psutil.virtual_memory().available // WORKER_BYTES))


def read_headers(files: Sequence[Path]) -> Iterator[Contents]:
    count = min(len(files), cores(), MOST_WORKERS)
    if count < 2 or sum(map(_size, files)) < PARALLEL_HEADERS_BYTES:
        yield from map(read_or_skip, files)
        return
    with ProcessPoolExecutor(count, SPAWN, _follow_parent) as pool:
        yield from pool.map(read_or_skip, files, chunksize=max(1, min(200, len(files) // (8 * count))))


class Worker:
    """Runs jobs one at a time in a process of its own, which is replaced after any fault."""

    def __init__(self, setup: Setup, threads: int) -> None:
        self._arguments = (setup, threads)
        self._child: tuple[BaseProcess, Connection] | None = None
        self._lock = threading.Lock()
        self._closed = False

    def run(self, job: Job, folder: Path, on_stage: Callable[[str], None]) -> Result:
        process, connection = self._started()
        try:
            connection.send((job, folder))
            while isinstance(answer := connection.recv(), str):
                on_stage(answer)
        except (EOFError, OSError):
            answer = WorkerDied("its process crashed or ran out of memory")
        if isinstance(answer, Result):
            return answer
        with self._lock:
            self._child = None
        _end(process)
        connection.close()
        raise answer

    def close(self) -> None:
        """From any thread. A job that is running ends with WorkerDied."""
        with self._lock:
            self._closed = True
            if self._child:
                _end(self._child[0])

    def _started(self) -> tuple[BaseProcess, Connection]:
        with self._lock:
            if self._closed:
                raise WorkerDied("the run was stopped")
            if self._child is None:
                ours, theirs = SPAWN.Pipe()
                process = SPAWN.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
                with theirs:
                    process.start()
                self._child = process, ours
            return self._child


def _serve(connection: Connection, setup: Setup, threads: int) -> None:
    _follow_parent()
    with Tools(setup, threads) as tools, suppress(EOFError, ConnectionError):
        while True:
            job, folder = connection.recv()
            try:
                connection.send(tools.run(job, folder, connection.send))
            except Exception as error:
                connection.send(error)


def _follow_parent() -> None:
    """Ctrl-C is for the parent to handle, and no worker outlives it."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def _end(process: BaseProcess) -> None:
    process.kill()
    process.join()


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
