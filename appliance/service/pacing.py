"""Long chores on the service's one thread, done a little at a time and no more often than they can be afforded."""

import time
from collections.abc import Callable, Iterator

STEP_SECONDS = 0.03
"""The longest spell before the loop looks at the worker and the clock again."""


class Paced:
    """Repeats a chore every `interval` seconds, or more rarely if that would take over `share` of one core."""

    def __init__(
        self, chore: Callable[[], Iterator[None]], interval: float, share: float, clock: Callable[[], float]
    ) -> None:
        self._chore = chore
        self._interval = interval
        self._share = share
        self._clock = clock
        self.restart()

    def restart(self) -> None:
        self._running: Iterator[None] | None = None
        self._due = self._clock()
        self._cost = 0.0

    def step(self) -> bool:
        """True if the chore is part done."""
        if self._running is None:
            if self._clock() < self._due:
                return False
            self._running, self._cost = self._chore(), 0.0
        began, until = time.thread_time(), time.monotonic() + STEP_SECONDS
        for _ in self._running:
            if time.monotonic() >= until:
                self._cost += time.thread_time() - began
                return True
        self._running = None
        self._due = self._clock() + max(self._interval, (self._cost + time.thread_time() - began) / self._share)
        return False
