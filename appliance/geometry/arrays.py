"""Array types, and the one value that marks a voxel as not scanned."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
StoredHU = NDArray[np.int16]
"""Whole Hounsfield units, with UNSCANNED where the scanner measured nothing."""
SampledHU = NDArray[np.float32]
"""Interpolated Hounsfield units, with NaN where the scanner measured nothing."""

UNSCANNED = -32768
AIR_HU = -1000


def unit(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector)


def to_stored(hu: SampledHU) -> StoredHU:
    """Rounds to whole HU and turns NaN into UNSCANNED. Overwrites `hu`, to spare a copy."""
    np.clip(hu, UNSCANNED + 1, np.iinfo(np.int16).max, out=hu)
    return np.rint(np.fmax(hu, UNSCANNED, out=hu), out=hu).astype(np.int16)
