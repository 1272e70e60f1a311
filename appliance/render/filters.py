"""Interpolation and blur of small planes: quicker than scipy's, which also takes a quarter second to import."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]


def bilinear(plane: Singles, y: Singles, x: Singles) -> Singles:
    """The values at rows `y` and columns `x`. Beyond the edge, the edge's values hold."""
    rows, columns = plane.shape
    y, x = np.clip(y, 0, rows - 1.01), np.clip(x, 0, columns - 1.01)
    row, column = np.floor(y), np.floor(x)
    index, flat = (row * columns + column).astype(np.intp), plane.ravel()
    a, b, c, d = (flat[offset:].take(index) for offset in (0, 1, columns, columns + 1))
    x -= column
    upper, lower = a + x * (b - a), c + x * (d - c)
    return upper + (y - row) * (lower - upper)


def blur(planes: Singles, sigma: float) -> Singles:
    """A Gaussian blur along the last two axes."""
    return _gaussian(planes.shape[-2], sigma) @ planes @ _gaussian(planes.shape[-1], sigma).T


@lru_cache(maxsize=16)
def _gaussian(size: int, sigma: float) -> Singles:
    distance = np.subtract.outer(np.arange(size), np.arange(size)) / sigma
    weights = np.exp(-(distance**2) / 2) * (np.abs(distance) < 4)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
