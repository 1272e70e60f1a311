"""What else a scan of a head may hold: the head holder on its table, and the rest of the patient."""

from dataclasses import replace
from functools import cache

import numpy as np

from appliance.demo.anatomy import BONE, FAT, MARROW, MUSCLE
from appliance.demo.solids import Canvas, ellipsoid, rod, union
from appliance.geometry.arrays import AIR_HU, Floats, StoredHU
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume

HOLDER_RADIUS_MM, HOLDER_THICKNESS_MM, HOLDER_HU = 112, 4, 450
HOLDER_LENGTH_MM, TABLE_LENGTH_MM = 280.0, 4000.0
BODY_STEP_MM = 5.0
LUNG = -830


def head_holder(centre: Floats) -> list[Volume]:
    """A trough behind a head whose middle is at `centre`, and the table. Both are dense enough to pass for bone."""
    y, x = np.ogrid[-140:141, -140:141]
    trough = np.maximum(np.abs(np.hypot(x, y) - HOLDER_RADIUS_MM) - HOLDER_THICKNESS_MM / 2, 20 - y)
    table = np.maximum(np.abs(y - 130) - HOLDER_THICKNESS_MM, np.abs(x) - 135)

    def extruded(distance: Floats, length_mm: float) -> Volume:
        hu = (AIR_HU + np.clip(0.5 - distance, 0, 1) * (HOLDER_HU - AIR_HU)).astype(np.int16)
        grid = Grid.around(centre, np.eye(3), (1, 1, length_mm / 2), (*hu.shape[::-1], 2))
        return Volume.of_grid(np.stack([hu, hu]), grid)

    return [extruded(trough, HOLDER_LENGTH_MM), extruded(table, TABLE_LENGTH_MM)]


def body_below(neck: Floats) -> Volume:
    """A trunk and legs that lie straight on the table and reach 1.5 m below `neck`."""
    hu, grid = _body()
    return Volume.of_grid(hu, replace(grid, origin=grid.origin + neck))


@cache
def _body() -> tuple[StoredHU, Grid]:
    canvas = Canvas((0, -28, -304), (50, 24, 6))
    leg = ((17, 0, -125, 16), (15, 0, -210, 10), (14, 2, -285, 7), (16, -16, -294, 5))
    trunk = (
        rod((0, 0, 2, 10), (0, 0, -14, 14)),
        ellipsoid((0, -2, -45), (34, 22, 46)),
        ellipsoid((0, -1, -100), (32, 20, 44)),
    )
    skin = union(*trunk, rod((0, 0, -14, 9), (36, 0, -18, 10), (40, 0, -120, 6)), rod(*leg), blend=6)
    canvas.paint(FAT, skin)
    canvas.paint(MUSCLE, skin.grown(-2))
    chest = ellipsoid((0, -2, -45), (28, 17, 36))
    ribs = (ellipsoid((0, -2, z), (60, 60, 1.2)).within(chest).without(chest.grown(-1.6)) for z in range(-70, -15, 6))
    canvas.paint(LUNG, ellipsoid((13, -2, -42), (10, 13, 24)))
    long_bones = (rod((36, 0, -18, 3), (40, 0, -118, 2)), rod(*((x, y, z, 2.8) for x, y, z, _ in leg)))
    canvas.paint(BONE, *ribs, *long_bones, rod((0, 10, -112, 4), (22, 2, -106, 4), (17, 0, -125, 5), (0, -10, -128, 2)))
    canvas.paint(MARROW, rod((0, -2, 0, 2.5), (0, 9, -40, 3.5), (0, 8, -112, 4.5)))
    return canvas.mirrored(BODY_STEP_MM)
