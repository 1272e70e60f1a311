"""The four landmarks as plain values."""

from dataclasses import dataclass

from appliance.geometry.arrays import Floats

NAMES = ("left_eye", "right_eye", "left_eac", "right_eac")


@dataclass(frozen=True, eq=False)
class Landmark:
    point: Floats
    confidence: float
    spread_mm: float = 0.0
    """The scatter of the boxes that were fused into the point."""


Landmarks = dict[str, Landmark]
"""By name. A landmark that was not found has no entry."""
