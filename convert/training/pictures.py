"""Random training planes from slices with drawn boxes, which can be turned and mirrored only in their own plane."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from appliance.geometry.frame import angles_to_axes
from convert.boxes import OTHER_SIDE
from convert.labelimg.slices import BoxedScan
from convert.training.samples import Sample
from convert.training.scanner import vary_scanner
from convert.training.views import AIMED_SHARE, OFF_CENTRE_MM, TILT_DEG, to_grey
from engines.card import ModelCard


class PictureSampler:
    def __init__(self, scans: Sequence[BoxedScan], card: ModelCard, device: torch.device) -> None:
        self._card, self._device = card, device
        self._slices = [one for scan in scans for one in scan.slices]
        self._boxed = [one for one in self._slices if len(one.boxes)]

    def __call__(self, size: int, rng: np.random.Generator) -> Sample:
        card, whole = self._card, self._card.input_size
        among = self._boxed if rng.random() < AIMED_SHARE else self._slices
        chosen = among[rng.integers(len(among))]

        zoom, mirrored = np.exp(rng.uniform(-0.2, 0.2)), rng.random() < 0.5
        turn = angles_to_axes(yaw=rng.uniform(-1, 1) * TILT_DEG[2])[:2, :2] * zoom * (-1 if mirrored else 1, 1)
        centres = (chosen.boxes[:, 1:3] - whole / 2) @ turn
        target, slack = rng.choice(centres) if len(centres) else np.zeros(2), (whole - size) / 2
        shift = target.clip(-slack, slack) * np.sqrt(rng.random(2)) + rng.normal(
            0, OFF_CENTRE_MM / card.mm_per_pixel, 2
        )

        pixels = np.stack(np.meshgrid(*[np.arange(size) - (size - 1) / 2] * 2), axis=-1)
        where = torch.tensor((pixels + shift) @ np.linalg.inv(turn) * 2 / whole, dtype=torch.float32)
        grey = functional.grid_sample(
            torch.from_numpy(chosen.read(whole))[None, None], where[None], align_corners=False
        )
        hu = torch.tensor(np.interp(grey[0].numpy(), card.window_out, card.window_hu), dtype=torch.float32)
        image = to_grey(vary_scanner(hu.to(self._device), card, rng), card).expand(3, -1, -1)

        landmarks = chosen.boxes[:, 0].astype(int)
        centres += size / 2 - shift
        boxes = np.column_stack(
            [np.take(OTHER_SIDE, landmarks) if mirrored else landmarks, centres, chosen.boxes[:, 3:] * zoom]
        )
        return Sample(image, boxes[((centres > 0) & (centres < size)).all(axis=1)])
