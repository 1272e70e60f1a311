"""The boxes that a model should draw on a plane, for training and for scoring alike."""

import numpy as np

from appliance.geometry.arrays import Floats
from appliance.landmarks.points import NAMES
from engines.card import ModelCard

OTHER_SIDE = [NAMES.index(name) for name in ("right_eye", "left_eye", "right_eac", "left_eac")]
"""For each landmark, the one that it becomes in a mirror."""


def expected_boxes(marks: Floats, card: ModelCard, size: int) -> Floats:
    """Rows of (landmark, x, y, width, height) in pixels from the corner of a plane `size` pixels wide.

    `marks` is (4, 3) in the order of NAMES: millimetres from the plane's centre, NaN for an absent landmark.
    """
    centres = marks[:, :2] / card.mm_per_pixel + size / 2
    shown = (np.abs(marks[:, 2]) < card.reach_mm) & ((centres > 0) & (centres < size)).all(axis=1)
    gain = card.depth_gain if card.box == "depth_coded" else 0.0
    sides = card.box_mm / card.mm_per_pixel * np.exp(np.outer(marks[shown, 2], (gain, -gain)))
    return np.column_stack([np.flatnonzero(shown), centres[shown], sides])
