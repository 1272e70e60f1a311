"""Patients and protocols that the labelled heads lack: short scans, lost eyes and blocked canals."""

import numpy as np
import torch

from appliance.geometry.arrays import AIR_HU, Floats
from appliance.geometry.frame import angles_to_axes
from convert.training.heads import TrainingHead
from convert.training.views import View, between_knots, plane_knots
from engines.card import ModelCard

EYES, CANALS = (0, 1), (2, 3)
CROPPED_SHARE = 0.25
EDGE_MM = 1.0
"""A landmark this far outside the scan still shows well enough to be placed."""
LOST_EYE_CHANCE, BLOCKED_CANAL_CHANCE = 0.04, 0.12
SOFT_TISSUE_HU = (0, 60)
ORBITAL_FAT_HU = (-110, -20)
BONE_HU = 150


def crop(
    hu: torch.Tensor, head: TrainingHead, view: View, card: ModelCard, rng: np.random.Generator
) -> tuple[torch.Tensor, Floats]:
    """Sometimes ends the scan at a plane near the landmarks. Returns the HU, and the points that remain."""
    if rng.random() > CROPPED_SHARE or np.isnan(head.points).any():
        return hu, head.points
    tilted = angles_to_axes(*rng.uniform(-1, 1, 3) * (35, 12, 12)) @ head.frame.axes
    from_below, from_above, face, side = tilted[2], -tilted[2], tilted[1], tilted[0] * rng.choice((-1, 1))
    inward = rng.choice([from_below, from_above, face, side], p=(0.65, 0.1, 0.15, 0.1))
    edge = (head.points @ inward).min() + rng.uniform(-15, 20)
    inside = view.plane_to_patient(plane_knots(card, hu.shape[-1])) @ inward - edge
    outside = between_knots(inside[..., None], hu.shape[-1], hu.device)[..., 0] < 0
    kept = head.points @ inward > edge - EDGE_MM
    return hu.masked_fill(outside, AIR_HU), np.where(kept[:, None], head.points, np.nan)


def injure(hu: torch.Tensor, marks: Floats, card: ModelCard, rng: np.random.Generator) -> tuple[torch.Tensor, Floats]:
    """A canal full of wax or blood is still a canal. An orbit without its globe has no eye."""
    marks = marks.copy()
    for canal in CANALS:
        if rng.random() < BLOCKED_CANAL_CHANCE:
            plug = _distance(hu, marks[canal] + rng.normal(0, 2, 3), card) < rng.uniform(7, 17)
            hu = torch.where(plug, hu.clamp(min=rng.uniform(*SOFT_TISSUE_HU)), hu)
    for eye in EYES:
        if rng.random() < LOST_EYE_CHANCE:
            distance = _distance(hu, marks[eye], card)
            if rng.random() < 0.5:
                hu = hu.masked_fill(distance < rng.uniform(15, 28), AIR_HU)
            else:
                orbit = (distance < rng.uniform(15, 19)) & (hu < BONE_HU)
                hu = torch.where(orbit & (hu > AIR_HU / 2), rng.uniform(*ORBITAL_FAT_HU), hu)
            marks[eye] = np.nan
    return hu, marks


def _distance(hu: torch.Tensor, mark: Floats, card: ModelCard) -> torch.Tensor:
    """Each pixel's distance from a point in plane coordinates; NaN, which is near nothing, for an absent one."""
    along = (torch.arange(hu.shape[-1], device=hu.device) - (hu.shape[-1] - 1) / 2) * card.mm_per_pixel
    above = torch.tensor(card.channel_offsets_mm, device=hu.device)[:, None, None]
    x, y, z = mark.tolist()
    return ((along - x) ** 2 + (along[:, None] - y) ** 2 + (above - z) ** 2).sqrt()
