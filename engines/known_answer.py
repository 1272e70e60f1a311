"""A fixed input, and how closely two ways of running a model must agree on it.

A model is not bound to find a landmark in any given picture, and two answers of "nothing here" prove little. So the
comparison covers every anchor's box and the logit of every score: those follow the picture whether it fires or not.
"""

import numpy as np

from engines.base import Tensor
from engines.card import ModelCard

BOX_TOLERANCE_PX = 12.0
LOGIT_TOLERANCE = 0.5
"""For the worst anchor, where an undecided box amplifies rounding. Each limit is about ten times what FP16 costs."""
MEAN_BOX_TOLERANCE_PX = 0.5
FIRING_BOX_TOLERANCE_PX = 0.25
FIRING_SCORE = 0.5
SCORE_FLOOR = 1e-5
"""Runtimes approximate the sigmoid's tails differently."""

AIR, FAT, FLUID, TISSUE, BONE = -1000, -90, 10, 38, 1300
SIDE_OF_HEAD = (
    # HU; then the centre and the radii of an ellipsoid, in mm towards the side, the back and the top
    (FAT, (0, 0, 15), (77, 99, 105)),
    (TISSUE, (0, -92, -10), (10, 17, 30)),
    (TISSUE, (0, 0, 15), (73, 95, 101)),
    (BONE, (0, 2, 15), (69, 91, 97)),
    (TISSUE, (0, 42, 15), (54, 45, 80)),
    (TISSUE, (38, -17, 10), (22, 21, 35)),
    (TISSUE, (0, 8, 10), (17, 30, 50)),
    (TISSUE, (60, -36, 0), (7, 17, 40)),
    (FAT, (28, -66, 2), (17, 26, 19)),
    (TISSUE, (23, -55, 2), (2.5, 13, 2.5)),
    (TISSUE + 40, (31, -76, 0), (12.5, 12.5, 12.5)),
    (FLUID, (31, -76, 0), (11.5, 11.5, 11.5)),
    (TISSUE + 50, (31, -84, 0), (4.5, 2, 4.5)),
    (AIR, (6, -66, -5), (4, 26, 25)),
    (AIR, (6, -24, 0), (6, 11, 12)),
    (AIR, (52, 25, 0), (6, 6, 10)),
    (AIR, (60, 9, 0), (24, 3.5, 4.5)),
)
POSES = ((0.0, 0.0), (14.0, 2.0), (-23.0, -3.0))
"""Each probe plane's yaw in degrees and its height in mm."""


def probe_planes(card: ModelCard) -> Tensor:
    """A sketch of a head at the level of the eyes and the ear canals, as this card wants it shown."""
    steps = (np.arange(card.input_size, dtype=np.float32) - (card.input_size - 1) / 2) * card.mm_per_pixel
    hu = np.full((len(POSES), *card.input_shape), AIR, np.float32)
    for plane, (yaw, height) in zip(hu, POSES, strict=True):
        turned = (steps + 1j * steps[:, None]) * np.exp(1j * np.radians(yaw))
        point = (np.abs(turned.real), turned.imag, height + np.array(card.channel_offsets_mm)[:, None, None])
        for value, centre, radii in SIDE_OF_HEAD:
            plane[sum(((p - c) / r) ** 2 for p, c, r in zip(point, centre, radii, strict=True)) <= 1] = value
    return np.interp(hu, card.window_hu, card.window_out).astype(np.float32)


def disagreement(found: Tensor, expected: Tensor) -> str | None:
    """None if the two (n, 8, anchors) answers differ by no more than FP16 rounding explains."""
    boxes = np.abs(found[:, :4] - expected[:, :4]).max(axis=1)
    firing = expected[:, 4:].max(axis=1) >= FIRING_SCORE
    logits = np.abs(_logits(found[:, 4:]) - _logits(expected[:, 4:]))
    for what, difference, tolerance in (
        ("a landmark's box, in pixels", boxes.max(where=firing, initial=0), FIRING_BOX_TOLERANCE_PX),
        ("the average box, in pixels", boxes.mean(), MEAN_BOX_TOLERANCE_PX),
        ("a box, in pixels", boxes.max(), BOX_TOLERANCE_PX),
        ("a score's logit", logits.max(), LOGIT_TOLERANCE),
    ):
        if not difference <= tolerance:
            return f"{what}, is off by {difference:.2f} where {tolerance} is allowed"
    return None


def _logits(scores: Tensor) -> Tensor:
    clipped = scores.clip(SCORE_FLOOR, 1 - SCORE_FLOOR)
    return np.log(clipped / (1 - clipped))
