"""Landmarks from a file: which series they are for, and keeping them to train on."""

import getpass
from collections.abc import Iterable, Sequence
from pathlib import Path

from appliance.batch.outcome import Outcome
from appliance.errors import UsageError
from appliance.intake.series import Series
from appliance.job import Correction
from appliance.landmarks.markups import read_markups
from appliance.landmarks.points import NAMES

LABELS_FOLDER = ".labels"


def read_correction(path: Path, approved_by: str | None) -> Correction:
    points = read_markups(path)
    if unplaced := [name for name in NAMES if name not in points]:
        raise UsageError(f"{path} does not place {', '.join(unplaced)}; all four landmarks are needed")
    approver = " ".join((getpass.getuser() if approved_by is None else approved_by).split())
    if not approver:
        raise UsageError("--approved-by needs a name")
    # As result.json keeps them, so that a later run knows them again.
    return Correction({name: (round(x, 3), round(y, 3), round(z, 3)) for name, (x, y, z) in points.items()}, approver)


def check_one_scan(series: Sequence[Series]) -> None:
    """Points in patient coordinates hold for the series of one acquisition only."""
    scans = {each.acquisition_key or each.key for each in series}
    if len(scans) > 1:
        raise UsageError(
            f"--landmarks is for one scan, but the paths hold {len(scans)}; give that scan's folder, or --series UID"
        )


def save_labels(outcomes: Iterable[Outcome], correction: Correction, folder: Path) -> None:
    from appliance.landmarks.labels import save_labelled
    from appliance.pipeline import read_head

    for outcome in outcomes:
        if outcome.status == "aligned":
            series = outcome.series
            name, patient = series.fingerprint[:16], series.typical_image.patient_key
            save_labelled(folder, name, read_head(series), correction.points, patient)
