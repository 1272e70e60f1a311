"""The `[render]` table of the config file."""

from pydantic import Field

from appliance.section import Section


class RenderSettings(Section):
    skin: bool = False
    """Also make the skin surface. It shows the patient's face."""
    volume_rendering: bool = False
    """Also make a volume rendering of the bone from each side."""
    bone_hu: int = Field(default=200, ge=100, le=1000)
    """The level at which the skull's surface is drawn."""
