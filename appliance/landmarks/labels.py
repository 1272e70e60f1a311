"""One labelled head on disk: a NIfTI volume, and its landmarks as JSON beside it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, field_validator

from appliance.geometry.arrays import AIR_HU, UNSCANNED, to_stored
from appliance.geometry.grid import Grid
from appliance.geometry.stack import EVEN_TOLERANCE_MM, Stack
from appliance.geometry.volume import Volume
from appliance.landmarks.points import NAMES

Split = Literal["train", "validation", "test"]

FINEST_STEP_MM = 1.0
"""Tilted or uneven slices are resampled at half their step, to lose little of them, but no finer than this."""


class Label(BaseModel):
    """An entry of heads.json, or the whole of NAME.json. Other keys are the site's own notes."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    version: Literal[1] = Field(default=1, alias="schema")
    split: Split = "train"
    patient: str | None = None
    """Heads with the same value stay on one side of every split."""
    slice_mm: PositiveFloat | None = None
    landmarks: dict[str, tuple[float, float, float] | None] | None = None
    """LPS millimetres; null for a landmark that the scan lacks. Left out when a markups file holds them."""

    @field_validator("landmarks")
    @classmethod
    def _all_four_named(cls, landmarks: dict[str, object] | None) -> dict[str, object] | None:
        if landmarks is not None and set(landmarks) != set(NAMES):
            raise ValueError(f"must name exactly {', '.join(NAMES)}, with null for one that the scan lacks")
        return landmarks


def save_labelled(folder: Path, name: str, volume: Volume, points: Mapping[str, ArrayLike], patient_key: str) -> None:
    """Writes NAME.nii.gz and NAME.json, in place of any earlier pair. `patient_key` must be opaque, never an ID."""
    landmarks = {key: np.asarray(points[key], float).tolist() if key in points else None for key in NAMES}
    label = Label(patient=patient_key, slice_mm=volume.stack.thickness_mm, landmarks=landmarks)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as staging:
        scan, labels = Path(staging, f"{name}.nii.gz"), Path(staging, f"{name}.json")
        sitk.WriteImage(_regular_image(volume), scan)
        labels.write_text(label.model_dump_json(by_alias=True, indent=1), encoding="utf-8")
        for path in (scan, labels):  # labels last: without them the scan is passed over
            path.replace(folder / path.name)


def own_grid(stack: Stack) -> Grid | None:
    """The grid on which the voxels lie; None if the slices are tilted or uneven."""
    through = stack.origins[-1] - stack.origins[0]
    if not stack.is_even or np.linalg.norm(np.cross(through, stack.normal)) > EVEN_TOLERANCE_MM:
        return None
    axes = np.array([stack.along_row, stack.along_column, stack.normal])
    spacing = np.array([*stack.pixel_mm, np.linalg.norm(through) / (len(stack) - 1)])
    return Grid(stack.origins[0], axes, spacing, (stack.columns, stack.rows, len(stack)))


def enclosing_grid(stack: Stack) -> Grid:
    """A regular grid, parallel to the slices, that covers them all."""
    if grid := own_grid(stack):
        return grid
    axes = np.array([stack.along_row, stack.along_column, stack.normal])
    corners = stack.corners() @ axes.T
    low, high = corners.min(axis=0), corners.max(axis=0)
    spacing = np.array([*stack.pixel_mm, max(stack.step_mm / 2, min(stack.step_mm, FINEST_STEP_MM))])
    return Grid.around((low + high) / 2 @ axes, axes, spacing, np.rint((high - low) / spacing))


def _regular_image(volume: Volume) -> sitk.Image:
    grid = enclosing_grid(volume.stack)
    hu = volume.hu if own_grid(volume.stack) else to_stored(volume.sample(grid))
    image = sitk.GetImageFromArray(np.where(hu == UNSCANNED, np.int16(AIR_HU), hu))
    image.SetOrigin(grid.origin.tolist())
    image.SetSpacing(grid.spacing.tolist())
    image.SetDirection(grid.axes.T.ravel().tolist())
    return image
