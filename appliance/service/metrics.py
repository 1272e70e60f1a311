"""Prometheus metrics, computed from the ledger so that the counters outlast a restart."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from appliance.delivery.queue import summarize
from appliance.outbox.result import Result, Status
from appliance.service.config import MetricsSettings
from appliance.service.health import Condition, read_health
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import State

LATENCY_BUCKETS = (0.5, 1, 2, 2.5, 3, 4, 6, 10, 30, 65, 120, 600)
CONFIDENCE_BUCKETS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
RECENT = 100
"""The `recent` gauges cover this many results, however busy or quiet the site is."""


class LedgerCollector(Collector):
    def __init__(self, state: Path) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        with Ledger(self._state) as ledger:
            yield from _totals(ledger)
            jobs = ledger.published_since(0, RECENT)
        if jobs:
            yield GaugeMetricFamily("omline_last_result_timestamp_seconds", "The last result.", jobs[-1].published_at)
        yield from _recent([result for job in jobs if (result := job.result) and result.method != "manual"])
        health = read_health(self._state)
        conditions = {condition: float(condition == health.condition) for condition in get_args(Condition)}
        yield _gauge("omline_health", "1 for the service's condition.", "condition", conditions)
        yield _gauge("omline_problem", "1 for each part with a problem.", "part", dict.fromkeys(health.problems, 1))
        yield _gauge("omline_engine", "1 for the engine in use.", "engine", {health.engine: 1} if health.engine else {})
        deliveries = GaugeMetricFamily("omline_deliveries", "Results for each PACS.", labels=["pacs", "state"])
        for backlog in summarize(self._state):
            for state in ("waiting", "failed", "sent"):
                deliveries.add_metric([backlog.destination, state], getattr(backlog, state))
        yield deliveries


def _totals(ledger: Ledger) -> Iterator[Metric]:
    counts = ledger.counts()
    jobs = {state.value: float(counts.get(state, 0)) for state in State if state is not State.REPEATED}
    yield _gauge("omline_jobs", "Jobs in each state.", "state", jobs)
    outcomes = ledger.outcomes()
    results = CounterMetricFamily("omline_results", "Published results.", labels=["status"])
    for status in get_args(Status):
        results.add_metric([status], sum(count for each, _, count in outcomes if each == status))
    yield results
    refusals = CounterMetricFamily("omline_refusals", "Refused series, by reason.", labels=["code"])
    for status, code, count in outcomes:
        if status == "refused":
            refusals.add_metric([str(code)], count)
    yield refusals
    for column, bounds, meaning in (
        ("latency_seconds", LATENCY_BUCKETS, "From a series' last file to its result."),
        ("confidence", CONFIDENCE_BUCKETS, "Confidence of each result's weakest landmark."),
    ):
        at_most, total = ledger.histogram(column, bounds)
        buckets = list(zip([*map(str, map(float, bounds)), "+Inf"], at_most, strict=True))
        yield HistogramMetricFamily(f"omline_{column}", meaning, buckets=buckets, sum_value=total)


def _recent(results: list[Result]) -> Iterator[Metric]:
    if not results:
        return
    refused = statistics.fmean(result.status == "refused" for result in results)
    yield GaugeMetricFamily("omline_recent_refusal_ratio", f"Share refused of the last {RECENT} results.", refused)
    confidences: dict[str, list[float]] = {}
    stages: dict[str, list[float]] = {}
    for result in results:
        for name, landmark in result.landmarks.items():
            if landmark:
                confidences.setdefault(name, []).append(landmark.confidence)
        for name, milliseconds in result.timings_ms.items():
            stages.setdefault(name, []).append(milliseconds / 1000)
    for name, label, samples in (("confidence", "landmark", confidences), ("stage_seconds", "stage", stages)):
        medians = {key: statistics.median(values) for key, values in samples.items()}
        yield _gauge(f"omline_recent_{name}", f"Median over the last {RECENT} results.", label, medians)


def _gauge(name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _registry(state: Path) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(LedgerCollector(state))
    return registry


def metrics_text(state: Path) -> str:
    return generate_latest(_registry(state)).decode()


@contextmanager
def serving_metrics(settings: MetricsSettings, state: Path) -> Iterator[None]:
    try:
        server, _ = start_http_server(settings.port, settings.host, _registry(state))
    except OSError as error:
        raise OSError(f"[metrics] cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
