"""Precision, recall and F1 curves as pictures. Drawn with Pillow, since the default install has no plotting library."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from appliance.geometry.arrays import Floats
from convert.average_precision import Ranking

COLOURS = ("#0072b2", "#56b4e9", "#d55e00", "#e69f00")
SIDE, MARGIN, TEXT = 1200, 170, 36
"""In pixels of a canvas that is halved at the end, to smooth the lines."""


def draw_curves(rankings: Mapping[str, Ranking], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    named = {f"{name}  AP {ranking.average_precision:.3f}": ranking for name, ranking in rankings.items()}
    lines = {name: (ranking.recall, ranking.precision) for name, ranking in named.items()}
    _chart(lines, "recall", "precision").save(folder / "precision-recall.png")
    for measure in ("precision", "recall", "f1"):
        lines = {name: (ranking.scores, getattr(ranking, measure)) for name, ranking in rankings.items()}
        _chart(lines, "confidence", measure).save(folder / f"{measure}.png")


def _chart(lines: Mapping[str, tuple[Floats, Floats]], across: str, up: str) -> Image.Image:
    """Both axes run from 0 to 1."""
    image = Image.new("RGB", (SIDE + 2 * MARGIN,) * 2, "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(TEXT)

    def at(x: float, y: float) -> tuple[float, float]:
        return MARGIN + x * SIDE, MARGIN + (1 - y) * SIDE

    for tick in np.linspace(0, 1, 6):
        draw.line([at(tick, 0), at(tick, 1)], "#dddddd", 2)
        draw.line([at(0, tick), at(1, tick)], "#dddddd", 2)
        draw.text(at(tick, -0.02), f"{tick:.1f}", "black", font, "mt")
        draw.text(at(-0.02, tick), f"{tick:.1f}", "black", font, "rm")
    draw.text(at(0.5, -0.08), across, "black", font, "mt")
    draw.text(at(0.5, 1.05), f"{up.capitalize()} against {across}, at IoU 0.5", "black", font, "ms")
    for row, ((name, (xs, ys)), colour) in enumerate(zip(lines.items(), COLOURS, strict=False)):
        draw.line([at(x, y) for x, y in zip(xs, ys, strict=True)], colour, 5, "curve")
        height = 0.2 - 0.05 * row
        draw.line([at(0.23, height), at(0.28, height)], colour, 8)
        draw.text(at(0.3, height), name, "black", font, "lm")
    return image.reduce(2)
