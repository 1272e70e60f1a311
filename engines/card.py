"""What a model expects to be shown, and what its boxes mean."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator

from engines.errors import ModelError

CLASSES = ("left_eye", "right_eye", "left_eac", "right_eac")
STRIDES = (8, 16, 32)
"""Pixels between the anchors of YOLOv8's three detection levels."""
FIELD_OF_VIEW_MM = (160, 640)
"""A plane must hold a head, and show it as more than a speck."""


class ModelCard(BaseModel):
    """The defaults are the conventions of `omline train`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    classes: tuple[str, ...] = CLASSES
    """In the order of the output's score rows. Left is the patient's left."""
    input_size: int = Field(default=256, ge=64, le=1024, multiple_of=max(STRIDES))
    mm_per_pixel: PositiveFloat = 1.0
    window_hu: tuple[float, ...] = (-1000.0, -150.0, 120.0, 1500.0)
    window_out: tuple[Annotated[float, Field(ge=0, le=1)], ...] = (0.0, 0.15, 0.7, 1.0)
    """With `window_hu`, the knots of the piecewise-linear map from HU to the input."""
    channel_offsets_mm: tuple[float, float, float] = (-3.0, 0.0, 3.0)
    """How far above the plane each of the three channels is cut."""
    box: Literal["depth_coded", "square"] = "depth_coded"
    """A depth-coded box is `box_mm` e^(gain d) wide and `box_mm` e^(-gain d) high for a landmark d mm above it."""
    box_mm: PositiveFloat = 28.0
    depth_gain: float = Field(default=0.06, ge=0)
    reach_mm: PositiveFloat = 6.0
    """Planes this close to a landmark have a box for it."""
    provenance: str = Field(min_length=1, max_length=4000)

    @model_validator(mode="after")
    def _check(self) -> ModelCard:
        if sorted(self.classes) != sorted(CLASSES):
            raise ValueError(f"classes must be {', '.join(CLASSES)}, in the model's order")
        if len(self.window_hu) < 2 or len(self.window_hu) != len(self.window_out):
            raise ValueError("window_hu and window_out need the same number of knots, at least two")
        if any(low >= high for low, high in pairwise(self.window_hu)):
            raise ValueError("window_hu must rise")
        if self.box == "depth_coded" and not self.depth_gain:
            raise ValueError("depth-coded boxes need a depth_gain above 0")
        least, most = FIELD_OF_VIEW_MM
        if not least <= self.input_size * self.mm_per_pixel <= most:
            raise ValueError(f"input_size times mm_per_pixel must be between {least} and {most} mm")
        return self

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return 3, self.input_size, self.input_size

    @property
    def output_shape(self) -> tuple[int, int]:
        """Per anchor: x, y, width and height in pixels, then a score for each class."""
        return 4 + len(self.classes), sum((self.input_size // stride) ** 2 for stride in STRIDES)


def parse_card(text: str, source: object) -> ModelCard:
    """From JSON. A fault is one line that names `source` and the key."""
    try:
        return ModelCard.model_validate_json(text)
    except ValidationError as error:
        faults = (": ".join([*map(str, fault["loc"][:1]), fault["msg"]]) for fault in error.errors())
        raise ModelError(f"the model card of {source} is invalid: {'; '.join(faults)}") from None
