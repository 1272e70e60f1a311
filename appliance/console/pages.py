"""The pages that watch the service: the overview, one job with its report, and the trends."""

from collections.abc import Callable
from pathlib import Path

from flask import Blueprint, Response, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from appliance.console import results
from appliance.console.context import config, find_job, open_ledger
from appliance.console.trends import PERIODS_DAYS, measure_trends
from appliance.delivery.queue import summarize
from appliance.service import requests
from appliance.service.health import read_health
from appliance.service.ledger.lifecycle import OPEN, WITH_RESULT, State

PAGE_JOBS, LISTED_JOBS = 20, 1000
"""How many jobs a page shows, and how far back the pages go."""
LISTS = {
    "results": ("Results", (*WITH_RESULT, State.FAILED, State.DROPPED)),
    "attention": ("Not aligned", (State.PUBLISHED, State.FAILED, State.DROPPED)),
    "skipped": ("Skipped", (State.SKIPPED,)),
}
REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'"
"""The outbox is a shared folder, so a report from it runs nothing and reaches nothing."""

routes = Blueprint("pages", __name__)


@routes.get("/")
def overview() -> str:
    shown, page = request.args.get("list", "results"), max(1, request.args.get("page", 1, type=int))
    if shown not in LISTS:
        abort(404, "There is no such list.")
    end = page * PAGE_JOBS
    with open_ledger() as ledger:
        queue = ledger.queue()
        jobs = ledger.recent(LISTED_JOBS if shown == "attention" else min(end + 1, LISTED_JOBS), LISTS[shown][1])
    if shown == "attention":
        jobs = [job for job in jobs if job.status != "aligned"]
    return render_template(
        "overview.html",
        health=read_health(config().state),
        backlogs=summarize(config().state),
        queue=queue[:PAGE_JOBS],
        queued=len(queue),
        listings=[results.listing(config().outbox, job) for job in jobs[end - PAGE_JOBS : end]],
        lists={key: title for key, (title, _) in LISTS.items()},
        shown=shown,
        page=page,
        has_older=len(jobs) > end,
    )


@routes.get("/trends")
def trends() -> str:
    days = request.args.get("days", PERIODS_DAYS[1], type=int)
    if days not in PERIODS_DAYS:
        abort(404, "There is no such period.")
    with open_ledger() as ledger:
        return render_template("trends.html", trends=measure_trends(ledger, days), days=days, periods=PERIODS_DAYS)


@routes.get("/jobs/<int:number>")
def job(number: int) -> str:
    record = find_job(number)
    with open_ledger() as ledger:
        latest = ledger.latest(record.series_key)
    return render_template(
        "job.html",
        listing=results.listing(config().outbox, record),
        is_open=record.state in OPEN,
        newer=latest if latest and latest.id != record.id else None,
        labels_lost="labels_lost" in request.args,
        resent="resent" in request.args,
    )


@routes.post("/jobs/<int:number>/retry")
def retry(number: int) -> ResponseReturnValue:
    record = find_job(number)
    with open_ledger() as ledger:
        before = ledger.latest(record.series_key)
        requests.retry(config(), record.label)
        after = ledger.latest(record.series_key)
    if after is None or after == before:
        return redirect(url_for(".job", number=number, resent=1), 303)
    return redirect(url_for(".job", number=after.id), 303)


@routes.get("/jobs/<int:number>/report")
def report(number: int) -> Response:
    page = _from_outbox(number, lambda folder: (folder / results.REPORT_FILE).read_bytes())
    return Response(page, mimetype="text/html", headers={"Content-Security-Policy": REPORT_POLICY})


@routes.get("/jobs/<int:number>/thumbnail")
def thumbnail(number: int) -> Response:
    return Response(_from_outbox(number, results.thumbnail), mimetype="image/jpeg")


def _from_outbox(number: int, read: Callable[[Path], bytes]) -> bytes:
    folder = results.result_folder(config().outbox, find_job(number)) or abort(404, "This job has no result.")
    try:
        return read(folder)
    except OSError:
        abort(404, "This result is no longer in the outbox.")
