"""The patients and scans that each refiner meets, beyond the labelled ones."""

import numpy as np
import torch

from appliance.alignment.brow import ORBIT_PATCH
from appliance.geometry.arrays import AIR_HU
from appliance.geometry.frame import angles_to_axes
from appliance.landmarks.patches import PATCHES
from convert.refining.pairs import Lesson, distances
from convert.training.anatomy import BLOCKED_CANAL_CHANCE, SOFT_TISSUE_HU

SWOLLEN_SHARE, SHORT_SCAN_SHARE = 0.4, 0.08


def _swell(hu: torch.Tensor, local: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Bruised lids hide the front of the globe, and a child's or a bled orbit has little fat to outline its back."""
    if rng.random() > SWOLLEN_SHARE:
        return hu
    hu = hu - hu.clamp(-150, 0) * rng.uniform(0, 0.8)
    lids = ((rng.uniform(12, 24) - distances(local)) / 3).clamp(0, 1) * ((-60 - hu) / 100).clamp(0, 1)
    return hu + (rng.uniform(*SOFT_TISSUE_HU) - hu) * lids


def _block(hu: torch.Tensor, local: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    if rng.random() > BLOCKED_CANAL_CHANCE:
        return hu
    return torch.where(distances(local) < rng.uniform(5, 20), hu.clamp(min=rng.uniform(*SOFT_TISSUE_HU)), hu)


def _unchanged(hu: torch.Tensor, local: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    return hu


def _end_nearby(hu: torch.Tensor, local: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """The scan starts just below the landmark, or ends just above or beside it."""
    if rng.random() > SHORT_SCAN_SHARE:
        return hu
    outwards, _, up = angles_to_axes(*rng.uniform(-1, 1, 3) * (35, 15, 15))
    inward = rng.choice([up, -up, -outwards], p=(0.6, 0.2, 0.2))
    return hu.masked_fill(torch.tensordot(local.new_tensor(inward), local, 1) < rng.uniform(-16, -1), AIR_HU)


def _spare_lens(hu: torch.Tensor, local: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """The lowest slice passes over the eye, on its way down to the ears."""
    up = angles_to_axes(rng.uniform(-35, 5), *rng.uniform(-10, 10, 2))[2]
    return hu.masked_fill(torch.tensordot(local.new_tensor(up), local, 1) < rng.uniform(-3, 22), AIR_HU)


LESSONS = {
    "eye": Lesson(PATCHES["eye"], 1.3, (12, 21), 1.2, _swell, _end_nearby, steadiness=2.0),
    "canal": Lesson(PATCHES["canal"], 1.3, (4, 15), 1.2, _block, _end_nearby, steadiness=2.0),
}
"""By the name of the model's refiner."""
ORBIT = Lesson(ORBIT_PATCH, 3.5, (0, 1), 0.0, _unchanged, _spare_lens, steadiness=0.0)
"""To find an eye that is outside the scan, from the roof of its orbit."""
