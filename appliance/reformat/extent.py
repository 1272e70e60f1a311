"""The box that the head needs: nose and ears in, table, shoulders and empty air out."""

import numpy as np
from scipy import ndimage

from appliance.geometry.arrays import Floats, Mask
from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume

SURVEY_STEP_MM = 3.0
SOLID_HU = -300
"""Under fat, and over wood and dense foam."""
TISSUE_HU = -700
"""Low enough for the rim of an ear in a thick slice, high enough to leave out foam and blankets."""
REACH_MM = np.array([[-140, -180, -200], [140, 180, 200]])
"""The most that a head spans around the middle of its cranial cavity. The floor is well under an open mouth's chin."""
NAPE_MM = -80
"""Behind the cavity's middle and this far below it, the neck widens into shoulders, which do not size the box."""
THIN_PARTS_MM = 35
"""How far an ear or the tip of a nose stands off the solid head."""
EAR_MM = 10
"""Always kept at the sides: where a scan ends at an ear, its tip is not joined to the head."""
MARGIN_MM = 5
LEAST_SOLID_SHARE = 0.3
"""With less of its tissue solid, the object is a shell, such as a dry skull, and cannot be told from a holder."""


def head_box(volume: Volume, frame: HeadFrame, centre: Floats) -> Floats:
    """(2, 3): the lowest and highest corner in head coordinates. `centre` is a patient point in the cranial cavity."""
    corners, middle = frame.patient_to_head(volume.stack.corners()), frame.patient_to_head(centre)
    low, high = np.clip(middle + REACH_MM, corners.min(axis=0), corners.max(axis=0))
    survey = Grid.around(
        frame.head_to_patient((low + high) / 2), frame.axes, SURVEY_STEP_MM, (high - low) // SURVEY_STEP_MM + 1
    )
    hu = volume.sample(survey)
    first = frame.patient_to_head(survey.origin) - middle
    k, j, _ = np.ogrid[: survey.size[2], : survey.size[1], :1]
    nape = (first[2] + SURVEY_STEP_MM * k < NAPE_MM) & (first[1] + SURVEY_STEP_MM * j > 0)
    dense, tissue = hu > SOLID_HU, (hu > TISSUE_HU) & ~nape
    solid = head = _solid_body(dense & ~nape)
    if not solid.any():
        return np.array([low, high])
    for _ in range(round(THIN_PARTS_MM / SURVEY_STEP_MM)):
        head = _dilated(head) & tissue

    def bounds(mask: Mask) -> Floats:
        return frame.patient_to_head(survey.index_to_patient(_index_bounds(mask)))

    box, skull = bounds(head), bounds(solid)
    box[:, 0] = min(box[0, 0], skull[0, 0] - EAR_MM), max(box[1, 0], skull[1, 0] + EAR_MM)
    # What stands off the back and the top of a head is nearly always its holder.
    box[1, 1:] = np.minimum(box[1, 1:], skull[1, 1:] + MARGIN_MM)
    # The neck may reach lower than the face, and ends in a wedge whose thin edge does not count as solid.
    box[0, 2] = min(box[0, 2], bounds(solid | _dilated(_eroded(dense)))[0, 2] - MARGIN_MM)
    return np.clip(box + np.array([[-MARGIN_MM], [MARGIN_MM]]), low, high)


def _solid_body(dense: Mask) -> Mask:
    """The largest piece that is left when everything as thin as a head holder is taken away."""
    pieces, count = ndimage.label(_eroded(dense))
    if count:
        body = _dilated(pieces == np.bincount(pieces[pieces > 0]).argmax())
        if np.count_nonzero(body) >= LEAST_SOLID_SHARE * np.count_nonzero(dense):
            return body
    return dense


def _eroded(mask: Mask) -> Mask:
    return ~_dilated(~mask)


def _dilated(mask: Mask) -> Mask:
    """By a cube of three voxels. Shifted views are much quicker than scipy's morphology."""
    for axis in range(mask.ndim):
        before, mask = mask.swapaxes(0, axis), mask.copy()
        after = mask.swapaxes(0, axis)
        after[1:] |= before[:-1]
        after[:-1] |= before[1:]
    return mask


def _index_bounds(mask: Mask) -> Floats:
    """(2, 3): the least and the greatest (i, j, k) that is set."""
    return np.array([np.flatnonzero(mask.any(axis=others))[[0, -1]] for others in ((0, 1), (0, 2), (1, 2))], float).T
