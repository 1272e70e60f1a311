"""Slices between thick slices, made by following the anatomy from one to the next.

Near the vertex the skull is a ring that moves by 10 mm or more from one 5 mm slice to the next. Fading one ring into
the other leaves terraces, and false gaps in a child's thin vault; blurring them away takes fractures with it.
Sliding each ring towards its neighbour does neither.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import maximum_filter

from appliance.geometry.arrays import Floats
from appliance.render.filters import Singles, bilinear, blur

Greys = NDArray[np.uint8]

SHRINK = 4
"""The shift is smooth, so it is found on planes this much smaller."""
BLURS = (1.5, 0.8, 0.6)
"""Coarse to fine, in pixels of the small planes."""
WINDOW = 2.4
"""The neighbourhood that shares a shift: sigma in small pixels."""
DAMPING = 0.02
"""Holds back the shift along an edge, which the edge itself cannot tell."""
FLAT = 1e-5
CHANGE = 0.08
"""Where two planes differ by less than this share of the saturation, a plain fade does as well."""


def fill_between(planes: Greys, parts: int, saturation: int) -> Greys:
    """Divides each gap into `parts`. Values above `saturation` count alike when the planes are matched."""
    size = planes.shape[:0:-1]
    small = _small(planes, saturation)
    shifts = _shifts(small) * SHRINK
    changing = maximum_filter(np.abs(np.diff(small, axis=0)) > CHANGE, (1, 3, 3))
    filled = np.empty(((len(planes) - 1) * parts + 1, *planes.shape[1:]), np.uint8)
    filled[::parts] = planes
    for k, (lower, upper) in enumerate(pairwise(plane.astype(np.float32) for plane in planes)):
        at = np.flatnonzero(np.asarray(Image.fromarray(changing[k]).resize(size, Image.Resampling.NEAREST)))
        place = np.array(np.divmod(at, size[0]), np.float32)
        shift = np.array([bilinear(axis, *((place + 0.5) / SHRINK - 0.5)) for axis in shifts[:, k]])
        for part in range(1, parts):
            t = part / parts
            between = lower + t * (upper - lower)
            below, above = bilinear(lower, *(place - t * shift)), bilinear(upper, *(place + (1 - t) * shift))
            between.put(at, below + t * (above - below))
            filled[k * parts + part] = np.rint(between)
    return filled


def steady(planes: Greys, depths: Floats, saturation: int) -> None:
    """Slides the anatomy in each plane, along the columns, halfway to the line between its two neighbours.

    With a tilted gantry, every other slice can lie a millimetre or two off its stated position.
    """
    down, gaps = _shifts(_small(planes, saturation))[0] * SHRINK, np.diff(depths).tolist()
    for k in range(1, len(planes) - 1):
        off_line = (down[k - 1] * gaps[k] - down[k] * gaps[k - 1]) / (gaps[k - 1] + gaps[k])
        shift = np.asarray(Image.fromarray(off_line / 2).resize(planes.shape[:0:-1], Image.Resampling.BILINEAR))
        planes[k] = np.rint(_warp(planes[k].astype(np.float32), np.array([shift, np.zeros_like(shift)])))


def _small(planes: Greys, saturation: int) -> Singles:
    reduced = [Image.fromarray(np.minimum(plane, saturation)).reduce(SHRINK) for plane in planes]
    return np.divide(np.array(reduced), saturation, dtype=np.float32)


def _shifts(planes: Singles) -> Singles:
    """(2, gaps, rows, columns): the move down and across from each plane to the next, by Lucas and Kanade's method."""
    shifts = np.zeros((2, len(planes) - 1, *planes.shape[1:]), np.float32)
    for sigma in BLURS:
        blurred, half = blur(planes, sigma), np.float32(0.5) * shifts
        below = np.array([_warp(plane, -half[:, k]) for k, plane in enumerate(blurred[:-1])])
        above = np.array([_warp(plane, half[:, k]) for k, plane in enumerate(blurred[1:])])
        dy, dx = np.gradient((below + above) / 2, axis=(1, 2))
        change = dy * shifts[0] + dx * shifts[1] - (above - below)
        products = np.array([dy * dy, dx * dx, dy * dx, dy * change, dx * change])
        yy, xx, xy, y, x = blur(products, WINDOW)
        damping = DAMPING * (yy + xx) + FLAT
        yy, xx = yy + damping, xx + damping
        shifts = np.array([xx * y - xy * x, yy * x - xy * y]) / (yy * xx - xy * xy)
    return shifts


def _warp(plane: Singles, shift: Singles) -> Singles:
    rows, columns = (np.arange(count, dtype=np.float32) for count in plane.shape)
    return bilinear(plane, rows[:, None] + shift[0], columns + shift[1])
