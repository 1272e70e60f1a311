"""The real service, held to what the unit expects of it and allows it."""

import re
import socket
import struct
import subprocess
import sys
import uuid

import psutil

from tests.support.heads import write_head
from tests.support.pacs import StoreScp, tool
from tests.support.service import Service
from tests.systemd.units import unit_values


def messages(manager):
    """Each with the process that sent it."""
    while True:
        text, ((_, _, credentials),), _, _ = manager.recvmsg(4096, socket.CMSG_SPACE(12))
        yield text.decode(), struct.unpack("3i", credentials)[0]


def test_the_main_process_reports_ready_then_beats_then_stops(tmp_path):
    name = f"omline-{uuid.uuid4()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        manager.settimeout(int(*unit_values("WatchdogSec")))
        manager.bind(f"\0{name}")
        service = Service(tmp_path, environment={"NOTIFY_SOCKET": f"@{name}"})
        service.start(wait=False)
        heard = []
        try:
            for text, sender in messages(manager):
                assert sender == service.process.pid
                heard.append(text)
                if text == "STOPPING=1":
                    break
                if text == "WATCHDOG=1" and "READY=1" in heard:
                    service.process.terminate()
            assert service.process.wait(60) == 0
        finally:
            service.kill()
    assert heard.count("READY=1") == 1 and any(text.startswith("STATUS=") for text in heard)


def test_a_bad_config_exits_with_the_status_that_is_not_restarted(tmp_path):
    service = Service(tmp_path, "quiet_secnds = 1")
    service.start(wait=False)
    assert [str(service.process.wait())] == unit_values("RestartPreventExitStatus")


def system_calls(group):
    listing = subprocess.check_output([tool("systemd-analyze"), "syscall-filter", group], text=True)
    names = re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE)
    return {call for name in names for call in (system_calls(name) if name.startswith("@") else [name])}


def test_a_whole_job_needs_nothing_that_the_sandbox_forbids(tmp_path):
    """strace records the calls that the unit would refuse, and those that open a file or a socket."""
    allow, deny = unit_values("SystemCallFilter")
    allowed = system_calls(allow) - system_calls(deny.lstrip("~"))
    unwatched = ",".join(f"?{call}" for call in allowed - {"openat", "mkdir", "socket"})
    trace, home = tmp_path / "trace", tmp_path / "state"
    strace = [
        tool("strace"),
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-e",
        f"trace=!{unwatched}",
        "-e",
        "signal=none",
        "-o",
        trace,
    ]
    with StoreScp(tmp_path) as pacs:
        service = Service(tmp_path, pacs.toml(), long_quiet_seconds=0)
        write_head(service.inbox / "a")
        environment = {"HOME": str(home), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [*strace, sys.executable, "-m", "appliance", "serve", "--config", service.config_file]
        with service.log_file.open("wb") as log:
            service.process = subprocess.Popen(command, stderr=log, env=environment)
        try:
            service.wait_for(lambda: "event=delivered" in service.log())
            (result,) = service.wait_for_results(1)
        finally:
            for child in psutil.Process(service.process.pid).children():
                child.terminate()
            service.process.wait()
    assert result.status == "aligned" and not result.degraded

    calls = trace.read_text(errors="replace")
    # Run as root, SQLite gives its journal to the database's owner. For any other user it does not try.
    assert set(re.findall(r"^\d+ +(\w+)\(", calls, re.MULTILINE)) - allowed <= {"fchown"}
    assert set(re.findall(r" socket\((\w+)", calls)) <= set(unit_values("RestrictAddressFamilies")[0].split())
    written = re.findall(r'openat\(\w+, "(/.*?)", O_(?:WRONLY|RDWR)', calls) + re.findall(r'mkdir\("(/.*?)"', calls)
    writable = ("/tmp/", "/dev/shm/", "/dev/null", "/proc/self/", str(tmp_path))
    assert written and not {path for path in written if not path.startswith(writable)}
