"""Text, orientation letters and scale bars on pictures. No patient's name or ID is ever drawn."""

from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from appliance.geometry.arrays import Floats

Colour = tuple[int, int, int]

INK: Colour = (235, 238, 242)
FAINT: Colour = (170, 178, 188)
HALO = 2


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font, so that pictures are the same on every machine. Beyond ASCII it has little but ° ± and ·."""
    return ImageFont.load_default(size)


def write(
    picture: Image.Image, at: tuple[float, float], text: str, size: int, colour: Colour = INK, anchor: str = "ls"
) -> None:
    """With a black halo, so that it can be read on bone."""
    (left, top), halo, glyphs = _stencils(text, size, anchor)
    corner = round(at[0] + left), round(at[1] + top)
    picture.paste((0, 0, 0), corner, halo)
    picture.paste(colour, corner, glyphs)


@lru_cache(maxsize=128)
def _stencils(text: str, size: int, anchor: str) -> tuple[tuple[float, float], Image.Image, Image.Image]:
    """Most labels are the same in every job, and outlining them is slow."""
    left, top, right, bottom = font(size).getbbox(text, stroke_width=HALO, anchor=anchor)
    halo, glyphs = (Image.new("L", (int(right - left), int(bottom - top))) for _ in range(2))
    ImageDraw.Draw(halo).text((-left, -top), text, 255, font(size), anchor, stroke_width=HALO)
    ImageDraw.Draw(glyphs).text((-left, -top), text, 255, font(size), anchor)
    return (left, top), halo, glyphs


def edge_letters(right: Floats, up: Floats) -> list[str]:
    """For the left, right, top and bottom edges of a picture with these LPS directions."""
    return [_letter(direction) for direction in (-right, right, up, -up)]


def _letter(direction: Floats) -> str:
    axis = int(np.abs(direction).argmax())
    return ("LPS" if direction[axis] > 0 else "RAI")[axis]


def draw_edge_letters(picture: Image.Image, letters: list[str], size: int) -> None:
    width, height = picture.size
    inset = size * 0.7
    places = ((inset, height / 2), (width - inset, height / 2), (width / 2, inset), (width / 2, height - inset))
    for text, place in zip(letters, places, strict=True):
        write(picture, place, text, size, anchor="mm")


def draw_scale_bar(picture: Image.Image, mm_per_pixel: float, length_mm: int, size: int) -> None:
    """In the bottom right corner."""
    right, y = picture.width - size, picture.height - size
    left = right - round(length_mm / mm_per_pixel)
    ImageDraw.Draw(picture).line([(left, y - 5), (left, y), (right, y), (right, y - 5)], FAINT, 2)
    write(picture, ((left + right) / 2, y - 7), f"{length_mm} mm", size, FAINT, "ms")
