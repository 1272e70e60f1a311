"""Slices between thick slices, made by following the anatomy from one to the next.

Near the vertex the skull is a ring that moves by 10 mm or more from one 5 mm slice to the next. Fading one ring into
the other leaves terraces, and false gaps in a child's thin vault; blurring them away takes fractures with it.
Sliding each ring towards its neighbour does neither. The slices that were scanned are kept as they are.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

Planes = NDArray[np.float32]

SHRINK = 3
"""The shift is smooth, so it is found on planes this much smaller."""
BLURS = (2.0, 1.2, 0.7)
"""Coarse to fine, in pixels of the small planes."""
WINDOW = (0.5, 3.0, 3.0)
"""The neighbourhood that shares a shift: sigma in slices and small pixels."""
DAMPING = 0.02
"""Holds back the shift along an edge, which the edge itself cannot tell."""
FLAT = 1e-5


def fill_between(planes: Planes, parts: int, saturation: float) -> Planes:
    """Divides each gap into `parts`. Values above `saturation` count alike when the planes are matched."""
    size = planes.shape[:0:-1]
    small = np.array([Image.fromarray(np.minimum(plane / saturation, 1)).reduce(SHRINK) for plane in planes])
    shifts = _shifts(small) * SHRINK
    filled = np.empty(((len(planes) - 1) * parts + 1, *planes.shape[1:]), np.float32)
    filled[::parts] = planes
    for k in range(len(planes) - 1):
        shift = np.array([Image.fromarray(axis).resize(size, Image.Resampling.BILINEAR) for axis in shifts[:, k]])
        for part in range(1, parts):
            t = part / parts
            below, above = _warp(planes[k], -t * shift), _warp(planes[k + 1], (1 - t) * shift)
            filled[k * parts + part] = below + t * (above - below)
    return filled


def _shifts(planes: Planes) -> Planes:
    """(2, gaps, rows, columns): the move down and across from each plane to the next, by Lucas and Kanade's method."""
    shifts = np.zeros((2, len(planes) - 1, *planes.shape[1:]), np.float32)
    for blur in BLURS:
        blurred = gaussian_filter(planes, (0, blur, blur))
        below = np.array([_warp(plane, shifts[:, k] / -2) for k, plane in enumerate(blurred[:-1])])
        above = np.array([_warp(plane, shifts[:, k] / 2) for k, plane in enumerate(blurred[1:])])
        dy, dx = np.gradient((below + above) / 2, axis=(1, 2))
        change = dy * shifts[0] + dx * shifts[1] - (above - below)
        products = (dy * dy, dx * dx, dy * dx, dy * change, dx * change)
        yy, xx, xy, y, x = (gaussian_filter(product, WINDOW, truncate=2.5) for product in products)
        damping = DAMPING * (yy + xx) + FLAT
        yy, xx = yy + damping, xx + damping
        shifts = np.array([xx * y - xy * x, yy * x - xy * y]) / (yy * xx - xy * xy)
    return shifts


def _warp(plane: Planes, shift: Planes) -> Planes:
    """Bilinear, and four times as quick as scipy's map_coordinates."""
    rows, columns = plane.shape
    y = np.clip(shift[0] + np.arange(rows, dtype=np.float32)[:, None], 0, rows - 1.01)
    x = np.clip(shift[1] + np.arange(columns, dtype=np.float32), 0, columns - 1.01)
    row, column = np.floor(y), np.floor(x)
    index, flat = (row * columns + column).astype(np.intp), plane.ravel()
    a, b, c, d = (flat[offset:].take(index) for offset in (0, 1, columns, columns + 1))
    x -= column
    upper, lower = a + x * (b - a), c + x * (d - c)
    return upper + (y - row) * (lower - upper)
