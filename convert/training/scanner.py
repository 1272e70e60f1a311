"""Other scanners: kernels, doses and tube voltages, metal, head holders and tight fields of view."""

import numpy as np
import torch
from torch.nn import functional

from appliance.geometry.arrays import AIR_HU
from engines.card import ModelCard

NOISY_SHARE, HOLDER_SHARE, METAL_SHARE, LESION_SHARE, TIGHT_SHARE = 0.6, 0.3, 0.18, 0.4, 0.3
METAL_HU = 3000
SKIN_HU = -500


def vary_scanner(hu: torch.Tensor, card: ModelCard, rng: np.random.Generator) -> torch.Tensor:
    """(channels, size, size) HU in and out. Moves nothing, so the labels hold."""
    uniform = rng.uniform
    x = (torch.arange(hu.shape[-1], device=hu.device) - hu.shape[-1] / 2) * card.mm_per_pixel
    y = x[:, None]

    hu = vary_contrast(torch.lerp(hu, _blur(hu), uniform(-1.5, 1.0)), rng)
    if rng.random() < NOISY_SHARE:
        noise = torch.from_numpy(rng.standard_normal(hu.shape, np.float32)).to(hu.device)
        if not any(card.channel_offsets_mm):  # the channels are one slice
            noise = noise[:1]
        hu += torch.lerp(noise, _blur(noise) * 3, rng.random()) * (rng.random() ** 2 * 60)
    if rng.random() < HOLDER_SHARE:
        ring = (torch.hypot(x - uniform(-15, 15), y - uniform(-20, 20)) - uniform(80, 125)).abs() < uniform(0.5, 4)
        hu.masked_fill_(ring & (y > uniform(-60, 40)) & (hu < SKIN_HU), uniform(-300, 900))
    if rng.random() < METAL_SHARE:
        across, down = x - uniform(-90, 90), y - uniform(-100, 80)
        hu += metal(across, down, rng)
    if rng.random() < LESION_SHARE:
        blob = torch.hypot((x - uniform(-90, 90)) * uniform(0.5, 2), y - uniform(-100, 100)) < uniform(0, 25)
        hu += (blob & (hu > SKIN_HU)) * (uniform(-200, 200) - hu) * uniform(0.3, 1.0)
    if rng.random() < TIGHT_SHARE:
        hu.masked_fill_(torch.hypot(x - uniform(-15, 15), y - uniform(-15, 15)) > uniform(100, 140), AIR_HU)
    return hu


def vary_contrast(hu: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    hu = hu + (hu - 100).clamp_(min=0) * rng.uniform(-0.35, 0.5) + hu.clamp(-150, 150) * rng.uniform(-0.25, 0.25)
    return hu.add_(rng.uniform(-15, 15))


def metal(across: torch.Tensor, down: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """The HU that a dense object and its streaks add, at these millimetres from it."""
    distance = torch.hypot(across, down)
    streaks = (torch.atan2(down, across) * int(rng.integers(8, 40))).sin() * rng.uniform(500, 6000) / (distance + 8)
    return streaks + METAL_HU * (distance < rng.uniform(1, 6))


def _blur(images: torch.Tensor) -> torch.Tensor:
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
