"""Finds the cranial cavity without the detector: soft tissue that meets bone, not fat, all round."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import ndimage

from appliance.geometry.arrays import UNSCANNED, Floats, Mask, StoredHU
from appliance.geometry.volume import Volume

CELL_MM = 3.5
SLICE_STEP_MM = 4.0
SAMPLES_PER_CELL = 3
"""Along each side. Their mean tames noise, and their maximum keeps an infant's thin skull."""
AIR_BELOW_HU, FAT_BELOW_HU = -150, -30
BONE_MEAN_HU, BONE_PEAK_HU = 130, 330
OPENING_MM = 14.0
"""Enclosed tissue narrower than this, such as the spinal canal, is not cavity."""
LEAST_CAVITY_ML = 40.0
LEAST_SECTION_CM2 = 25.0
"""A newborn's widest section is about 70."""


@dataclass(frozen=True, eq=False)
class Cavity:
    points: Floats
    """(n, 3): the centres of its cells."""
    cell_mm3: Floats
    """(n,): the volume of each."""
    end_areas_cm2: tuple[float, float]
    """Its section in the stack's first and last slice."""
    widest_cm2: float

    @cached_property
    def centre(self) -> Floats:
        return np.average(self.points, axis=0, weights=self.cell_mm3)

    @property
    def millilitres(self) -> float:
        return float(self.cell_mm3.sum() / 1000)


def find_cavity(volume: Volume) -> Cavity | None:
    stack = volume.stack
    chosen = spread_slices(stack.depths)
    strides = np.maximum(1, np.round(CELL_MM / SAMPLES_PER_CELL / np.array(stack.pixel_mm))).astype(int)
    if min(stack.columns // strides[0], stack.rows // strides[1]) < 4 * SAMPLES_PER_CELL:
        return None
    cell = strides * SAMPLES_PER_CELL * stack.pixel_mm
    enclosed = _enclosed(*_classify(volume.hu[:, :: strides[1], :: strides[0]][chosen]))
    mask = _largest_part(enclosed, np.maximum(2, np.round(OPENING_MM / cell[::-1])).astype(int))
    areas = mask.sum(axis=(1, 2)) * cell.prod() / 100
    k, j, i = np.nonzero(mask)
    in_plane = (np.stack([i, j], axis=1) * SAMPLES_PER_CELL + (SAMPLES_PER_CELL - 1) / 2) * strides
    cavity = Cavity(
        points=stack.index_to_patient(np.column_stack([in_plane, chosen[k]])),
        cell_mm3=np.gradient(stack.depths[chosen])[k] * cell.prod(),
        end_areas_cm2=(float(areas[0]), float(areas[-1])),
        widest_cm2=float(areas.max()),
    )
    return cavity if cavity.millilitres >= LEAST_CAVITY_ML and cavity.widest_cm2 >= LEAST_SECTION_CM2 else None


def spread_slices(depths: Floats) -> np.ndarray:
    """The indices of slices about SLICE_STEP_MM apart, both ends included."""
    wanted = np.linspace(depths[0], depths[-1], max(2, round((depths[-1] - depths[0]) / SLICE_STEP_MM) + 1))
    return np.unique(np.interp(wanted, depths, np.arange(len(depths))).round().astype(int))


def _classify(hu: StoredHU) -> tuple[Mask, Mask, Mask]:
    """Which cells are soft tissue, bone, and air or outside the scan."""
    n = SAMPLES_PER_CELL
    hu = hu[:, : hu.shape[1] // n * n, : hu.shape[2] // n * n]

    def pool(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        rows = reduce(combine, (values[:, offset::n] for offset in range(n)))
        return reduce(combine, (rows[:, :, offset::n] for offset in range(n)))

    mean = pool(np.add, hu.clip(-1000, 3000)) // n**2
    bone = (mean > BONE_MEAN_HU) | (pool(np.maximum, hu) > BONE_PEAK_HU)
    outside = (pool(np.minimum, hu) == UNSCANNED) & ~bone
    # Noise and streaks must not pass for fat.
    smooth = ndimage.uniform_filter(mean.clip(-150, 100), (1, 2, 2))
    air = mean < AIR_BELOW_HU
    air[:, 1:-1, 1:-1] |= (
        (mean[:, 1:-1, 1:-1] <= FAT_BELOW_HU)
        & (  # at the rim of air, tissue reads as fat
            air[:, :-2, 1:-1] | air[:, 2:, 1:-1] | air[:, 1:-1, :-2] | air[:, 1:-1, 2:]
        )
    )
    return (np.maximum(mean, smooth) > FAT_BELOW_HU) & ~air & ~bone & ~outside, bone, outside | air


def _enclosed(soft: Mask, bone: Mask, empty: Mask) -> Mask:
    """Soft cells whose four rays within the slice mostly end on bone. Air counts as half, and fat as none."""
    ends = np.where(bone, 2, empty).astype(np.int8)
    score = np.zeros(soft.shape, np.int8)
    for axis in (1, 2):
        passes, stops, total = (np.moveaxis(array, axis, 0) for array in (soft, ends, score))
        for order in (range(len(passes)), reversed(range(len(passes)))):
            behind = np.ones_like(stops[0])
            for line in order:
                behind = np.where(passes[line], behind, stops[line])
                total[line] += behind
    return soft & (score >= 6)


def _largest_part(enclosed: Mask, window: np.ndarray) -> Mask:
    core = ndimage.uniform_filter(enclosed.astype(np.float32), (1, *window)) > 0.75
    labels, count = ndimage.label(core)
    if count == 0:
        return core
    largest = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    return enclosed & ndimage.maximum_filter(largest, (1, *(window | 1)))
