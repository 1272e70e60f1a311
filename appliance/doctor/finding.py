"""The outcome of one check."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warn", "FAIL"]


@dataclass(frozen=True)
class Finding:
    level: Level
    """With a warning the service still gives its results. With a failure some are not made or not delivered."""
    subject: str
    text: str
    fix: str | None = None

    def __str__(self) -> str:
        line = f"{self.level:<5} {self.subject:<9} {' '.join(self.text.split())}"
        return f"{line}\n{'fix:':>15} {self.fix}" if self.fix else line
