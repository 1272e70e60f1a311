"""The planes and close-ups by which a person can check an alignment at a glance."""

from dataclasses import dataclass, field

import numpy as np
from PIL.Image import Image

from appliance.alignment.outcome import Alignment
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from appliance.geometry.volume import Volume
from appliance.job import Case
from appliance.landmarks.points import CANALS, EYES, Landmarks, points_of
from appliance.render.lettering import Colour, draw_edge_letters, write
from appliance.render.views import FIELD_MM, stage_of
from appliance.report.tile import PLANES, Tile, dashes, ring

TILE_PIXELS = 384
CLOSE_UP_MM, CLOSE_UP_PIXELS = 56.0, 168
CLOSE_UP_PLANES = ("axial", "coronal")
OML: Colour = (255, 200, 40)
MIDLINE: Colour = (190, 160, 255)
MARK: Colour = (60, 220, 255)
LEVEL: Colour = (215, 220, 228)
LINE_MM = 104.0
"""How far a line runs each way."""
IN_PLANE_MM = {"axial": 7.0, "coronal": 10.0, "sagittal": 18.0}
"""A landmark is ringed on the planes that pass this close to it."""
WRONG_POSITION = ("upside_down", "back_to_front")
TOWARDS_CANAL = 0.35
"""The sagittal plane lies this far from an eye towards its canal, where it cuts the globe and the bony canal."""


@dataclass(frozen=True)
class Evidence:
    """Empty where there is nothing to show."""

    before: dict[str, Image] = field(default_factory=dict)
    after: dict[str, Image] = field(default_factory=dict)
    close_ups: dict[str, dict[str, Image]] = field(default_factory=dict)
    shows_oml: bool = False


def gather_evidence(case: Case) -> Evidence:
    """It needs neither the result nor the 3D views, so it can run while they are made."""
    volume, alignment, frame = case.volume, case.alignment, case.alignment.frame
    if volume is None:
        return Evidence()
    centre = stage_of(alignment, frame).origin if frame else _middle(volume, alignment)
    anchors = _anchors(alignment, centre)
    axes = frame.axes if frame else np.eye(3)
    lettered = not doubts_sides(alignment)
    return Evidence(
        _planes(volume, alignment, centre, anchors, np.eye(3), "Before" if frame else "As scanned"),
        _planes(volume, alignment, centre, anchors, axes, "After") if frame else {},
        {name: _close_ups(volume, mark.point, axes, lettered) for name, mark in alignment.landmarks.items()},
        shows_oml=alignment.status == "aligned",
    )


def doubts_sides(alignment: Alignment) -> bool:
    """The head contradicts its header, so letters taken from that header would be wrong."""
    return alignment.reason is not None and alignment.reason.code in WRONG_POSITION


def _middle(volume: Volume, alignment: Alignment) -> Floats:
    if alignment.head_centre is not None:
        return alignment.head_centre
    return volume.stack.index_to_patient((np.array(volume.hu.shape[::-1]) - 1) / 2)


def _anchors(alignment: Alignment, centre: Floats) -> dict[str, Floats]:
    """A point on each plane, the same before and after, chosen to show as many landmarks as possible."""
    marks, frame = alignment.landmarks, alignment.frame
    middle = centre if alignment.head_centre is None else alignment.head_centre
    anchors = dict.fromkeys(PLANES, middle)
    if frame and alignment.status == "aligned":
        anchors |= {"axial": frame.head_to_patient((0, -35, 0)), "coronal": frame.origin}
        for eye, canal in reversed(list(zip(EYES, CANALS, strict=True))):
            if eye in marks and canal in marks:
                anchors["sagittal"] = marks[eye].point + TOWARDS_CANAL * (marks[canal].point - marks[eye].point)
    elif marks:
        pair = points_of(marks, CANALS) if len(points_of(marks, CANALS)) else points_of(marks, EYES)
        anchors |= {"axial": pair.mean(axis=0), "coronal": pair.mean(axis=0)}
    return anchors


def _planes(
    volume: Volume, alignment: Alignment, centre: Floats, anchors: dict[str, Floats], axes: Floats, title: str
) -> dict[str, Image]:
    pictures = {}
    for name, plane in PLANES.items():
        directions = plane @ axes
        middle = centre + (anchors[name] - centre) @ directions[2] * directions[2]
        tile = Tile(volume, middle, directions, FIELD_MM, TILE_PIXELS)
        if alignment.frame:
            _draw_line(tile, name, alignment.frame, centre, anchors[name], on_oml=alignment.status == "aligned")
        _draw_landmarks(tile, alignment.landmarks, middle, directions[2], IN_PLANE_MM[name])
        if not doubts_sides(alignment):
            draw_edge_letters(tile.picture, tile.letters, 17)
        write(tile.picture, (8, 20), f"{title}, {name}", 15)
        pictures[name] = tile.picture
    return pictures


def _draw_line(tile: Tile, plane: str, frame: HeadFrame, centre: Floats, anchor: Floats, *, on_oml: bool) -> None:
    """The head's own line, solid, over the picture's, dashed. They coincide once the head is straight."""
    left, posterior, superior = frame.axes
    if plane == "axial":
        direction, colour = posterior, MIDLINE
    elif on_oml:
        direction, colour = (left if plane == "coronal" else posterior), OML
    elif plane == "coronal":
        direction, colour = superior, MIDLINE
    else:
        return  # without a pitch there is no line to draw
    if colour == MIDLINE:
        anchor = anchor - (anchor - frame.origin) @ left * left
    else:
        anchor = anchor - (anchor - frame.origin) @ superior * superior
    through = anchor + (centre - anchor) @ direction * direction
    ends = tile.place([through - LINE_MM * direction, through + LINE_MM * direction])
    half = np.where(np.abs(ends[1] - ends[0]) == np.abs(ends[1] - ends[0]).max(), LINE_MM * TILE_PIXELS / FIELD_MM, 0)
    tile.draw(dashes(ends.mean(axis=0) - half, ends.mean(axis=0) + half, 26), LEVEL, 1)
    tile.draw([ends], colour, 1.67)


def _draw_landmarks(tile: Tile, marks: Landmarks, on_plane: Floats, normal: Floats, reach_mm: float) -> None:
    for mark in marks.values():
        if abs((mark.point - on_plane) @ normal) <= reach_mm:
            tile.draw([ring(tile.place(mark.point), 8)], MARK, 1.67)


def _close_ups(volume: Volume, point: Floats, axes: Floats, lettered: bool) -> dict[str, Image]:
    """A cross with an open middle, which leaves the landmark itself in view."""
    arms = [CLOSE_UP_PIXELS / 2 + np.outer((7, 24), way) for way in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    pictures = {}
    for name in CLOSE_UP_PLANES:
        tile = Tile(volume, point, PLANES[name] @ axes, CLOSE_UP_MM, CLOSE_UP_PIXELS)
        tile.draw(arms, MARK, 1.67)
        if lettered:
            draw_edge_letters(tile.picture, tile.letters, 14)
        pictures[name] = tile.picture
    return pictures
