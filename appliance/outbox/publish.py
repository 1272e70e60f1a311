"""A result is built in a hidden folder of the outbox and appears whole, by a rename."""

from __future__ import annotations

import hashlib
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appliance.intake.series import Series

STAGING = ".staging"
"""Inside the outbox, because a rename cannot cross mounts."""
SYNC_THREADS = 16
"""Flushes that wait side by side share one journal commit."""


def job_name(series: Series, revision: int = 1, salt: str = "") -> str:
    """A name without patient data, the same for the same instances."""
    digest = hashlib.sha256(f"{series.key}/{series.fingerprint}/{salt}".encode()).hexdigest()[:16]
    return digest if revision == 1 else f"{digest}-r{revision}"


def staging_folder(outbox: Path, name: str) -> Path:
    folder = outbox / STAGING / f"{name}.{uuid.uuid4().hex[:8]}"
    folder.mkdir(parents=True)
    return folder


def sync_tree(folder: Path) -> None:
    """Puts everything in the folder on disk, so that a power cut after the rename leaves no hollow files."""
    with ThreadPoolExecutor(SYNC_THREADS) as pool:
        list(pool.map(sync, [*folder.rglob("*"), folder, folder.parent]))


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def reveal(staged: Path, outbox: Path, name: str) -> Path:
    """Renames a folder that is already synced. Raises OSError if a result of that name exists."""
    published = staged.rename(outbox / name)
    sync(outbox)
    return published


def publish(staged: Path, outbox: Path, name: str) -> Path:
    sync_tree(staged)
    return reveal(staged, outbox, name)
