"""What the headers say about whether a whole series has arrived."""

from dataclasses import dataclass
from itertools import pairwise

from appliance.intake.series import Series


@dataclass(frozen=True)
class Completeness:
    lacking: str | None
    """What is visibly missing."""
    proven: bool
    """Nothing is lacking, and a count says that this is all."""


def completeness(series: Series, listed: int | None = None) -> Completeness:
    """`listed` is the number of instances that a DICOMDIR gives for the series."""
    images = [*series.arrangement.copies, *(image for image in series.images if image.foreign)] or series.images
    frames = len({image.instance if image.instance.sop_uid else image for image in images})
    files = len({image.instance.sop_uid or image.location for image in images})
    promises = {image.promised or 0 for image in images}  # several, if each block of the scan counts only its own
    promised = max(promises, default=0)
    numbers = sorted({image.number for image in images if image.number is not None})
    lacking = None
    if not all(image.whole for image in images):
        lacking = "A file is cut short."
    elif listed and files < listed:
        lacking = f"{files} of the {listed} files that the DICOMDIR lists are there."
    elif frames < promised:
        lacking = f"{frames} of the {promised} images that the headers announce are there."
    elif series.gaps:
        lacking = series.gaps[0].description
    elif len({after - before for before, after in pairwise(numbers)}) > 1 and not listed and frames != promised:
        lacking = "The image numbers have a gap."
    return Completeness(lacking, not lacking and (files == listed or promises == {frames}))
