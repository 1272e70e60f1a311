"""What the service leaves alone although it is a CT stack, and the site's own rules."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import PositiveFloat, StringConstraints, model_validator

from appliance.outbox.result import Reason
from appliance.section import Section

if TYPE_CHECKING:
    from appliance.intake.records import Image
    from appliance.intake.series import Series

REFORMAT_TYPE = re.compile(r"^DERIVED\\SECONDARY\\(?!AXIAL|VOLUME|$)|REFORMAT|(?<![A-Z])(MPR|MIP|MINIP|VRT)(?![A-Z])")
"""Matches ImageType. DERIVED alone is no reformat: later reconstructions, dual-energy blends and copies carry it."""
MOST_GANTRY_TILT_DEGREES = 31
ON_AXIS_COSINE = 1e-3
PERFUSION_VISITS = 4
"""A series that shows each position this often is a run in time."""

Phrases = tuple[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)], ...]


class SiteRules(Section):
    """A phrase matches anywhere in the text, in either case. An empty `only_` list allows everything."""

    only_descriptions: Phrases = ()
    skip_descriptions: Phrases = ()
    only_kernels: Phrases = ()
    skip_kernels: Phrases = ()
    min_thickness_mm: PositiveFloat | None = None
    max_thickness_mm: PositiveFloat | None = None
    skip_reformats: bool = True
    """Turn off for a scanner or a router that marks its main series as a reformat."""

    @model_validator(mode="after")
    def _some_thickness_passes(self) -> Self:
        if self.min_thickness_mm and self.max_thickness_mm and self.min_thickness_mm > self.max_thickness_mm:
            raise ValueError("min_thickness_mm is above max_thickness_mm, so every series would be skipped")
        return self


def skip_reason(series: Series, rules: SiteRules) -> Reason | None:
    """Why `serve` makes no job of this series. It includes `series.skip`, which holds for `align` too."""
    image = series.typical_image
    if image.made_by_omline:
        return Reason(code="own_output", message="omline made this series.")
    if series.skip:
        return series.skip
    if "PERFUSION" in image.image_type or series.visits >= PERFUSION_VISITS:
        return Reason(code="perfusion", message="A perfusion or bolus-tracking run, which scans one place many times.")
    if rules.skip_reformats and _is_reformat(image):
        return Reason(code="scanner_reformat", message="A reformat that the scanner or a workstation made.")
    broken = {
        "only_descriptions": rules.only_descriptions and not _mentions(image.description, rules.only_descriptions),
        "skip_descriptions": _mentions(image.description, rules.skip_descriptions),
        "only_kernels": rules.only_kernels and not _mentions(image.kernel, rules.only_kernels),
        "skip_kernels": _mentions(image.kernel, rules.skip_kernels),
        "min_thickness_mm": rules.min_thickness_mm and 0 < series.thickness_mm < rules.min_thickness_mm,
        "max_thickness_mm": rules.max_thickness_mm and series.thickness_mm > rules.max_thickness_mm,
    }
    for rule, is_broken in broken.items():
        if is_broken:
            return Reason(code="site_rule", message=f"Skipped by the site's rule {rule}.")
    return None


def _is_reformat(image: Image) -> bool:
    """DICOM calls any cross-section AXIAL, so a derived one is also told by a plane that no gantry scans in."""
    if REFORMAT_TYPE.search(image.image_type):
        return True
    if not (image.image_type.startswith("DERIVED") and image.plane):
        return False
    along_row, along_column = image.plane.orientation[:3], image.plane.orientation[3:]
    steepest = math.sin(math.radians(MOST_GANTRY_TILT_DEGREES))
    return not any(
        max(min(abs(x), abs(y)), abs(z)) <= ON_AXIS_COSINE and abs(tilted[2]) <= steepest
        for (x, y, z), tilted in ((along_row, along_column), (along_column, along_row))
    )


def _mentions(text: str, phrases: Phrases) -> bool:
    return any(phrase.casefold() in text.casefold() for phrase in phrases)
