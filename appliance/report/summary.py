"""The one image that goes to the PACS: the verdict and its evidence, or a notice that no series is coming."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image, ImageDraw

from appliance.render.lettering import FAINT, INK, Colour, font, write
from appliance.render.views import Pictures
from appliance.report.evidence import LEVEL, MARK, MIDLINE, OML, TILE_PIXELS, Evidence
from appliance.report.tile import UNSCANNED_COLOUR
from appliance.report.verdict import Tone, Verdict

TONES: dict[Tone, Colour] = {"good": (22, 110, 66), "caution": (166, 94, 0), "bad": (170, 36, 36)}
CAUTION: Colour = (255, 205, 110)
RULE: Colour = (70, 76, 84)
MARGIN, BANNER, FOOTER = 24, 88, 40
TEXT, LEADING = 23, 32
SUMMARY_VIEWS = ("front", "left")


def summary_image(verdict: Verdict, evidence: Evidence, views: Pictures) -> Image.Image:
    rows = [list(planes.values()) for planes in (evidence.before, evidence.after) if planes]
    for row, name in zip(rows, SUMMARY_VIEWS, strict=False):
        if name in views:
            row.append(views[name].reduce(views[name].width // TILE_PIXELS))
    key = [("OML", OML)] * evidence.shows_oml + [("Midline", MIDLINE), ("Picture's axis", LEVEL)] * bool(evidence.after)
    key += [("Landmark", MARK)] * bool(evidence.close_ups) + [("Not scanned", UNSCANNED_COLOUR)] * bool(rows)
    return _compose(verdict, rows, key)


def withheld_image(verdict: Verdict) -> Image.Image:
    """Stands in for a partial result at a PACS that takes only fully aligned series."""
    explanation = f"No straightened series was sent. Read the original series. {verdict.explanation}"
    return _compose(replace(verdict, explanation=explanation, notes=[], angles=[]), [], [])


def _compose(verdict: Verdict, rows: Sequence[Sequence[Image.Image]], key: Sequence[tuple[str, Colour]]) -> Image.Image:
    width = TILE_PIXELS * max([3, *map(len, rows)])
    paragraphs = [(verdict.explanation, INK)]
    paragraphs += [(text, CAUTION) for text in verdict.cautions] + [(text, FAINT) for text in verdict.notes]
    lines = [(line, colour) for text, colour in paragraphs for line in _wrap(text, width - 2 * MARGIN)]
    top = BANNER + MARGIN + LEADING * (len(lines) + bool(verdict.angles))
    picture = Image.new("RGB", (width, top + TILE_PIXELS * len(rows) + FOOTER))
    picture.paste(TONES[verdict.tone], (0, 0, width, BANNER))
    draw = ImageDraw.Draw(picture)
    draw.text((MARGIN, BANNER / 2), verdict.headline, "white", font(52), "lm")
    draw.text((width - MARGIN, BANNER / 2), "omline", "white", font(26), "rm")
    for number, (line, colour) in enumerate(lines, 1):
        draw.text((MARGIN, BANNER + 4 + LEADING * number), line, colour, font(TEXT), "ls")
    angles = (" ".join(filter(None, [a.name, a.value, a.uncertainty, f"({a.meaning})"])) for a in verdict.angles)
    draw.text((MARGIN, top - MARGIN + 4), "   ·   ".join(angles), INK, font(TEXT if width > 1200 else 18), "ls")
    for down, row in enumerate(rows):
        for across, tile in enumerate(row):
            left, upper = across * TILE_PIXELS, top + down * TILE_PIXELS
            picture.paste(tile, (left, upper))
            draw.rectangle((left - 1, upper - 1, left + TILE_PIXELS, upper + TILE_PIXELS), outline=RULE, width=2)
    _draw_key(picture, key)
    write(picture, (width - MARGIN, picture.height - 14), "A quality check, not for diagnosis", 17, FAINT, "rs")
    return picture


def _draw_key(picture: Image.Image, entries: Sequence[tuple[str, Colour]]) -> None:
    left, baseline = MARGIN, picture.height - 14
    for text, colour in entries:
        picture.paste(colour, (left, baseline - 12, left + 14, baseline))
        write(picture, (left + 21, baseline), text, 17, FAINT)
        left += int(font(17).getlength(text)) + 46


def _wrap(text: str, width: int) -> list[str]:
    if font(TEXT).getlength(text) <= width:
        return [text]
    lines, room = [""], float(width)
    for word in text.split():
        length = font(TEXT).getlength(f"{word} ")
        if length > room:
            lines, room = [*lines, ""], width
        lines[-1] += f"{word} "
        room -= length
    return lines
