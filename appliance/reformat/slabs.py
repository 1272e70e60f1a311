"""Reading series: contiguous slabs, each the mean of the scanned voxels in it."""

import math

import numpy as np

from appliance.geometry.arrays import UNSCANNED, Floats, SampledHU, StoredHU, to_stored
from appliance.geometry.grid import Grid
from appliance.reformat.resolution import thickness_along
from appliance.reformat.settings import Plane
from appliance.reformat.straighten import Reformat, Straightened

HANGING: dict[Plane, Floats] = {
    "axial": np.array([[1.0, 0, 0], [0, 1, 0], [0, 0, 1]]),
    "coronal": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "sagittal": np.array([[0.0, 1, 0], [0, 0, -1], [-1, 0, 0]]),
}
"""In head coordinates: towards the image's right, its bottom, and the next image."""
LEAST_WEIGHT = 1e-3
"""A plane with less of itself in a slab is there by rounding."""


def slabs(head: Straightened, plane: Plane, slab_mm: float) -> Reformat:
    """Slabs centred on whole multiples of `slab_mm` from the frame's origin, with square pixels."""
    hanging = HANGING[plane]
    order, signs = np.abs(hanging).argmax(axis=1), hanging.sum(axis=1).astype(int)
    hu = head.hu.transpose(2 - order[::-1])[:: signs[2], :: signs[1], :: signs[0]]
    pixel, row_step, plane_step = head.grid.spacing[order].tolist()
    start = hanging @ head.frame.patient_to_head(
        head.grid.index_to_patient(np.where(hanging.sum(axis=0) < 0, np.array(head.grid.size) - 1, 0))
    )
    depths = start[2] + plane_step * np.arange(len(hu))
    centres = slab_mm * np.arange(round(depths[0] / slab_mm), round(depths[-1] / slab_mm) + 1)

    native_mm = thickness_along(head.source, head.frame.axes, int(order[2]))
    # Slices that are already as thick as the slab would only be blurred further by a mean.
    width = plane_step if native_mm >= slab_mm and head.source.is_even else slab_mm
    overlaps = np.minimum(depths + plane_step / 2, centres[:, None] + width / 2) - np.maximum(
        depths - plane_step / 2, centres[:, None] - width / 2
    )
    rows = np.arange(math.floor((hu.shape[1] - 1) * row_step / pixel + LEAST_WEIGHT) + 1) * (pixel / row_step)
    images = np.full((len(centres), len(rows), hu.shape[2]), UNSCANNED, np.int16)
    for image, weights in zip(images, (overlaps / plane_step).astype(np.float32), strict=True):
        inside = np.flatnonzero(weights > LEAST_WEIGHT)
        if inside.size:
            span = slice(inside[0], inside[-1] + 1)
            mean = _mean_of_scanned(hu[span], weights[span])
            image[...] = to_stored(mean if row_step == pixel else _at_rows(mean, rows))

    origin = head.frame.head_to_patient(np.array([start[0], start[1], centres[0]]) @ hanging)
    grid = Grid(origin, hanging @ head.frame.axes, np.array([pixel, pixel, slab_mm]), images.shape[::-1])
    return Reformat(images, grid, max(slab_mm, native_mm)).trimmed()


def _mean_of_scanned(planes: StoredHU, weights: SampledHU) -> SampledHU:
    """NaN where no plane was scanned. Air in place of a missing voxel would darken brain like an infarct."""
    planes = planes.copy(order="K")  # gathers without transposing, which is slow for sagittal planes
    flat = planes.reshape(len(planes), -1)
    scanned = flat != UNSCANNED
    with np.errstate(invalid="ignore"):
        mean = (weights @ (flat * scanned).astype(np.float32)) / (weights @ scanned.astype(np.float32))
    return mean.reshape(planes.shape[1:])


def _at_rows(image: SampledHU, rows: Floats) -> SampledHU:
    """Linear between rows, because many viewers and printers mishandle oblong pixels."""
    above = rows.astype(int)
    below = np.minimum(np.ceil(rows).astype(int), len(image) - 1)
    result, change = image[above], image[below]
    change -= result
    change *= (rows - above).astype(np.float32)[:, None]
    result += change
    return result
