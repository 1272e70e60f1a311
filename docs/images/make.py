"""Makes the README's pictures from the synthetic head: `python docs/images/make.py`. It needs Chromium."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from appliance.outbox.result import RESULT_FILE
from appliance.report.evidence import TILE_PIXELS
from appliance.report.summary import FOOTER

HERE = Path(__file__).parent
PAGE_PIXELS = (1000, 1408)
"""Down to the first row of 3D views."""


def save_small(picture: Image.Image, name: str) -> None:
    """With a palette, which keeps the file under 250 kB."""
    paletted = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=8, dither=Image.Dither.NONE)
    paletted.save(HERE / name, optimize=True)
    print(f"{name}: {(HERE / name).stat().st_size // 1000} kB")


def screenshot(page: Path, scratch: Path) -> Image.Image:
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--hide-scrollbars"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    flags += [f"--user-data-dir={scratch}/profile", f"--screenshot={scratch}/page.png", "--window-size=1000,2000"]
    subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
    return Image.open(scratch / "page.png").crop((0, 0, *PAGE_PIXELS))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run([sys.executable, "-m", "appliance", "demo", "--out", scratch], check=True)
        (job,) = (path.parent for path in scratch.rglob(RESULT_FILE))
        summary = Image.open(job / "summary.png")
        planes = summary.crop((0, summary.height - FOOTER - 2 * TILE_PIXELS, summary.width, summary.height))
        save_small(planes, "before-after.png")
        save_small(screenshot(job / "report.html", scratch), "report.png")


if __name__ == "__main__":
    main()
