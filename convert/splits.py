"""Which scans train a model and which judge it. Always by patient."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol, TypeVar

from appliance.errors import UsageError
from appliance.landmarks.labels import Split

VALIDATION_SHARE = 1 / 6


class PatientScan(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def name(self) -> str: ...
    @property
    def patient(self) -> str: ...
    @property
    def split(self) -> Split: ...
    @property
    def is_complete(self) -> bool: ...


Scan = TypeVar("Scan", bound=PatientScan)


def without_test(scans: Sequence[Scan]) -> list[Scan]:
    """Drops every scan of a patient who has one marked `test`."""
    tested = {scan.patient for scan in scans if scan.split == "test"}
    return [scan for scan in scans if scan.patient not in tested]


def hold_out(scans: Sequence[Scan]) -> tuple[list[Scan], list[Scan]]:
    """The scans to train on, and those to validate on.

    Unless some are marked `validation`, a hash of the patient decides, so that a growing set keeps its split.
    A small set still has a patient on each side.
    """
    usable = without_test(scans)
    held = {scan.patient for scan in usable if scan.split == "validation"}
    if not held:
        patients = sorted({scan.patient for scan in usable if scan.is_complete}, key=_lot)
        drawn = sum(_lot(patient) < VALIDATION_SHARE for patient in patients)
        held = set(patients[:-1][: max(drawn, 1)])
    return [scan for scan in usable if scan.patient not in held], [scan for scan in usable if scan.patient in held]


def join_patients(scans: Sequence[Scan], groups: Iterable[Sequence[str]]) -> list[Scan]:
    """Makes one patient of each group of names, for a data set that cannot be edited."""
    for group in groups:
        _require_known(scans, group)
        patients = {scan.patient for scan in scans if scan.name in group}
        scans = [replace(scan, patient=min(patients)) if scan.patient in patients else scan for scan in scans]
    return list(scans)


def mark_validation(scans: Sequence[Scan], names: Sequence[str]) -> list[Scan]:
    """For a data set that cannot be edited. A head marked `test` stays so."""
    _require_known(scans, names)
    return [replace(s, split="validation") if s.name in names and s.split != "test" else s for s in scans]


def _require_known(scans: Sequence[Scan], names: Sequence[str]) -> None:
    if unknown := set(names) - {scan.name for scan in scans}:
        raise UsageError(f"no labelled head is named {', '.join(sorted(unknown))}")


def _lot(patient: str) -> float:
    return int.from_bytes(hashlib.sha256(patient.encode()).digest()[:4]) / 2**32
