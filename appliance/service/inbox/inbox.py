"""The inbox as the coordinator sees it: events, scans and reading, paced so that an idle service stays idle."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from appliance.service.config import Config
from appliance.service.health import HealthBoard
from appliance.service.inbox.reader import Change, Reader
from appliance.service.inbox.scanner import Scanner
from appliance.service.inbox.signs import Signs
from appliance.service.inbox.sources import Sources
from appliance.service.inbox.unread import Unread, export_of
from appliance.service.inbox.watcher import Notice, Watcher
from appliance.service.ledger.files import signature
from appliance.service.ledger.jobs import Ledger
from appliance.service.logs import describe
from appliance.service.pacing import STEP_SECONDS, Paced

ROUND_SHARE, SWEEP_SHARE = 0.006, 0.004
"""Of one core, at most. In a large inbox the scans come less often instead of costing more."""
SWEEP_EVERY_ROUNDS = 30
REWATCH_SECONDS = 60
RECHECK_SECONDS = 2


class Inbox:
    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        health: HealthBoard,
        watcher: Watcher | None,
        on_change: Callable[[Change], None],
        clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._ledger = ledger
        self._health = health
        self._watcher = watcher
        self._clock = clock
        excluded = _inside(config.inbox, (config.outbox, config.state))
        self._scanner = Scanner(os.fsencode(config.inbox), ledger.files, excluded, clock)
        self.sources = Sources(config.inbox, ledger.files)
        self.signs = Signs(ledger.files)
        self.reader = Reader(self._scanner, ledger.files, self.sources, self.signs, config.markers, on_change)
        self._rounds = Paced(self._scanner.round, config.scan_seconds, ROUND_SHARE, clock)
        self._sweeps = Paced(self._sweep, SWEEP_EVERY_ROUNDS * config.scan_seconds, SWEEP_SHARE, clock)
        self._rechecks = Paced(self._recheck, RECHECK_SECONDS, ROUND_SHARE, clock)
        self._identity: tuple[int, int] | None = None
        self._rewatch_at = 0.0
        self._swept = False

    @property
    def available(self) -> bool:
        return self._identity is not None and b"" not in self._scanner.unlistable

    @property
    def caught_up(self) -> bool:
        """Everything that came while the service was not looking has been read."""
        return self._swept and not self._scanner.backlog

    def step(self, expected: Iterable[bytes]) -> bool:
        """One short spell of work. `expected` are the folders that files are landing in. True if there is more."""
        if not self._reach():
            return False
        self._take_notices()
        for folder in expected:
            self._scanner.look(folder, at_once=False)
        busy = self._read(self._scanner.live)
        if not busy:
            busy = any([self._rounds.step(), self._rechecks.step(), self._sweeps.step()])
            busy |= self._read(self._scanner.live) or self._read(self._scanner.backlog)
        self._report()
        return busy and self.available

    def is_read(self, exports: Iterable[bytes], *, live: bool) -> bool:
        """No file of these exports still waits to be read. A live series does not wait for old files."""
        if not self.available or self._scanner.live.holds_any_of(exports):
            return False
        return live or (self._swept and not self._scanner.backlog.holds_any_of(exports))

    def confirm(self, paths: Iterable[bytes]) -> bool:
        """Looks at these files' folders now, and reads what is new there. False if that could not be finished.

        Silence proves nothing on a mount without events, so this comes before every publication.
        """
        if not self.available:
            return False
        paths = list(paths)
        folders = {path.rpartition(b"/")[0] for path in paths}
        self._take_notices()
        for folder in folders:
            self._scanner.look(folder, at_once=True)
        now = self._clock()
        for path in filter(self._differs, paths):
            self._scanner.live.add(path, now)
        self._read(self._scanner.live)
        return self.is_read(set(map(export_of, paths)), live=True) and all(map(self._scanner.has_listed, folders))

    def _differs(self, path: bytes) -> bool:
        return self._signature(path) != self._ledger.files.signature_of(path)

    def _signature(self, path: bytes) -> str | None:
        try:
            return signature(os.stat(self._scanner.absolute(path)))  # noqa: PTH116
        except OSError:
            return None

    def _reach(self) -> bool:
        """Starts afresh when the inbox is another folder than before: a share that came back, or a swap."""
        try:
            status = self._config.inbox.stat()
        except OSError as error:
            self._identity = None
            self._health.post("inbox", _outage(error))
            return False
        if self._identity != (status.st_dev, status.st_ino):
            self._identity = (status.st_dev, status.st_ino)
            self._scanner.reset()
            self._sweeps.restart()
            self._swept = False
            self._watch()
        elif self._watcher and not self._watcher.alive and self._clock() >= self._rewatch_at:
            self._watch()
        return True

    def _watch(self) -> None:
        if self._watcher is None:
            return
        self._rewatch_at = self._clock() + REWATCH_SECONDS
        try:
            self._watcher.start()
            self._health.post("events", None)
        except OSError as error:
            self._watcher.stop()
            fix = "Raise fs.inotify.max_user_watches and max_user_instances, or set file_events = false."
            self._health.post("events", f"No file events ({describe(error)}), so only scans find new files. {fix}")

    def _take_notices(self) -> None:
        if self._watcher is None:
            return
        now = self._clock()
        for _ in range(len(self._watcher.notices)):
            notice, path = self._watcher.notices.popleft()
            if self._scanner.ignores(path.rpartition(b"/")[0]):
                continue
            if notice is Notice.WRITING:
                self.signs.writing[path] = now
                continue
            if notice is Notice.CLOSED:
                self.signs.writing.pop(path, None)
            elif notice is Notice.MOVED_IN and (signed := self._signature(path)):
                self.signs.note_move(path, signed)
            self._scanner.live.add(path, now)

    def _read(self, unread: Unread) -> bool:
        """True if some are left. The index and the jobs that it gives rise to change in one transaction."""
        if not unread:
            return False
        until = time.monotonic() + STEP_SECONDS
        with self._ledger.database.transaction():
            while unread and time.monotonic() < until:
                self.reader.read(*unread.pop(), live=unread is self._scanner.live)
        unread.let_others_pass()
        return bool(unread)

    def _sweep(self) -> Iterator[None]:
        yield from self._scanner.sweep(self._scanner.live if self._swept else self._scanner.backlog)
        self._swept = True

    def _recheck(self) -> Iterator[None]:
        """A file can be finished, or become readable, without its folder changing."""
        self.reader.log_skips()
        self.signs.expire(before=self._clock() - self._config.long_wait_seconds)
        for path in [*self.signs.unfinished, *self.signs.writing, *self.reader.unreadable]:
            if self._differs(path) or path in self.reader.unreadable:
                self._scanner.live.add(path, self._clock())
            yield

    def _report(self) -> None:
        faults = [*self._scanner.unlistable.values(), *self.reader.unreadable.values()]
        problem = None
        if b"" in self._scanner.unlistable:
            problem = _outage(self._scanner.unlistable[b""])
        elif faults:
            problem = f"Some files or folders in the inbox cannot be read ({describe(faults[0])}). Check their owner."
        self._health.post("inbox", problem)
        self._health.unread_files = len(self._scanner.live) + len(self._scanner.backlog)


def _outage(error: OSError) -> str:
    return f"The inbox cannot be listed ({describe(error)}). Check the folder or its mount; work resumes by itself."


def _inside(inbox: Path, folders: Iterable[Path]) -> set[bytes]:
    root = inbox.resolve()
    resolved = (folder.resolve() for folder in folders)
    return {os.fsencode(folder.relative_to(root)) for folder in resolved if folder.is_relative_to(root)}
