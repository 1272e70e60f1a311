"""What each interpolator loses over a rotation there and back: `python -m convert.interpolation DATA`."""

import argparse
import itertools
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from scipy.ndimage import uniform_filter

from appliance.errors import UsageError
from appliance.geometry.arrays import UNSCANNED, Floats, StoredHU
from appliance.geometry.frame import HeadFrame, angles_to_axes
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Interpolator, Volume
from appliance.reformat.straighten import resample
from convert.dataset import load_heads

TURN_DEG = (15.0, 7.0, 10.0)
THICKEST_MM = 1.5
REGION_VOXELS = (128, 128, 64)
"""A whole head would take Lanczos minutes."""
REGION_CENTRE_MM = (40.0, 0.0, 15.0)
"""In the head's frame: the left temporal bone, with brain, air cells and scalp around it."""
GUARD_VOXELS = 8
"""Keeps the edge of the turned grid out of reach of the widest kernel."""
RANGE_HU = 4096
SSIM_WINDOW = 7
BONE_HU = 300


class Loss(NamedTuple):
    mse: float
    psnr_db: float
    ssim: float
    bone_dice: float
    overshoot_hu: float
    """Of a sharp edge between brain and bone, into the brain."""
    ns_per_voxel: float


def there_and_back(volume: Volume, centre: Floats, interpolator: Interpolator) -> Loss:
    """Turns the source's own voxels around `centre` onto a grid of the same spacing and back, in whole HU each way."""
    stack = volume.stack
    sizes = np.array(volume.hu.shape[::-1])
    size = np.minimum(REGION_VOXELS, sizes)
    first = np.clip(stack.patient_to_index(centre).astype(int) - size // 2, 0, sizes - size)
    original = volume.hu[
        tuple(slice(start, start + count) for start, count in zip(first[::-1], size[::-1], strict=True))
    ]
    axes = np.array([stack.along_row, stack.along_column, stack.normal])
    region = Grid(stack.index_to_patient(first), axes, np.array([*stack.pixel_mm, stack.step_mm]), tuple(size.tolist()))

    turned_axes = angles_to_axes(*TURN_DEG) @ axes
    corners = region.index_to_patient(list(itertools.product(*((0, count) for count in region.size))))
    turned_size = np.ptp(corners @ turned_axes.T, axis=0) / region.spacing + 2 * GUARD_VOXELS
    turned_grid = Grid.around(region.centre, turned_axes, region.spacing, turned_size)
    turned = Volume.of_grid(resample(volume, turned_grid, interpolator), turned_grid)
    began = time.process_time()
    back = resample(turned, region, interpolator)
    ns_per_voxel = 1e9 * (time.process_time() - began) / back.size
    return Loss(*compare(original, back), edge_overshoot(interpolator), ns_per_voxel)


def compare(original: StoredHU, back: StoredHU) -> tuple[float, float, float, float]:
    """MSE, PSNR, SSIM and bone Dice, over the voxels that both hold."""
    scanned = (original != UNSCANNED) & (back != UNSCANNED)
    a, b = (np.where(scanned, hu, 0) + 1024.0 for hu in (original, back))  # SSIM assumes that no value is negative
    mse = float(np.mean((a - b)[scanned] ** 2))
    mean_a, mean_b, aa, bb, ab = (uniform_filter(values, SSIM_WINDOW) for values in (a, b, a * a, b * b, a * b))
    c1, c2 = (0.01 * RANGE_HU) ** 2, (0.03 * RANGE_HU) ** 2
    brightness = (2 * mean_a * mean_b + c1) / (mean_a**2 + mean_b**2 + c1)
    structure = (2 * (ab - mean_a * mean_b) + c2) / (aa - mean_a**2 + bb - mean_b**2 + c2)
    bone_a, bone_b = original[scanned] > BONE_HU, back[scanned] > BONE_HU
    dice = 2 * np.count_nonzero(bone_a & bone_b) / (np.count_nonzero(bone_a) + np.count_nonzero(bone_b))
    psnr = float(10 * np.log10(RANGE_HU**2 / mse)) if mse else np.inf
    return mse, psnr, float((brightness * structure)[scanned].mean()), float(dice)


def edge_overshoot(interpolator: Interpolator) -> float:
    """The false brightness in 35 HU brain beside 1,000 HU bone. Fresh blood is about 35 HU over brain."""
    profile = np.repeat(np.array([35, 1000], np.int16), 16)
    edge = Volume.of_grid(np.tile(profile, (16, 16, 1)), Grid.around(np.zeros(3), np.eye(3), 1, (32, 16, 16)))
    brain_side = Grid.around(np.array([-4.5, 0.5, 0.5]), np.eye(3), 0.1, (81, 1, 1))
    return float(edge.sample(brain_side, interpolator).max() - 35)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m convert.interpolation", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of labelled heads")
    try:
        heads = load_heads(parser.parse_args(argv).data)
        heads = [head for head in heads if head.split != "test" and head.is_complete and head.slice_mm <= THICKEST_MM]
        if not heads:
            raise UsageError(f"no training head has all four landmarks and slices of {THICKEST_MM} mm or less")
        losses: dict[Interpolator, list[Loss]] = {name: [] for name in get_args(Interpolator)}
        for head in heads:
            volume, centre = (
                head.read_volume(),
                HeadFrame.from_points(head.point_array).head_to_patient(REGION_CENTRE_MM),
            )
            for name, found in losses.items():
                found.append(there_and_back(volume, centre, name))
    except UsageError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    print(f"Means over {', '.join(head.name for head in heads)}\n")
    print("| interpolator | MSE, HU² | PSNR, dB | SSIM | bone Dice | overshoot, HU | CPU ns a voxel |")
    print("|---" * 7 + "|")
    for name, found in losses.items():
        print("| {} | {:.0f} | {:.1f} | {:.4f} | {:.4f} | {:.0f} | {:.0f} |".format(name, *np.mean(found, axis=0)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
