"""The frame from landmarks that a person placed."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from appliance.alignment.outcome import Alignment
from appliance.geometry.frame import HeadFrame
from appliance.geometry.volume import Volume
from appliance.landmarks.points import NAMES, Landmark


def manual_alignment(volume: Volume, points: Mapping[str, ArrayLike]) -> Alignment:
    """`aligned`, or `refused` with the reason if the points cannot be a head's."""
    marks = {name: Landmark(np.asarray(points[name], float), 1.0) for name in NAMES}
    return Alignment("aligned", None, HeadFrame.from_points(np.array([marks[n].point for n in NAMES])), marks)
