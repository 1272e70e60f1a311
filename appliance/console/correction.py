"""A person's correction: the planes that they look at, the check of their points, and their approval."""

import logging
import shutil
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from appliance.alignment.manual import crossing_deg, manual_alignment
from appliance.alignment.outcome import Alignment
from appliance.console.workbench import Scan
from appliance.errors import Refusal
from appliance.geometry.arrays import AIR_HU
from appliance.geometry.frame import angles_to_axes
from appliance.geometry.grid import Grid
from appliance.job import Correction
from appliance.landmarks.labels import save_labelled
from appliance.report.tile import PLANES, UNSCANNED_COLOUR, WINDOW_GREY, WINDOW_HU
from appliance.service.config import Config
from appliance.service.ledger.record import JobRecord
from appliance.service.logs import describe, log
from appliance.service.requests import request_correction

LABELS_FOLDER = "labels"
PLANE_PIXELS = 512
LONGEST_NAME = 64
USUAL_CROSSING_DEG = 5.0
"""Between the line of the eyes and that of the canals. A few real heads reach twice this, so it is no refusal."""
WINDOWS = {
    "both": (WINDOW_HU, WINDOW_GREY),
    "soft": ((-160, 240), (0, 255)),
    "bone": ((-1000, 2000), (0, 255)),
}
"""HU, and the grey of each."""

Millimetres = Annotated[float, Field(ge=-100_000, le=100_000)]
Position = tuple[Millimetres, Millimetres, Millimetres]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Plane(Request):
    """A square picture centred on (x, y, z). With angles, it is cut in the frame of a head that lies so."""

    view: Literal["axial", "coronal", "sagittal"]
    window: Literal["both", "soft", "bone"]
    x: Millimetres
    y: Millimetres
    z: Millimetres
    span_mm: float = Field(ge=10, le=1000)
    pitch: float = 0
    roll: float = 0
    yaw: float = 0


class Points(Request):
    left_eye: Position
    right_eye: Position
    left_eac: Position
    right_eac: Position


class Approval(Request):
    points: Points
    approved_by: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_NAME, pattern=r"^\P{Cc}*$")
    ]


def cut_plane(scan: Scan, plane: Plane) -> Image.Image:
    centre = np.array([plane.x, plane.y, plane.z])
    axes = PLANES[plane.view] @ angles_to_axes(plane.pitch, plane.roll, plane.yaw)
    hu = scan.volume.sample(Grid.around(centre, axes, plane.span_mm / PLANE_PIXELS, (PLANE_PIXELS, PLANE_PIXELS, 1)))[0]
    picture = Image.fromarray(np.interp(np.fmax(hu, AIR_HU), *WINDOWS[plane.window]).astype(np.uint8)).convert("RGB")
    picture.paste(UNSCANNED_COLOUR, mask=Image.fromarray(np.isnan(hu)))
    return picture


def check(scan: Scan, points: Points) -> Alignment:
    """The service makes the same check, so what passes here comes out aligned."""
    alignment = manual_alignment(scan.volume, points.model_dump())
    if alignment.reason:
        raise Refusal(alignment.reason.code, alignment.reason.message)
    return alignment


def doubt(points: Points) -> str | None:
    """What a person should look at again, though the points pass the check."""
    crossing = crossing_deg(np.array([points.left_eye, points.right_eye, points.left_eac, points.right_eac]))
    if crossing <= USUAL_CROSSING_DEG:
        return None
    return (
        f"The line of the eyes is {crossing:.0f}° off that of the ear canals, which few heads are. "
        "One point is probably misplaced, and would tilt the result. Check each before you approve."
    )


def approve(config: Config, job: JobRecord, scan: Scan, approval: Approval) -> JobRecord:
    """Returns the job of the new revision."""
    check(scan, approval.points)
    return request_correction(config, job.label, Correction(approval.points.model_dump(), approval.approved_by))


def save_labels(config: Config, job: JobRecord, scan: Scan, points: Points) -> bool:
    """One set a series: a later correction replaces it. False if there was no room."""
    try:
        # The ledger is on this disk, and matters more.
        if shutil.disk_usage(config.state).free >= config.min_free_bytes + scan.volume.hu.nbytes:
            folder, name = config.state / LABELS_FOLDER, scan.fingerprint[:16]
            save_labelled(folder, name, scan.volume, points.model_dump(), scan.patient_key)
            return True
        problem = "too little free space"
    except (OSError, RuntimeError) as error:  # SimpleITK reports a failed write as RuntimeError
        problem = describe(error)
    log(logging.WARNING, "labels not saved", job=job.label, problem=problem)
    return False
