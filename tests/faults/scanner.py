"""A CT console that exports small synthetic series in every awkward way."""

import io
import time
import zipfile
from dataclasses import dataclass
from functools import cache

import numpy as np

from appliance.demo.export import slice_datasets
from appliance.geometry.volume import Volume
from tests.support.heads import small_head

SMALL = {"pixel_mm": 2.5, "slice_mm": 5.0, "matrix": 88, "slices": 34}
POSES = ((-12.0, 6.0, 9.0), (8.0, -5.0, -14.0))
STYLES = ("moved", "zipped", "copied", "slow", "stalled", "torn")
STALL_SECONDS = 1.5
"""Over the fault run's short wait, and well under its long one."""


@dataclass(frozen=True)
class Export:
    number: int
    style: str
    is_head: bool
    uid: str
    files: list[bytes]


@cache
def water_bottle():
    head = small_head(POSES[0], **SMALL).volume
    rows, columns = np.ogrid[-44:44, -44:44]
    noise = np.random.default_rng(0).integers(-10, 10, head.hu.shape)
    return Volume(hu=(np.where(np.hypot(rows, columns) < 25, 0, -1000) + noise).astype(np.int16), stack=head.stack)


def make_export(number, style="copied", *, is_head=True):
    volume = small_head(POSES[number % len(POSES)], **SMALL).volume if is_head else water_bottle()
    datasets = slice_datasets(volume, seed=number)
    files = []
    for dataset in datasets[:: 1 if number % 3 else -1]:
        dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
        files.append(file.getvalue())
    return Export(number, style, is_head, datasets[0].SeriesInstanceUID, files)


def send(export, inbox, spare, name):
    """Blocks for as long as that style of export takes. `spare` is a folder on the inbox's disk."""
    if export.style == "zipped":
        with zipfile.ZipFile(inbox / f"{name}.zip", "w") as archive:
            for index, content in enumerate(export.files):
                archive.writestr(f"IM{index}", content)
        return
    # Slow exports share one folder, so that their files interleave.
    folder = {"moved": spare / name, "slow": inbox / "shared"}.get(export.style, inbox / name)
    folder.mkdir(parents=True, exist_ok=True)
    for index, content in enumerate(export.files):
        pauses = index == len(export.files) * 6 // 10
        if export.style == "stalled" and pauses:
            time.sleep(STALL_SECONDS)
        with (folder / f"{name}-{index:03d}.dcm").open("wb") as file:
            if export.style == "torn" and pauses:
                file.write(content[:4000])
                file.flush()
                time.sleep(STALL_SECONDS)
                file.seek(0)
            file.write(content)
        if export.style == "slow":
            time.sleep(0.05)
    if export.style == "moved":
        folder.rename(inbox / name)
