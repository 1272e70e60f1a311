"""Whether there is room, and an outbox, for another result."""

import shutil
from collections.abc import Callable

from appliance.service.config import Config
from appliance.service.health import HealthBoard

RETRY_SECONDS = (1, 60)
"""The first and the longest pause after a write that failed although the free space looked fine."""


class Space:
    def __init__(self, config: Config, health: HealthBoard, clock: Callable[[], float]) -> None:
        self._config = config
        self._health = health
        self._clock = clock
        self._pause = float(RETRY_SECONDS[0])
        self._resume_at = 0.0

    def is_short(self) -> bool:
        for name, folder in (("outbox", self._config.outbox), ("state folder", self._config.state)):
            try:
                free = shutil.disk_usage(folder).free
            except OSError:
                continue  # the next write names the cause
            if free < self._config.min_free_bytes:
                mark = f"{self._config.min_free_mb} MB free (min_free_mb)"
                self._health.post("disk", f"The {name}'s disk has under {mark}. Make room; work resumes by itself.")
                return True
        self._health.post("disk", None)
        return False

    def allows_work(self) -> bool:
        return not self.is_short() and self._clock() >= self._resume_at

    def write_failed(self, cause: str) -> None:
        self._health.post("outbox", f"A result cannot be written ({cause}). Check the disk; work resumes by itself.")
        self._resume_at = self._clock() + self._pause
        self._pause = min(2 * self._pause, RETRY_SECONDS[1])

    def recovered(self) -> None:
        self._health.post("outbox", None)
        self._pause = RETRY_SECONDS[0]
