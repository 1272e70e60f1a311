"""Day by day: outcomes, latency, confidence, and how far off the patients lay."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

import numpy as np

from appliance.geometry.frame import degrees_between
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.record import JobRecord

PERIODS_DAYS = (7, 30, 90)
MOST_RESULTS = 20_000
STATUSES = ("aligned", "partial", "refused")
TICKS = 4

Values = Sequence[float | None]
"""One a day; None for a day without results."""


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    series: dict[str, Values]
    stacked: bool = False

    @property
    def ticks(self) -> list[float]:
        """Round values from zero to at least the tallest mark."""
        days = [[value or 0 for value in day] for day in zip(*self.series.values(), strict=True)]
        least_step = max(max(map(sum if self.stacked else max, days)) / TICKS, 1 if self.stacked else 0.1)
        decade = 10 ** np.floor(np.log10(least_step))
        step = next(size * decade for size in (1, 2, 2.5 if decade != 1 else 3, 5, 10) if size * decade >= least_step)
        return [float(step * tick) for tick in range(TICKS + 1)]


@dataclass(frozen=True)
class Trends:
    days: list[date]
    charts: list[Chart]
    outcomes: Counter[str | None]
    corrected: int
    latency_seconds: float | None
    """The median."""
    reasons: list[tuple[tuple[str | None, str | None], int]]
    """Status and reason code, with their count, commonest first."""
    angles: dict[str, list[float]]
    """The 5th, 50th and 95th percentile of pitch, roll and yaw."""
    cut_short: bool


def measure_trends(ledger: Ledger, period_days: int) -> Trends:
    """A series counts once. Its outcome is omline's own last answer, so that a correction hides no refusal."""
    today = date.fromtimestamp(ledger.clock())
    days = [today - timedelta(days=back) for back in reversed(range(period_days))]
    published = ledger.published_since(datetime.combine(days[0], time.min).timestamp(), MOST_RESULTS)
    automatic = list({job.series_key: job for job in published if job.correction is None}.values())
    final = {job.series_key: job for job in published}.values()
    poses = {job.id: result for job in final if job.status == "aligned" and (result := job.result)}

    def by_day(jobs: Sequence[JobRecord], measure: Callable[[JobRecord], float | None]) -> list[list[float]]:
        found: dict[date, list[float]] = {day: [] for day in days}
        for job in jobs:
            if (value := measure(job)) is not None:
                found.get(date.fromtimestamp(job.published_at or 0), []).append(value)
        return list(found.values())

    def turn(job: JobRecord) -> float | None:
        return degrees_between(np.array(poses[job.id].head_axes), np.eye(3)) if job.id in poses else None

    counts: dict[str, Values] = {
        status: list(map(len, by_day([job for job in automatic if job.status == status], lambda _: 1)))
        for status in STATUSES
    }
    latencies = by_day(automatic, lambda job: job.latency_seconds)
    confidences = by_day(automatic, lambda job: job.confidence if job.status == "aligned" else None)
    angles = [result.angles_deg.model_dump() for result in poses.values() if result.angles_deg]
    return Trends(
        days,
        [
            Chart("Outcomes", "series a day", counts, stacked=True),
            Chart("Latency", "seconds from the last file to the result", _spread(latencies, 95)),
            Chart("Positioning", "degrees by which the head was turned", _spread(by_day([*final], turn), 95)),
            Chart("Confidence", "of the weakest landmark of aligned heads", _spread(confidences, 5)),
        ],
        Counter(job.status for job in automatic),
        len({job.series_key for job in published if job.correction}),
        _percentile([seconds for day in latencies for seconds in day], 50),
        Counter((job.status, job.reason_code) for job in automatic if job.status != "aligned").most_common(),
        {name: np.percentile([of[name] for of in angles], (5, 50, 95)).tolist() for name in (angles or [{}])[0]},
        cut_short=len(published) == MOST_RESULTS,
    )


def _spread(days: list[list[float]], tail: int) -> dict[str, Values]:
    ranks = {"median": 50, f"{tail}th percentile": tail}
    return {name: [_percentile(day, rank) for day in days] for name, rank in ranks.items()}


def _percentile(values: list[float], rank: int) -> float | None:
    return float(np.percentile(values, rank)) if values else None
