"""Cheap synthetic heads for tests. They are cached and shared, so their voxels are read-only."""

from functools import lru_cache

from appliance.demo.export import slice_datasets, write_series
from appliance.demo.phantom import axial_stack, scan_head

POSE = (-12.0, 6.0, 9.0)


@lru_cache(maxsize=16)
def small_head(pose=POSE, *, pixel_mm=1.5, slice_mm=3.0, matrix=160, slices=60, **options):
    """A Phantom whose whole cranial cavity is in the scan. `options` go to `scan_head`."""
    phantom = scan_head(axial_stack(pixel_mm, slice_mm, matrix, slices), pose, **options)
    phantom.volume.hu.flags.writeable = False
    return phantom


def head_datasets(pose=POSE, *, seed=0, **options):
    """New datasets of `small_head`, free to edit. Each seed is another patient with the same pixels."""
    return slice_datasets(small_head(pose, **options).volume, seed)


def write_head(folder, pose=POSE, *, seed=0, **options):
    """Exports `small_head` into `folder` and returns the files, lowest slice first."""
    return write_series(head_datasets(pose, seed=seed, **options), folder)
