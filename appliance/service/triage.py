"""What to do with a series whose files have settled, and which job runs next."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from appliance.intake.rules import skip_reason
from appliance.intake.series import Series
from appliance.outbox.publish import job_name
from appliance.outbox.result import Result
from appliance.service.config import Config
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import Event
from appliance.service.ledger.record import JobRecord
from appliance.service.novelty import Seen
from appliance.service.track import Track

SETBACK_SECONDS = 10
"""For each run that a job did not survive, it lets pass the series that came up to this much later."""
VANISHED = {"reason_code": "source_vanished", "reason": "Its files left the inbox first. Export the series again."}
SHRUNK = {
    "reason_code": "earlier_slices_gone",
    "reason": "Slices of the earlier result have left the inbox, so a revision would hold less. Export it all again.",
}


@dataclass(frozen=True)
class Verdict:
    event: Event
    values: dict[str, Any] = field(default_factory=dict)
    """For the job's row."""
    after: float = 0.0
    """It stands only once the series has been quiet for this long."""


def judge(job: JobRecord, series: Series | None, ledger: Ledger, config: Config) -> Verdict:
    previous = ledger.current_result(job.series_key)
    is_resend = previous is not None and not job.requested
    if series is None:
        return Verdict(Event.REPEAT) if is_resend else Verdict(Event.LOSE, VANISHED)
    # After a refusal, the same slices in another transfer syntax may be the cure.
    if previous and is_resend and seen(ledger, previous).covers(series, any_syntax=previous.status != "refused"):
        return Verdict(Event.REPEAT, after=config.quiet_seconds)
    revision = previous.revision + 1 if previous else 1
    values = {
        "name": job_name(series, revision, salt=f"{series.content_digest}/{job.correction}"),
        "revision": revision,
        "supersedes": previous and previous.name,
        "slices": len(series),
        "acquisition_key": series.acquisition_key,
    }
    if previous and previous.status != "refused" and len(series) < (previous.slices or 0):
        return Verdict(Event.GIVE_UP, values | SHRUNK, after=0 if job.requested else config.long_wait_seconds)
    if reason := skip_reason(series, config.rules):
        return Verdict(
            Event.SKIP, values | {"reason_code": reason.code, "reason": reason.message}, config.quiet_seconds
        )
    return Verdict(Event.ACCEPT, values)


def seen(ledger: Ledger, published: JobRecord | None) -> Seen:
    return Seen.unpack(ledger.instances(published)) if published else Seen()


def next_to_run(queued: Collection[Track]) -> Track:
    """The longest quiet, with new series before old ones.

    Of one acquisition the thinnest goes first, since the others take its axes.
    """
    first = min(queued, key=lambda track: (not track.live, track.changed_at + SETBACK_SECONDS * _troubles(track)))
    key = first.job.acquisition_key
    siblings = [each for each in queued if key and each.job.acquisition_key == key and not _troubles(each)]
    return min(siblings, key=_thickness, default=first)


def sibling_result(track: Track, others: Collection[Track], ledger: Ledger) -> Result | None:
    """The aligned result of another series of the acquisition, published or about to be."""
    key = track.job.acquisition_key
    if published := ledger.sibling(track.key, key):
        return published.result
    staged = (other.result for other in others if key and other.job.acquisition_key == key and other.result)
    return next((result for result in staged if result.status == "aligned"), None)


def _troubles(track: Track) -> int:
    return track.job.attempts + track.job.interruptions


def _thickness(track: Track) -> float:
    return track.series.thickness_mm if track.series else 0.0
