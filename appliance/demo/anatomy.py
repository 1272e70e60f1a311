"""An adult head, modelled in its own frame: x left, y back and z up, in millimetres from between the ear canals."""

from functools import cache

import numpy as np

from appliance.demo.solids import Canvas, Solid, ellipsoid, rod, union
from appliance.geometry.arrays import AIR_HU, StoredHU
from appliance.geometry.grid import Grid

EYE = (32.0, -79.0, 0.0)
EAC = (50.0, 0.0, 0.0)
MARKER = (74.0, -30.0, 50.0)
"""A bead on the left temple: the one thing that has no mirror image."""
MARKER_RADIUS_MM = 4.0
NECK_END = (0.0, 30.0, -140.0)

FAT, FLUID, VITREOUS, WHITE_MATTER, GREY_MATTER, MUSCLE, SCLERA, LENS = -95, 6, 10, 28, 39, 47, 80, 105
MARROW, BONE, TOOTH, MARKER_HU = 550, 1250, 1900, 2800

DENTAL_ARCH = (
    (4, -89, 3.4),
    (11, -87, 3.2),
    (17, -82, 3.6),
    (21, -75, 3.6),
    (24, -67, 3.8),
    (26, -58, 4.8),
    (28, -48, 4.8),
)
"""x, y and radius of each upper tooth."""


@cache
def head() -> tuple[StoredHU, Grid]:
    """The head at 1 mm. The array is shared between callers."""
    canvas = Canvas((0, -122, int(NECK_END[2])), (92, 102, 138))
    orbit = rod((15, -38, 2, 4), (29, -68, -2, 17), (31, -79, -2.5, 17.5), (35, -100, -3, 19))
    braincase = _braincase()
    vault = braincase.grown(6)
    petrous = rod((52, 4, 1, 13), (34, -3, 3, 11), (17, -13, 1, 7))
    cavity = braincase.without(petrous, orbit.grown(3), ellipsoid((0, -50, 0), (17, 38, 17)), blend=3)
    skin = _skin(vault)

    canvas.paint(MUSCLE, skin)
    canvas.paint(FAT, skin.grown(-2))
    _paint_muscles(canvas, skin)
    canvas.paint(BONE, union(vault, _skull_base(petrous), _face(orbit), blend=5).without(orbit, blend=2), _jaw())
    canvas.paint(MARROW, ellipsoid((0, -12, -4), (8, 7, 8)), ellipsoid((49, -70, -20), (4, 5, 5)))
    _paint_brain(canvas, cavity)
    _paint_spine(canvas)
    _paint_teeth(canvas)
    _paint_airways(canvas, orbit, cavity)
    _paint_eye(canvas, orbit.within(skin.grown(-3)))
    _paint_ear(canvas, cavity)
    hu, grid = canvas.mirrored(step_mm=1.0)
    _add_marker(hu, grid)
    return hu, grid


def _braincase() -> Solid:
    return union(
        ellipsoid((0, -6, 58), (64, 82, 60)),
        ellipsoid((0, -54, 42), (48, 36, 35)),
        ellipsoid((20, 24, 68), (45, 50, 48)),  # a skull is widest behind
        ellipsoid((36, -23, 22), (23, 28, 21)),
        ellipsoid((0, 27, 18), (51, 39, 33)),
        blend=12,
    )


def _skin(vault: Solid) -> Solid:
    face = union(
        ellipsoid((0, -20, -5), (71, 68, 62)),
        ellipsoid((0, -52, -45), (52, 47, 50)),
        ellipsoid((34, -62, -24), (28, 26, 28)),
        ellipsoid((0, -70, -86), (25, 22, 18)),
        ellipsoid((0, -68, 22), (54, 30, 20)),
        rod((0, 24, -5, 56), (0, 18, -80, 50), (*NECK_END, 54)),
        blend=10,
    )
    nose = union(rod((0, -92, 8, 7), (0, -108, -26, 8)), ellipsoid((9, -98, -30), (9, 10, 8)), blend=6)
    pinna = ellipsoid((77, 10, 4), (5, 16, 28)).without(ellipsoid((82, 7, 2), (7, 11, 20)))
    lids = ellipsoid(EYE, 14)
    return union(vault.grown(5), face, nose, lids, pinna, ellipsoid((70, 8, -2), (7, 7, 13)), blend=4)


def _skull_base(petrous: Solid) -> Solid:
    return union(
        petrous,
        ellipsoid((50, 15, -5), (12, 13, 18)),  # mastoid
        rod((0, -42, 4, 15), (0, -22, 2, 13), (0, -3, -14, 7)),  # sphenoid and clivus
        ellipsoid((30, -28, -1), (24, 16, 6)),  # floor of the middle fossa
        ellipsoid((14, 6, -19), (7, 11, 6)),  # occipital condyle
        ellipsoid((19, -38, -20), (3, 7, 19)),  # pterygoid plate
        blend=4,
    )


def _face(orbit: Solid) -> Solid:
    rim = ((11, -88, 0, 4), (15, -90, 15, 5), (31, -87, 20, 5), (46, -78, 14, 4.5), (51, -73, -1, 4))
    return union(
        orbit.grown(2.5).within(ellipsoid((20, -55, 0), (42, 32, 40))),
        rod(*rim, (48, -76, -16, 5), (34, -83, -21, 4), (18, -87, -16, 4), rim[0]),
        ellipsoid((0, -68, 25), (46, 27, 16)),  # brow
        ellipsoid((22, -64, -28), (21, 22, 20)),  # maxilla
        ellipsoid((47, -70, -20), (10, 11, 10)),  # cheekbone
        rod((52, -66, -18, 5), (61, -46, -13, 3.5), (61, -26, -6, 3), (55, -11, 3, 4)),  # zygomatic arch
        ellipsoid((0, -66, -2), (15, 26, 24)),  # ethmoid
        rod((0, -92, 14, 7), (0, -95, 2, 5), (0, -100, -9, 4)),  # nasal bones
        rod((10, -89, -8, 4), (13, -88, -28, 4), (6, -89, -40, 4)),  # edge of the nasal aperture
        ellipsoid((0, -66, -43), (22, 24, 3)),  # palate
        rod(*((x - 1, y + 2, -48, radius + 2.5) for x, y, radius in DENTAL_ARCH)),
        blend=5,
    )


def _jaw() -> Solid:
    return union(
        rod(*((x, y + 4, -77, radius + 1.5) for x, y, radius in DENTAL_ARCH), (40, -34, -62, 5)),
        rod((0, -80, -86, 5.5), (16, -74, -85, 5.5), (30, -52, -79, 6), (42, -28, -66, 5)),
        rod((0, -80, -95, 6), (15, -74, -94, 5.5), (31, -49, -86, 5), (45, -19, -72, 4)),
        ellipsoid((45, -26, -48), (3.5, 15, 25)),  # ramus
        rod((45, -18, -66, 3.5), (47, -17, -30, 4), (49, -15, -13, 4)),
        rod((43, -36, -45, 3.5), (46, -41, -20, 2)),  # coronoid process
        ellipsoid((49, -15, -11), (9, 4.5, 4.5)),  # condyle
        blend=6,
    )


def _paint_muscles(canvas: Canvas, skin: Solid) -> None:
    deep = skin.grown(-6)
    bellies = (
        ellipsoid((53, -42, 14), (14, 22, 42)),  # temporalis
        ellipsoid((52, -40, -42), (9, 20, 30)),  # masseter
        rod((23, -42, -14, 8), (43, -18, -12, 7)),  # pterygoids
        rod((21, -34, -28, 7), (37, -24, -60, 8)),
        ellipsoid((0, -48, -70), (24, 32, 24)),  # tongue
        rod((0, -10, -20, 19), (0, -4, -135, 20)),  # pharynx and long muscles of the neck
        rod((18, 48, -10, 20), (18, 42, -70, 20), (20, 52, -140, 20)),
        rod((0, 14, -24, 34), (0, 20, -140, 32)),
        rod((47, 22, -18, 11), (41, 10, -70, 10), (26, -2, -140, 9)),  # sternomastoid
    )
    canvas.paint(MUSCLE, *(belly.within(deep) for belly in bellies), rod((0, -98, -8, 6), (0, -106, -26, 7)))


def _paint_brain(canvas: Canvas, cavity: Solid) -> None:
    canvas.paint(FLUID, cavity)
    canvas.paint(GREY_MATTER, cavity.grown(-1.5))
    white = union(ellipsoid((28, -8, 68), (22, 62, 34)), ellipsoid((20, 32, 12), (16, 16, 12)))
    canvas.paint(WHITE_MATTER, white.porous(period=26, share=0.68))
    canvas.paint(GREY_MATTER, ellipsoid((18, -16, 46), (12, 20, 11)))
    lateral_ventricle = rod((9, -42, 56, 4), (7, -20, 64, 5), (13, 8, 62, 5), (24, 26, 48, 4))
    canvas.paint(FLUID, lateral_ventricle, ellipsoid((0, -12, 42), (2, 12, 8)), ellipsoid((0, 19, 12), (6, 4, 7)))


def _paint_spine(canvas: Canvas) -> None:
    for level in range(7):
        y, z = 14 + 2.5 * level, -31 - 17 * level
        body = ellipsoid((0, y - 16, z), (12, 9, 7.5))
        arch = rod((8, y - 13, z, 4), (19, y - 3, z, 5.5), (11, y + 11, z - 1, 3), (0, y + 15, z - 2, 3.5))
        canvas.paint(BONE, union(body, arch, rod((0, y + 15, z - 2, 3.5), (0, y + 25, z - 6, 3)), blend=3))
        canvas.paint(MARROW, body.grown(-2))
    canvas.paint(FLUID, rod((0, 15, -8, 12), (0, 14, -31, 9.5), (0, 30, -140, 7.5)))
    canvas.paint(GREY_MATTER, rod((0, 8, 10, 10), (0, 14, -31, 5), (0, 30, -140, 4.5)))


def _paint_teeth(canvas: Canvas) -> None:
    for x, y, radius in DENTAL_ARCH:
        upper = ellipsoid((x, y, -57), (radius, radius, 6.5))
        canvas.paint(TOOTH, upper, ellipsoid((x - 0.5, y + 2, -69.5), (radius - 0.2, radius - 0.2, 6)))


def _paint_airways(canvas: Canvas, orbit: Solid, cavity: Solid) -> None:
    walls = (orbit.grown(1.5), cavity.grown(2))
    canvas.paint(MUSCLE, union(ellipsoid((0, -70, -22), (12, 34, 18)), ellipsoid((0, -92, -28), (11, 14, 10)), blend=4))
    canvas.paint(BONE, ellipsoid((0, -68, -22), (0.9, 20, 22)))  # septum
    sinuses = (
        ellipsoid((26, -64, -28), (14.5, 19, 16)),  # maxillary
        ellipsoid((7.5, -66, 0), (6, 21, 12)).porous(period=9, share=0.7),  # ethmoid
        ellipsoid((6, -35, 3), (8, 11, 9)),  # sphenoid
        ellipsoid((7, -88, 19), (8, 3.5, 7)),  # frontal
    )
    nasal_passage = union(ellipsoid((6, -68, -24), (4, 30, 14)), rod((6, -90, -28, 3.5), (8, -103, -37, 3.5)))
    turbinate = rod((9, -80, -30, 3.5), (9, -52, -28, 3.5))
    pharynx = rod((4, -44, -26, 6), (0, -26, -28, 9), (0, -19, -60, 6), (0, -12, -100, 7), (0, -6, -140, 8))
    canvas.paint(AIR_HU, *(sinus.without(*walls) for sinus in sinuses), nasal_passage.without(turbinate), pharynx)


def _paint_eye(canvas: Canvas, socket: Solid) -> None:
    x, y, z = EYE
    apex = (16, -41, 1, 2)
    recti = (rod(apex, (x + dx, y + 7, z + dz + 1, 2.2)) for dx, dz in ((11, 0), (-12, 0), (0, 12), (0, -12)))
    canvas.paint(FAT, socket)
    canvas.paint(MUSCLE, *recti, rod(apex, (x - 2, y + 11, z, 2.2)), ellipsoid((x - 1, y - 4, z - 1), (13, 10, 11)))
    canvas.paint(SCLERA, ellipsoid(EYE, 12.3))
    canvas.paint(VITREOUS, ellipsoid(EYE, 11))
    canvas.paint(LENS, ellipsoid((x, y - 7.5, z), (4.5, 2.2, 4.5)))


def _paint_ear(canvas: Canvas, cavity: Solid) -> None:
    canal = rod((35, -3, 2, 3), (42, -1, 1.5, 3.2), (*EAC, 3.8), (60, 0, 0.5, 4), (70, -1, 1, 4.5), (80, 1, 1, 7))
    cells = ellipsoid((49, 14, -1), (10, 10, 15)).porous(period=6, share=0.55)
    canvas.paint(MUSCLE, rod((55, 0, 0, 5.5), (68, -1, -1, 7)), ellipsoid((49, -14, -6), (10, 6, 1.5)))
    canvas.paint(TOOTH, ellipsoid((28, -3, 6), (7, 6, 5)))  # the otic capsule is the densest bone
    middle_ear = ellipsoid((35, -3, 4), (3, 7, 7))
    canvas.paint(AIR_HU, canal, middle_ear, cells.without(canal.grown(2), cavity.grown(2)))


def _add_marker(hu: StoredHU, grid: Grid) -> None:
    reach = int(MARKER_RADIUS_MM) + 1
    offsets = np.mgrid[-reach : reach + 1, -reach : reach + 1, -reach : reach + 1]
    share = np.clip(MARKER_RADIUS_MM + 0.5 - np.linalg.norm(offsets, axis=0), 0, 1)
    where = tuple(offsets + np.rint(grid.patient_to_index(MARKER)[::-1]).astype(int)[:, None, None, None])
    hu[where] = hu[where] + share * (MARKER_HU - hu[where])
