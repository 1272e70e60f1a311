"""The correction page, and the requests that its script makes."""

from typing import Any, TypeVar

from flask import Blueprint, Response, abort, current_app, render_template, request, url_for
from pydantic import BaseModel, ValidationError

from appliance.console import correction
from appliance.console.context import config, find_job
from appliance.console.results import jpeg
from appliance.console.workbench import Scan
from appliance.report.tile import PLANES
from appliance.service.ledger.lifecycle import State
from appliance.service.ledger.record import JobRecord

Parsed = TypeVar("Parsed", bound=BaseModel)

routes = Blueprint("correction", __name__, url_prefix="/jobs/<int:number>")


@routes.get("/correct")
def page(number: int) -> str:
    job, scan = _open(number)
    result = job.result
    assert result is not None
    corners = scan.volume.stack.corners()
    start = {
        "points": {name: mark.lps_mm for name, mark in result.landmarks.items() if mark},
        "centre": scan.head_centre.tolist(),
        "low": corners.min(axis=0).tolist(),
        "high": corners.max(axis=0).tolist(),
        "views": {view: axes[:2].tolist() for view, axes in PLANES.items()},
    }
    return render_template(
        "correct.html", job=job, result=result, patient=scan.patient, start=start, longest=correction.LONGEST_NAME
    )


@routes.get("/plane")
def plane(number: int) -> Response:
    wanted = _parse(correction.Plane, request.args.to_dict())
    return Response(jpeg(correction.cut_plane(_open(number)[1], wanted)), mimetype="image/jpeg")


@routes.post("/check")
def check(number: int) -> dict[str, Any]:
    points = _parse(correction.Points, request.get_data())
    frame = correction.check(_open(number)[1], points).frame
    assert frame is not None
    return {
        "angles": frame.angles._asdict(),
        "axes": frame.axes.tolist(),
        "origin": frame.origin.tolist(),
        "doubt": correction.doubt(points),
    }


@routes.post("/approve")
def approve(number: int) -> dict[str, str]:
    approval = _parse(correction.Approval, request.get_data())
    job, scan = _open(number)
    revision = correction.approve(config(), job, scan, approval)
    saved = correction.save_labels(config(), job, scan, approval.points)
    return {"next": url_for("pages.job", number=revision.id, labels_lost=None if saved else 1)}


def _open(number: int) -> tuple[JobRecord, Scan]:
    job = find_job(number)
    if job.state is State.SUPERSEDED:
        abort(409, "A newer revision has replaced this result. Correct that one.")
    if job.state is not State.PUBLISHED:
        abort(409, "This job has no result to correct.")
    return job, current_app.config["WORKBENCH"].scan(job)


def _parse(model: type[Parsed], sent: bytes | dict[str, str]) -> Parsed:
    try:
        return model.model_validate_json(sent) if isinstance(sent, bytes) else model.model_validate(sent)
    except ValidationError as error:
        first = error.errors()[0]
        abort(400, f"{'.'.join(map(str, first['loc'])) or 'The request'}: {first['msg']}.")
