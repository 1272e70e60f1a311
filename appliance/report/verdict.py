"""What a result means, in the words that the page and the summary image share."""

from dataclasses import dataclass
from typing import Literal

from appliance.job import Case
from appliance.outbox.result import Result
from appliance.reformat.resolution import is_low_resolution
from appliance.report.evidence import doubts_sides

Tone = Literal["good", "caution", "bad"]

DIRECTIONS = {
    "pitch": ("chin down", "chin up"),
    "roll": ("tilted to the left shoulder", "tilted to the right shoulder"),
    "yaw": ("turned to the left", "turned to the right"),
}
"""The meaning of a positive and of a negative angle."""
LEVEL_DEG = 0.5


@dataclass(frozen=True)
class Angle:
    name: str
    value: str
    uncertainty: str
    meaning: str


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str
    explanation: str
    cautions: list[str]
    """What a reader of the images must know."""
    notes: list[str]
    angles: list[Angle]


def judge(case: Case, result: Result) -> Verdict:
    """It is green only when all three angles are corrected and the whole head is there."""
    incomplete = bool(result.coverage and not result.coverage.whole)
    headline = {"aligned": "Aligned", "partial": "Partly aligned", "refused": "Not aligned"}[result.status]
    if result.method == "manual" and result.status == "aligned":
        headline += " by hand"
    if incomplete:
        headline += ": incomplete scan"
    tone: Tone = "bad" if result.status == "refused" else "caution" if incomplete or result.reason else "good"
    return Verdict(tone, headline, _explanation(result), _cautions(case, result), _notes(case, result), _angles(result))


def _explanation(result: Result) -> str:
    if result.reason:
        return ("No straightened series was made. " if result.status == "refused" else "") + result.reason.message
    if result.method == "manual":
        return "The head is straightened to the orbitomeatal line (OML) through landmarks that a person placed."
    return "The head is straightened to the orbitomeatal line (OML)."


def _cautions(case: Case, result: Result) -> list[str]:
    cautions = []
    if doubts_sides(case.alignment):
        cautions.append("Left and right are uncertain, so these pictures have no orientation letters.")
    if result.coverage and result.coverage.cut_off:
        sides = " and the ".join(result.coverage.cut_off)
        cautions.append(f"The scan cuts the head off at the {sides}. If the scanner has more slices, export it again.")
    if result.coverage and result.coverage.missing_slices:
        cautions.append(f"Slices missing within the series: {result.coverage.missing_slices}. Export it again.")
    if result.revision > 1:
        cautions.append(f"This is revision {result.revision}. It replaces earlier results for this series.")
    return cautions + result.degraded


def _notes(case: Case, result: Result) -> list[str]:
    notes = list(result.notes)
    if result.status != "refused" and case.volume:
        if is_low_resolution(case.volume.stack):
            notes.append(f"The source has {case.volume.stack.slice_mm:.2g} mm slices, so reformats are low-resolution.")
        if (
            (offset := case.settings.reformat.baseline_degrees)
            and result.angles_deg
            and result.angles_deg.pitch is not None
        ):
            line = "estimated OML" if result.pitch_estimated else "OML"
            notes.append(f"The DICOM series are cut {offset:+g}° from the {line}, as set for this site.")
    return notes


def _angles(result: Result) -> list[Angle]:
    if result.angles_deg is None:
        return []
    angles = []
    for name, (positive, negative) in DIRECTIONS.items():
        value, spread = getattr(result.angles_deg, name), getattr(result.uncertainty_deg, name, None)
        if value is None:
            angles.append(Angle(name.capitalize(), "unknown", "", "not corrected"))
            continue
        meaning = "straight" if abs(value) < LEVEL_DEG else positive if value > 0 else negative
        if name == "pitch" and result.pitch_estimated:
            meaning += ", only estimated"
        uncertainty = "" if spread is None else f"± {max(spread, 0.1):.1f}°"
        angles.append(Angle(name.capitalize(), f"{value:+z.1f}°", uncertainty, meaning))
    return angles
