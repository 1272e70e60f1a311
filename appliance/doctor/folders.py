"""The inbox, the outbox, the state folder and their disks."""

import os
import shlex
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from appliance.doctor.finding import Finding, Level
from appliance.service.config import Config

NETWORK_FILE_SYSTEMS = ("cifs", "smb3", "nfs", "nfs4", "9p", "fuse.sshfs")
LOW_DISK_FACTOR = 2
"""Warn at this multiple of the mark at which the service pauses."""


def check_folders(config: Config) -> Iterator[Finding]:
    for name, (folder, written) in _folders(config).items():
        yield _check_folder(name, folder, written)


def check_disks(config: Config) -> Iterator[Finding]:
    disks: dict[int, dict[str, Path]] = {}
    for name, (folder, written) in _folders(config).items():
        if written and os.access(folder, os.F_OK):
            disks.setdefault(folder.stat().st_dev, {})[name] = folder
    for folders in disks.values():
        free = shutil.disk_usage(next(iter(folders.values()))).free
        text = f"{free / 1e9:.1f} GB free for {', '.join(folders)}; omline pauses below {config.min_free_mb / 1e3:g} GB"
        if free >= LOW_DISK_FACTOR * config.min_free_bytes:
            yield Finding("ok", "disk", text)
        else:
            level: Level = "FAIL" if free < config.min_free_bytes else "warn"
            yield Finding(level, "disk", text, "free some space, or have [retention] remove what was delivered")


def check_sandbox(config: Config) -> Iterator[Finding]:
    """A folder that works from this shell may still be hidden from the installed service, or read-only for it."""
    if not shutil.which("systemctl"):
        return
    command = ["systemctl", "show", "--value", "--property=ReadWritePaths", "omline.service"]
    if paths := subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip():
        yield from outside_sandbox(config, [Path(path.lstrip("-+")) for path in shlex.split(paths)])


def outside_sandbox(config: Config, writable: list[Path]) -> Iterator[Finding]:
    hidden = [Path(path) for path in ("/home", "/root", "/run/user", "/tmp", "/var/tmp")]
    for name, (folder, written) in _folders(config).items():
        parents = {folder.resolve(), *folder.resolve().parents}
        if parents.intersection(hidden):
            yield Finding("FAIL", name, f"the service's sandbox hides {folder}", "move it under /srv or /mnt")
        elif written and parents.isdisjoint([*writable, Path("/var/lib/omline")]):
            fix = f'run `systemctl edit omline` and add, under [Service]: ReadWritePaths="-{folder}"'
            yield Finding("FAIL", name, f"{folder} is read-only in the service's sandbox", fix)


def _folders(config: Config) -> dict[str, tuple[Path, bool]]:
    """Each with whether omline writes to it."""
    writes_inbox = config.receiver is not None or config.retention.inbox_days is not None
    return {"inbox": (config.inbox, writes_inbox), "outbox": (config.outbox, True), "state": (config.state, True)}


def _check_folder(name: str, folder: Path, written: bool) -> Finding:
    quoted, access = shlex.quote(str(folder)), "read and write" if written else "read"
    try:
        with os.scandir(folder) as entries:
            next(entries, None)
        if written:
            with tempfile.TemporaryFile(dir=folder, prefix=".doctor") as trial:
                os.write(trial.fileno(), b"omline")
                os.fsync(trial.fileno())
    except FileNotFoundError:
        return Finding("FAIL", name, f"{folder} does not exist", f"mount it, or run: mkdir -p {quoted}")
    except NotADirectoryError:
        return Finding("FAIL", name, f"{folder} is not a folder", f"point `{name}` at a folder")
    except OSError as error:
        fix = f"check its mount, and let the service's user {access} it (`namei -l {quoted}` shows the modes)"
        return Finding("FAIL", name, f"cannot {access} {folder}: {error.strerror}", fix)
    if name == "state" and (kind := _file_system(folder)) in NETWORK_FILE_SYSTEMS:
        return Finding("FAIL", name, f"{folder} is on {kind}, where SQLite is not safe", "move it to a local disk")
    if all(path.stat().st_mode & stat.S_IXOTH for path in (folder.resolve(), *folder.resolve().parents)):
        return Finding("warn", name, f"every user of this box can enter {folder}", f"chmod o-rwx {quoted}")
    return Finding("ok", name, f"can {access} {folder}")


def _file_system(folder: Path) -> str | None:
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((mounts[path] for path in (folder.resolve(), *folder.resolve().parents) if path in mounts), None)
