"""Runs every check, as the user that the service runs as."""

import os
import pwd
from collections.abc import Callable, Iterator

from appliance.doctor import compute, folders, network
from appliance.doctor.finding import Finding
from appliance.service.config import Config

Check = Callable[[Config], Iterator[Finding]]


def examine(config: Config, *, installed: bool) -> Iterator[Finding]:
    """`installed` says that this is the config of the systemd service."""
    checks: list[tuple[str, Check]] = [
        ("folders", folders.check_folders),
        *([("sandbox", folders.check_sandbox)] if installed else []),
        ("disk", folders.check_disks),
        ("GPU", compute.check_gpu),
        ("engine", compute.check_engine),
        ("OpenGL", compute.check_opengl),
        ("PACS", network.check_pacs),
        ("receiver", network.check_receiver),
        ("service", network.check_service),
    ]
    for subject, check in checks:
        try:
            yield from check(config)
        except OSError as error:
            yield Finding("FAIL", subject, f"cannot be checked: {error}", "mend the faults above, and try with sudo")


def become(user: str) -> None:
    """Root can open everything, so its checks would prove nothing, and it would leave files that only it can change."""
    account = pwd.getpwnam(user)
    os.initgroups(user, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.environ["HOME"] = account.pw_dir
    os.chdir("/")
