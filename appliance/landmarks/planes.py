"""The one definition of the detector's input."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from appliance.geometry.arrays import AIR_HU, Floats, SampledHU
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from engines.card import ModelCard

Images = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Planes:
    images: Images
    """(planes, 3, size, size), from 0 to 1. Columns run along the grid's first axis and rows along its second."""
    grid: Grid
    """The pixel centres of the planes themselves; the channels lie at the card's offsets from them."""


def cut_planes(
    volume: Volume, card: ModelCard, axes: Floats, centre: Floats, step_mm: float, count: int, margin: int = 0
) -> Planes:
    """`count` planes across `axes[2]`, centred on `centre`, with `margin` extra pixels on each side."""
    size = card.input_size + 2 * margin
    grid = Grid.around(centre, axes, (card.mm_per_pixel, card.mm_per_pixel, step_mm), (size, size, count))
    offsets = np.array(card.channel_offsets_mm) / step_mm
    if np.allclose(offsets, offsets.round()):  # neighbouring planes share channels: sample each once
        steps = offsets.round().astype(int)
        wide = replace(grid.slices(steps.min(), count), size=(size, size, count + int(np.ptp(steps))))
        grey = to_grey(volume.sample(wide), card)
        channels = [grey[first : first + count] for first in steps - steps.min()]
    else:
        shifted = (replace(grid, origin=grid.index_to_patient((0, 0, offset))) for offset in offsets)
        channels = [to_grey(volume.sample(channel), card) for channel in shifted]
    return Planes(np.stack(channels, axis=1), grid)


def to_grey(hu: SampledHU, card: ModelCard) -> Images:
    """The card's window, by table. What was not scanned is air."""
    low, high = min(AIR_HU, int(card.window_hu[0])), int(card.window_hu[-1])
    table = np.interp(np.arange(low, high + 1), card.window_hu, card.window_out).astype(np.float32)
    return table.take((np.minimum(np.fmax(hu, AIR_HU), high) + (0.5 - low)).astype(np.intp))
