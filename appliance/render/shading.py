"""The part of a mesh that one view shows, with its light and shade.

A software rasteriser pays for every triangle, and five in six of a skull's are hidden in any one view. The coarse depth
map that finds them also tells how deep each point lies among its neighbours, which darkens orbits, fossae and defects.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from appliance.geometry.arrays import Floats, unit
from appliance.render.filters import Singles, bilinear, blur
from appliance.render.lettering import Colour
from appliance.render.mesh import Mesh
from appliance.render.views import FIELD_MM

BONE: Colour = (250, 236, 212)
SKIN: Colour = (236, 194, 170)
CUT: Colour = (96, 146, 205)
CELL_MM = 1.6
"""Wider than any triangle, so that no surface slips between the cells of the depth map."""
CELLS = round(FIELD_MM / CELL_MM)
HIDDEN_MM = 2.0
FACING_AWAY = -0.55
FAR_MM = -1e4
AMBIENT = 0.17
LIGHTS = (((-0.5, 0.6, 0.65), 0.62), ((0.7, -0.1, 0.6), 0.16), ((0.0, 0.0, 1.0), 0.2))
"""Direction (right, up, towards the viewer) and strength: key, fill and head light."""
GLOSS, GLOSS_POWER = 0.1, 24
HOLLOWS = ((2.5, 0.09), (12.0, 0.024))
"""The width of a neighbourhood in mm, and the darkening per mm that a point lies behind it."""
SHARPNESS_TO_TONE = (0.2, 0.7, 1.4), (0.6, 0.86, 0.98)
"""A hairline fracture barely dents the surface, but shows as a darker line."""
DARKEST_HOLLOW = 0.3
FADE_PER_MM, FADE_LIMITS = 0.002, (0.65, 1.02)


@dataclass(frozen=True, eq=False)
class Shaded:
    points: Singles
    """Millimetres right of, above and in front of the middle of the picture."""
    triangles: NDArray[np.int32]
    colours: NDArray[np.uint8]
    shows_cut: bool


def shade(mesh: Mesh, centre: Floats, axes: Floats, colour: Colour) -> Shaded:
    """`axes` has the picture's right, up and towards the viewer as rows, in patient coordinates."""
    turn = axes.astype(np.float32)
    view = turn @ mesh.points.T - (axes @ centre).astype(np.float32)[:, None]
    column, row = np.clip(view[:2] / CELL_MM + CELLS / 2, 0, CELLS - 1).astype(np.int32)
    cell = row * CELLS + column
    nearest = np.full((CELLS, CELLS), FAR_MM, np.float32)
    np.maximum.at(nearest.ravel(), cell, view[2])
    limit = _farthest_neighbour(nearest) - HIDDEN_MM
    seen = (view[2] > limit.take(cell)) & (mesh.normals @ turn[2] > FACING_AWAY)

    corners = seen.take(mesh.triangles)
    triangles = mesh.triangles.compress(corners[:, 0] | corners[:, 1] | corners[:, 2], axis=0)
    seen[triangles] = True
    used = np.flatnonzero(seen)
    renumbered = np.empty(len(seen), np.int32)
    renumbered[used] = np.arange(len(used))

    view, cut = view.take(used, axis=1), mesh.cut[used]
    normals = mesh.normals.take(used, axis=0) @ turn.T
    light = _lighting(normals) * _openness(view, nearest) * np.interp(mesh.sharpness[used], *SHARPNESS_TO_TONE)
    colours = np.minimum(np.array([colour, CUT], np.float32).take(cut, axis=0) * light[:, None], 255)
    shows_cut = bool((np.abs(view[:2, cut]).max(axis=0) < FIELD_MM / 2).any())
    return Shaded(np.ascontiguousarray(view.T), renumbered.take(triangles), colours.astype(np.uint8), shows_cut)


def _lighting(normals: Singles) -> Singles:
    directions = [unit(np.array(direction, np.float32)) for direction, _ in LIGHTS]
    halfway = unit(directions[0] + directions[-1])
    light = AMBIENT + GLOSS * np.maximum(normals @ halfway, 0.1) ** GLOSS_POWER
    for direction, (_, strength) in zip(directions, LIGHTS, strict=True):
        light += strength * np.maximum(normals @ direction, 0)
    return light


def _openness(view: Singles, nearest: Singles) -> Singles:
    """1 on exposed bone, and less in a hollow or far from the viewer."""
    covered = (nearest > FAR_MM).astype(np.float32)
    at = view[1::-1] / CELL_MM + (CELLS - 1) / 2
    darkening = np.zeros_like(view[2])
    for width_mm, per_mm in HOLLOWS:
        depth, weight = blur(np.array([nearest * covered, covered]), width_mm / CELL_MM)
        around = bilinear(depth / np.maximum(weight, 1e-6), *at)
        darkening += per_mm * np.maximum(around - view[2], 0)
    fade = np.clip(1 + FADE_PER_MM * (view[2] - np.median(nearest[nearest > FAR_MM])), *FADE_LIMITS)
    return (DARKEST_HOLLOW + (1 - DARKEST_HOLLOW) * np.exp(-darkening)) * fade


def _farthest_neighbour(depths: Singles) -> Singles:
    padded = np.pad(depths, 1, mode="edge")
    rows = np.minimum(np.minimum(padded[:-2], padded[1:-1]), padded[2:])
    return np.minimum(np.minimum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
