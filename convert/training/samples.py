"""Endless random planes with their boxes, and batches of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from appliance.geometry.arrays import Floats
from appliance.landmarks.points import NAMES
from convert.boxes import expected_boxes
from convert.training.anatomy import crop, injure
from convert.training.heads import TrainingHead
from convert.training.scanner import vary_scanner
from convert.training.views import cut, random_view, to_grey
from engines.card import ModelCard


class Sample(NamedTuple):
    image: torch.Tensor
    """(3, size, size), from 0 to 1."""
    boxes: Floats
    """As `expected_boxes` gives them."""


Sampler = Callable[[int, np.random.Generator], Sample]
"""Draws one plane of the given size in pixels."""


@dataclass(frozen=True, eq=False)
class HeadSampler:
    pool: Sequence[TrainingHead]
    chances: Floats
    card: ModelCard

    def __call__(self, size: int, rng: np.random.Generator) -> Sample:
        head, card = self.pool[rng.choice(len(self.pool), p=self.chances)], self.card
        view = random_view(head, card, size, rng)
        hu, points = crop(cut(head, view, card, size), head, view, card, rng)
        hu, marks = injure(hu, view.marks(points), card, rng)
        return Sample(to_grey(vary_scanner(hu, card, rng), card), expected_boxes(marks, card, size))


def collate(samples: Sequence[Sample], card: ModelCard) -> dict[str, torch.Tensor]:
    """The form that ultralytics' loss takes, with the classes in the card's order."""
    images = torch.stack([sample.image for sample in samples]).contiguous(memory_format=torch.channels_last)
    boxes = np.concatenate([sample.boxes for sample in samples])
    classes = np.array([card.classes.index(name) for name in NAMES])
    labels = {
        "batch_idx": np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples]),
        "cls": classes[boxes[:, :1].astype(int)],
        "bboxes": boxes[:, 1:] / images.shape[-1],
    }
    return {"img": images} | {key: torch.from_numpy(rows).to(images) for key, rows in labels.items()}
