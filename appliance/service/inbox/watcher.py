"""File events from watchdog, queued for the service's one loop."""

import os
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path

from watchdog import events
from watchdog.observers.inotify import InotifyObserver

MOST_NOTICES = 100_000
"""Older ones are dropped, as the kernel drops them: the next scan finds their files."""


class Notice(Enum):
    CHANGED = auto()
    WRITING = auto()
    CLOSED = auto()
    MOVED_IN = auto()
    """A folder, by a rename."""


NOTICES: dict[type[events.FileSystemEvent], Notice] = {
    events.FileCreatedEvent: Notice.CHANGED,
    events.FileMovedEvent: Notice.CLOSED,
    events.FileModifiedEvent: Notice.WRITING,
    events.FileClosedEvent: Notice.CLOSED,
    events.DirCreatedEvent: Notice.CHANGED,
    events.DirMovedEvent: Notice.MOVED_IN,
}


class Watcher(events.FileSystemEventHandler):
    def __init__(self, inbox: Path, wake: Callable[[], None]) -> None:
        self._root = os.path.join(inbox, "")  # noqa: PTH118
        self._wake = wake
        self._observer: InotifyObserver | None = None
        self.notices: deque[tuple[Notice, bytes]] = deque(maxlen=MOST_NOTICES)

    def start(self) -> None:
        """Raises OSError if the kernel has no watches left."""
        self.stop()
        # Only "full" events tell a folder that was moved in from one that was made here.
        self._observer = InotifyObserver(generate_full_events=True)
        self._observer.schedule(self, self._root, recursive=True, event_filter=list(NOTICES))
        self._observer.start()

    def stop(self) -> None:
        if self._observer:
            self._observer.stop()
        self._observer = None

    @property
    def alive(self) -> bool:
        observer = self._observer
        return observer is not None and all(thread.is_alive() for thread in (observer, *observer.emitters))

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        notice = NOTICES.get(type(event))
        moved = isinstance(event, events.FileSystemMovedEvent)
        path = os.fsdecode(event.dest_path if moved else event.src_path)
        if notice and not event.is_synthetic and path.startswith(self._root):
            self.notices.append((notice, os.fsencode(path.removeprefix(self._root))))
            if notice is not Notice.WRITING:
                self._wake()
