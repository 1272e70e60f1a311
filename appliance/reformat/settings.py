"""The `[reformat]` table of the config file."""

from typing import Annotated, Literal

from pydantic import Field

from appliance.section import Section

Plane = Literal["axial", "coronal", "sagittal"]
Preset = Literal["oml", "ioml", "acpc"]

PRESET_DEGREES: dict[Preset, float] = {"oml": 0.0, "ioml": 7.0, "acpc": 12.0}

Thickness = Annotated[float, Field(ge=1, le=20)]


class ReformatSettings(Section):
    baseline: Preset | Annotated[float, Field(ge=-30, le=30, strict=True)] = "oml"
    """A preset, or degrees from the orbitomeatal line. Positive lowers the front of the axial plane, to the nose."""
    planes: tuple[Plane, ...] = ("axial", "coronal", "sagittal")
    axial_mm: Thickness = 5.0
    coronal_mm: Thickness = 3.0
    sagittal_mm: Thickness = 3.0
    interpolator: Literal["nearest", "linear", "cubic"] = "linear"
    """Lanczos is not offered: it would take minutes a head."""
    nifti: bool = False

    @property
    def baseline_degrees(self) -> float:
        return PRESET_DEGREES[self.baseline] if isinstance(self.baseline, str) else self.baseline

    @property
    def slab_mm(self) -> dict[Plane, float]:
        """The thickness of each reading series that is wanted."""
        return {plane: getattr(self, f"{plane}_mm") for plane in self.planes}
