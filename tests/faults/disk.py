"""The disk under the outbox and the state folder, and a way to fill it."""

import contextlib
import os
import shutil
import subprocess
import sys

from tests.faults.switches import Switches

INSIDE = "OMLINE_FAULT_RUN_NAMESPACE"
UNSHARE = ["unshare", "--map-root-user", "--mount"]


def enter_own_mount_namespace():
    """Starts this command again where it may mount a small disk that nothing else sees, if the system allows that."""
    if INSIDE in os.environ or not shutil.which("unshare"):
        return
    if subprocess.run([*UNSHARE, "mount", "-t", "tmpfs", "probe", "/mnt"], capture_output=True).returncode == 0:
        os.execvpe("unshare", [*UNSHARE, sys.executable, *sys.orig_argv[1:]], {**os.environ, INSIDE: "1"})


class Disk:
    """A real one in a mount namespace, large enough for the PACS queue during the outage.

    Without a namespace, ENOSPC is injected into the worker's writes.
    """

    def __init__(self, root):
        self.folder = root / "disk"
        self.folder.mkdir()
        self.is_real = INSIDE in os.environ
        self._switches = Switches(root)
        self.environment = {} if self.is_real else self._switches.environment

    def __enter__(self):
        if self.is_real:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=800m", "small", self.folder], check=True)
        return self

    def __exit__(self, *_):
        if self.is_real:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    def fill(self):
        """To the last byte. Call it again to take what the service has freed since."""
        if not self.is_real:
            self._switches.on("no-space")
            return
        with contextlib.suppress(OSError), (self.folder / "ballast").open("ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))

    def empty(self):
        if self.is_real:
            (self.folder / "ballast").unlink()
        else:
            self._switches.off("no-space")
