"""The figures as text."""

from appliance.bench.figures import Figures, Spread

NAME_WIDTH = 28


def heading(figures: Figures) -> list[str]:
    series, hardware = figures.input, figures.hardware
    return [
        f"{series.source}, {series.slices} x {series.rows} x {series.columns}, {series.syntax}",
        f"{hardware.cpu}, {hardware.cores} cores, {hardware.memory_gb:g} GB; GPU: {hardware.gpu or 'none'}",
        f"omline {figures.version}; engine {figures.engine}; model {figures.model}; {hardware.opengl}",
    ]


def sections(figures: Figures) -> dict[str, dict[str, Spread]]:
    """Every timing, by section and row."""
    found = {}
    if figures.whole:
        found["moved in whole"] = figures.whole.stages
    if streamed := figures.streamed:
        row = f"after {streamed.quiet_seconds:g} s of quiet"
        found[f"{streamed.slices_per_second:g} slices a second"] = {row: streamed.after_quiet}
    if figures.baseline:
        found[f"the paper's recipe ({figures.baseline.device})"] = figures.baseline.stages
    return found


def table(figures: Figures) -> str:
    lines = heading(figures)
    if figures.engine_note:
        lines.append(f"not on the GPU: {figures.engine_note}")
    for title, rows in sections(figures).items():
        lines += ["", f"{title:{NAME_WIDTH}}{'p50 ms':>9}{'p95':>9}{'p99':>9}{'runs':>6}"]
        for name, row in rows.items():
            lines.append(f"  {name:{NAME_WIDTH - 2}}{row.p50:9.0f}{row.p95:9.0f}{row.p99:9.0f}{len(row.runs):6}")
    totals = {}
    if figures.speedup:
        totals["against the recipe"] = f"{figures.speedup:.1f} times as fast"
    if whole := figures.whole:
        totals["series per hour"] = f"{whole.series_per_hour:.0f}"
        totals["CPU time per series"] = f"{whole.cpu_seconds_per_series:.2f} s"
        totals["plain copy of the bytes"] = (
            f"{whole.plain_copy_ms:.0f} ms ({whole.read_mb:.0f} MB read, {whole.written_mb:.0f} MB written)"
        )
    totals["peak host memory"] = f"{figures.peak_host_mb:.0f} MB"
    totals["peak GPU memory"] = "no GPU" if figures.peak_gpu_mb is None else f"{figures.peak_gpu_mb:.0f} MB"
    return "\n".join([*lines, "", *(f"{name:{NAME_WIDTH}}{value}" for name, value in totals.items())])
