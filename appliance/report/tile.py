"""One plane through the scan as a picture, with marks drawn on it in patient coordinates."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from appliance.geometry.arrays import Floats
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.render.lettering import Colour, edge_letters

PLANES = {
    "axial": np.array([(1.0, 0, 0), (0, 1, 0), (0, 0, 1)]),
    "coronal": np.array([(1.0, 0, 0), (0, 0, -1), (0, 1, 0)]),
    "sagittal": np.array([(0.0, 1, 0), (0, 0, -1), (-1, 0, 0)]),
}
"""Rows: the picture's right, its bottom and its normal, as radiologists hang each plane."""
WINDOW_HU, WINDOW_GREY = (-1000, -200, -60, 120, 500, 1700), (0, 14, 52, 140, 190, 255)
"""One curve that shows a globe in its fat and a canal in its bone."""
UNSCANNED_COLOUR: Colour = (18, 30, 52)
OVERSAMPLING = 3
"""Pillow does not smooth lines, so they are drawn larger and reduced."""


class Tile:
    def __init__(self, volume: Volume, centre: Floats, axes: Floats, field_mm: float, pixels: int) -> None:
        self._grid = Grid.around(centre, axes, field_mm / pixels, (pixels, pixels, 1))
        hu = volume.sample(self._grid)[0]
        index = np.nan_to_num(np.clip(hu, WINDOW_HU[0], WINDOW_HU[-1]) - WINDOW_HU[0] + 1, nan=0).astype(np.intp)
        self.picture = Image.frombytes("RGB", (pixels, pixels), _colours().take(index).data, "raw", "RGBX")
        self.letters = edge_letters(axes[0], -axes[1])

    def place(self, points: ArrayLike) -> Floats:
        """Where points fall when they are projected on the picture, in pixels from its top left corner."""
        return self._grid.patient_to_index(points)[..., :2] + 0.5

    def draw(self, paths: Iterable[Floats], colour: Colour, width: float) -> None:
        """Each path is (n, 2) pixels."""
        scaled = [path * OVERSAMPLING for path in paths]
        if not scaled:
            return
        corners = np.vstack(scaled) / OVERSAMPLING
        low, high = (
            np.clip(edge, 0, self.picture.width).astype(int) for edge in (corners.min(0) - 3, corners.max(0) + 4)
        )
        if (high <= low).any():
            return
        stencil = Image.new("L", tuple(((high - low) * OVERSAMPLING).tolist()))
        draw = ImageDraw.Draw(stencil)
        for path in scaled:
            draw.line((path - low * OVERSAMPLING).ravel().tolist(), 255, round(width * OVERSAMPLING))
        self.picture.paste(colour, tuple(low.tolist()), stencil.reduce(OVERSAMPLING))


def ring(centre: Floats, radius: float) -> Floats:
    turn = np.linspace(0, 2 * np.pi, 33)
    return centre + radius * np.column_stack([np.cos(turn), np.sin(turn)])


def dashes(start: Floats, end: Floats, count: int) -> Floats:
    return np.linspace(start, end, 2 * count).reshape(count, 2, 2)


@cache
def _colours() -> NDArray[np.uint32]:
    """RGBX for each whole HU in the window, after one entry for what was not scanned."""
    grey = np.interp(np.arange(WINDOW_HU[0], WINDOW_HU[-1] + 1), WINDOW_HU, WINDOW_GREY)
    return np.vstack([(*UNSCANNED_COLOUR, 0), np.outer(grey, np.ones(4))]).astype(np.uint8).view(np.uint32).ravel()
