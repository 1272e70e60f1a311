"""The largest input that omline takes. Each limit is checked from sizes and headers, before any pixel is read."""

MAX_SLICES = 10_000
"""In one stack, and frames in one file."""
MAX_MATRIX = 4096
"""Rows or columns."""
MAX_VOXELS = 2**30
"""Read at once. Of a long scan only the head is read."""
MAX_FILE_BYTES = 8 * 2**30
"""One DICOM file, also inside a zip."""
MAX_DEFLATED_BYTES = 2**30
"""What a file in the deflated transfer syntax may expand to, since that happens in memory."""
MAX_ZIP_MEMBERS = 100_000
MAX_ZIP_BYTES = 64 * 2**30
"""What a zip may expand to."""
MAX_ZIP_RATIO = 200
ZIP_RATIO_FROM_BYTES = 2**30
"""A zip that expands to less than this is harmless at any ratio."""


class TooLarge(Exception):
    """A file is past one of these limits. The message states the limit."""


def gibibytes(size: int) -> str:
    return f"{size / 2**30:g} GiB"
