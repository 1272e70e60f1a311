"""The settings that shape one job's result."""

from typing import Literal

from pydantic import Field

from appliance.reformat.settings import ReformatSettings
from appliance.render.settings import RenderSettings
from appliance.section import Section


class JobSettings(Section):
    method: Literal["refined", "paper"] = "refined"
    estimate_pitch: bool = True
    reformat: ReformatSettings = Field(default_factory=ReformatSettings)
    render: RenderSettings = Field(default_factory=RenderSettings)
