"""Each PACS, the receiver and the running service."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from appliance.delivery.link import Link, LinkError
from appliance.delivery.receiver import Receiver
from appliance.delivery.settings import Destination
from appliance.doctor.finding import Finding, Level
from appliance.errors import UsageError
from appliance.service.config import Config
from appliance.service.health import read_health


def check_pacs(config: Config) -> Iterator[Finding]:
    if not config.pacs:
        yield Finding("ok", "PACS", "none in the config")
    with ThreadPoolExecutor() as pool:
        yield from pool.map(_echo, config.pacs)


def check_receiver(config: Config) -> Iterator[Finding]:
    """While the service runs it holds the port, which it could not have started without."""
    if not config.receiver or read_health(config.state).condition != "stopped":
        return
    try:
        # No disk has this much room, so the trial takes nothing that a scanner may send meanwhile.
        with Receiver(config.receiver, config.inbox, min_free_bytes=1 << 63):
            pass
    except (UsageError, OSError) as error:
        problem, _, fix = str(error).partition("; ")
        yield Finding("FAIL", "receiver", problem, fix)
    else:
        yield Finding("ok", "receiver", f"can listen on {config.receiver.host} port {config.receiver.port}")


def check_service(config: Config) -> Iterator[Finding]:
    health = read_health(config.state)
    if health.condition == "stopped":
        yield Finding("warn", "service", "not running", "run `systemctl start omline`, or `omline serve`")
    elif health.problems:
        text = f"{health.condition}: {' '.join(health.problems.values())}"
        level: Level = "warn" if health.condition == "degraded" else "FAIL"
        yield Finding(level, "service", text, "see `omline status` and `journalctl -u omline`")
    else:
        yield Finding("ok", "service", "running" if health.condition == "ok" else health.condition)


def _echo(pacs: Destination) -> Finding:
    try:
        Link(pacs).echo()
    except LinkError as error:
        return Finding("FAIL", "PACS", f"{pacs.name}: {error.problem}", error.fix)
    return Finding("ok", "PACS", f"{pacs.name} answers C-ECHO{' over TLS' if pacs.tls else ''}")
