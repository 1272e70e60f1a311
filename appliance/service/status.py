"""What `omline status` shows."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from appliance.delivery.queue import summarize
from appliance.service.health import read_health
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import State
from appliance.service.ledger.record import JobRecord

SHOWN = 20
"""Lines of the queue, and of the jobs that are set aside."""

Json = dict[str, Any]


def gather(state: Path, recent: int) -> Json:
    with Ledger(state) as ledger:
        counts = ledger.counts()
        return {
            "schema": 1,
            "health": {key: value for key, value in asdict(read_health(state)).items() if key != "schema"},
            "counts": {each.value: counts.get(each, 0) for each in State if each is not State.REPEATED},
            "queue": [_job(job) for job in ledger.queue()],
            "recent": [_job(job) for job in ledger.recent(recent)],
            "set_aside": [_job(job) for job in ledger.in_state(State.FAILED)],
            "skipped_files": ledger.files.skipped(),
            "pacs": [asdict(backlog) for backlog in summarize(state)],
        }


def _job(job: JobRecord) -> Json:
    result = json.loads(job.result_json or "{}")
    return {
        "job": job.label,
        "state": job.state.value,
        "status": job.status,
        "reason": job.reason and {"code": job.reason_code, "message": job.reason},
        "revision": job.revision,
        "supersedes": job.supersedes,
        "slices": job.slices,
        "attempts": job.attempts,
        "angles_deg": result.get("angles_deg"),
        "pitch_estimated": result.get("pitch_estimated", False),
        "engine": result.get("engine"),
        "latency_seconds": job.latency_seconds,
        "updated_at": job.updated_at,
    }


def as_text(status: Json) -> str:
    health = status["health"]
    lines = [f"Health: {health['condition']}"]
    if health["engine"]:
        lines[0] += f" (engine {health['engine']}, model {health['model']}, since {_time(health['started_at'])})"
    lines += [f"  {part}: {problem}" for part, problem in health["problems"].items()]
    if health["unread_files"]:
        lines.append(f"  {health['unread_files']:,} files are still to be read")
    lines.append("Jobs: " + _tally(status["counts"]))
    if status["skipped_files"]:
        lines.append("Files without images: " + _tally(status["skipped_files"]))
    for pacs in status["pacs"]:
        counts = {state: pacs[state] for state in ("sent", "waiting", "failed")}
        lines.append(f"PACS {pacs['destination']}: {_tally(counts)}")
    lines += _section("Queue", status["queue"], SHOWN) or ["", "The queue is empty."]
    lines += _section("Set aside", status["set_aside"][::-1], SHOWN)
    lines += _section("Recent", [job for job in status["recent"] if job["state"] != State.FAILED], None)
    return "\n".join(lines)


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def _section(title: str, jobs: list[Json], most: int | None) -> list[str]:
    lines = ["", f"{title}:", *map(_line, jobs[:most])] if jobs else []
    return [*lines, f"  and {len(jobs) - most:,} more"] if most and len(jobs) > most else lines


def _line(job: Json) -> str:
    outcome = job["status"] if job["state"] == State.PUBLISHED else job["state"]
    angles = job["angles_deg"] or {}
    words = {"pitch": "pitch about"} if job["pitch_estimated"] else {}
    details = [f"{words.get(name, name)} {angle:+.1f}" for name, angle in angles.items() if angle is not None]
    if job["latency_seconds"] is not None:
        details.append(f"in {job['latency_seconds']:.1f} s")
    if job["reason"]:
        details.append(job["reason"]["message"])
    slices = f"{job['slices']} slices" if job["slices"] else ""
    return f"  {_time(job['updated_at'])}  {job['job']:<19}  {outcome:<10}  {slices:>11}  {'  '.join(details)}".rstrip()


def _time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
