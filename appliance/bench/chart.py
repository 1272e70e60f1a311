"""The figures as a bar chart, all on one scale."""

from PIL import Image, ImageDraw

from appliance.bench.figures import END_TO_END, Figures
from appliance.bench.table import heading, sections
from appliance.render.lettering import font

WIDTH, MARGIN, ROW, BAR = 1100, 30, 28, 8
BARS_LEFT, BARS_WIDTH = 240, 720
INK, FAINT, STAGE, TOTAL = "#1c2530", "#5d6875", "#8db8dd", "#1f62a3"


def chart(figures: Figures) -> Image.Image:
    notes = [*heading(figures), "Bars are p50; the lines beyond them mark p95 and reach p99."]
    groups = sections(figures)
    rows = len(notes) + 1 + sum(len(group) + 1.5 for group in groups.values())
    picture = Image.new("RGB", (WIDTH, round(ROW * rows) + 2 * MARGIN), "white")
    draw = ImageDraw.Draw(picture)
    scale = BARS_WIDTH / max(1.0, *(row.p99 for group in groups.values() for row in group.values()))
    draw.text((MARGIN, MARGIN), "From the last slice to the finished folder", INK, font(24), "lm")
    y: float = MARGIN + ROW / 4
    for note in notes:
        y += ROW
        draw.text((MARGIN, y), note, FAINT, font(15), "lm")
    for title, group in groups.items():
        y += 1.5 * ROW
        draw.text((MARGIN, y), title, INK, font(19), "lm")
        for name, row in group.items():
            y += ROW
            p50, p95, p99 = (BARS_LEFT + scale * value for value in (row.p50, row.p95, row.p99))
            draw.text((BARS_LEFT - 12, y), name, INK, font(15), "rm")
            draw.rectangle(
                (BARS_LEFT, y - BAR, p50, y + BAR), TOTAL if name == END_TO_END or len(group) == 1 else STAGE
            )
            draw.line((p50, y, p99, y), INK)
            draw.line((p95, y - BAR / 2, p95, y + BAR / 2), INK)
            draw.text((p99 + 10, y), f"{row.p50:,.0f} ms", INK, font(15), "lm")
    return picture
