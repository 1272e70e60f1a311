"""What the service leaves alone although it is a CT stack, and the site's own rules."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import PositiveFloat, StringConstraints, model_validator

from appliance.outbox.result import Reason
from appliance.section import Section

if TYPE_CHECKING:
    from appliance.intake.series import Series

REFORMAT_TYPE = re.compile(r"^DERIVED\\SECONDARY|REFORMAT|\b(MPR|MIP|MINIP|VRT)\b")
"""Matches ImageType. DERIVED\\PRIMARY alone is no reformat: dual-energy blends and lossy copies carry it."""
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
    """Turn off for a scanner or a router that marks its main series as derived."""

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
    if rules.skip_reformats and REFORMAT_TYPE.search(image.image_type):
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


def _mentions(text: str, phrases: Phrases) -> bool:
    return any(phrase.casefold() in text.casefold() for phrase in phrases)
