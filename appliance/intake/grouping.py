"""Sorts image records into series."""

from collections import defaultdict
from collections.abc import Iterable

from appliance.intake.records import Image
from appliance.intake.series import Series
from appliance.intake.stacking import arrange


def group(images: Iterable[Image]) -> list[Series]:
    """Every series, in the order of first appearance, including those that `Series.skip` rules out."""
    by_key = defaultdict(list)
    for image in images:
        by_key[image.series_key].append(image)
    return [_series(each) for each in by_key.values()]


def _series(images: list[Image]) -> Series:
    arrangement = arrange(images)
    return Series(tuple(images), arrangement, range(len(arrangement.slices)))
