"""Arranges the images of one series into a stack, and says what it left out or why it cannot."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from appliance.errors import Refusal
from appliance.geometry.arrays import Floats, unit
from appliance.geometry.stack import Stack
from appliance.intake.gaps import MAX_STEP_MM, Gap, find_gaps
from appliance.intake.images import CUT_SHORT, TOO_LONG
from appliance.intake.limits import MAX_SLICES
from appliance.intake.passes import SAME_PLACE_MM, Slice, one_pass
from appliance.intake.records import Image, Plane
from appliance.outbox.result import Reason

SAME_COSINE = 1e-3
"""Orientations this close are one: 0.06 degrees."""
SAME_SPACING = 1e-3
"""Pixel spacings within this fraction are one."""
SQUARE_COSINE = 0.01
"""How far the two direction vectors may be from unit length, and from a right angle."""
OFF_LINE_MM = 1.0
"""How far a slice's corner may lie from the line through those of the end slices."""
MAX_SHEAR_DEGREES = 45.0
"""Gantries tilt by 30 degrees at most."""
PIXEL_RANGE_MM = (0.03, 5.0)
MAX_LAYOUTS = 64
"""Bounds the search in a series of rotating projections, where each image has its own."""

OTHER_GEOMETRY = Reason(
    code="other_geometry", message="Another orientation, matrix, pixel size or frame of reference than the stack's."
)
OTHER_PASS = Reason(code="other_acquisition", message="Part of a second scan over the same anatomy.")


@dataclass
class Arrangement:
    slices: list[Image] = field(default_factory=list)
    """In stack order. If there is no stack, every distinct CT image."""
    stack: Stack | None = None
    refusal: Reason | None = None
    gaps: list[Gap] = field(default_factory=list)
    copies: dict[Image, list[Image]] = field(default_factory=dict)
    """Other files that claim to be the same slice. Only their pixels can prove it."""
    left_out: Counter[Reason] = field(default_factory=Counter)


def arrange(images: Sequence[Image]) -> Arrangement:
    """The outcome does not depend on the order of `images` or on their file names."""
    arrangement = Arrangement(slices=[image for image in images if not image.foreign])
    arrangement.left_out.update(reason for reason, _ in {(i.foreign, i.instance) for i in images} if reason)
    try:
        arrangement.copies = _distinct(arrangement.slices)
        arrangement.slices = list(arrangement.copies)
        _build_stack(arrangement)
    except Refusal as refusal:
        arrangement.refusal = Reason(code=refusal.code, message=refusal.message)
    return arrangement


def plane_of(image: Image) -> Plane:
    """For an image that is known to have one."""
    return cast(Plane, image.plane)


def _distinct(images: Iterable[Image]) -> dict[Image, list[Image]]:
    """Each slice once, with its copies: files with its UID, and files that are the same in all but their UID."""
    copies: dict[Image, list[Image]] = {}
    by_uid: dict[tuple[str, int | None], Image] = {}
    by_content: dict[object, Image] = {}
    whole_files = set()
    for image in sorted(images, key=lambda i: (bool(i.fault), i.instance.sop_uid, i.instance.frame or 0)):
        _, sop_uid, frame = image.instance
        if image.fault and sop_uid in whole_files:
            continue
        if sop_uid and not image.fault:
            whole_files.add(sop_uid)
        content = (image.plane, image.number, image.acquisition, image.kernel, image.encoding and image.encoding.sample)
        first = by_uid.get((sop_uid, frame)) if sop_uid else None
        if first and not image.fault and not _same_place(plane_of(first), plane_of(image)):
            raise conflicting_copies()
        if first := first or (None if image.fault else by_content.get(content)):
            copies[first].append(image)
        else:
            copies[image] = []
            by_uid[sop_uid, frame] = by_content[content] = image
    return copies


def conflicting_copies() -> Refusal:
    return Refusal(
        "conflicting_duplicates",
        "Two files claim to be the same image but differ, so they may be of two scans. Export each scan by itself.",
    )


def _build_stack(arrangement: Arrangement) -> None:
    images = arrangement.slices
    placed = [image for image in images if image.plane]
    faults = Counter(image.fault for image in images if image.fault and not image.plane)
    if CUT_SHORT in faults or faults.total() >= max(len(placed), 1):
        fault = CUT_SHORT if CUT_SHORT in faults else faults.most_common(1)[0][0]
        raise Refusal(fault.code, fault.message)
    parallel = _commonest_layout(placed)
    if len(parallel) < 2:
        raise Refusal("not_a_stack", "No two images of the series are parallel slices. Export the scan's own slices.")
    along_row, along_column = _axes(plane_of(parallel[0]))
    depths = np.array([plane_of(image).origin for image in parallel]) @ np.cross(along_row, along_column)
    if np.ptp(depths) <= SAME_PLACE_MM:
        raise Refusal("not_a_stack", "All images of the series lie at one position. Export the scan's own slices.")
    chosen = [image for _, image in one_pass(list(map(Slice, depths.tolist(), parallel)))]
    if len(chosen) > MAX_SLICES:
        raise Refusal(TOO_LONG.code, TOO_LONG.message)
    stack = _stack(chosen, along_row, along_column)
    arrangement.left_out += faults + Counter(
        {OTHER_GEOMETRY: len(placed) - len(parallel), OTHER_PASS: len(parallel) - len(chosen)}
    )
    arrangement.gaps = find_gaps(chosen, stack.depths, set(parallel).difference(chosen))
    arrangement.slices, arrangement.stack = chosen, stack


def _commonest_layout(images: Sequence[Image]) -> list[Image]:
    # Some anonymisers give each slice a frame of reference of its own.
    frames_count = 2 * len({image.frame_of_reference for image in images}) <= len(images)
    exact = defaultdict(list)
    for image in images:
        plane = plane_of(image)
        exact[frames_count and image.frame_of_reference, plane._replace(origin=(0, 0, 0))].append(image)
    layouts: list[list[Image]] = []
    keys = sorted(exact, key=lambda key: (-len(exact[key]), key))
    while keys and len(layouts) < MAX_LAYOUTS:
        frame, plane = keys[0]
        alike = {key: None for key in keys if key[0] == frame and _same_layout(key[1], plane)}
        layouts.append([image for key in alike for image in exact[key]])
        keys = [key for key in keys if key not in alike]
    return max(layouts, key=len, default=[])


def _same_layout(one: Plane, other: Plane) -> bool:
    return (
        (one.rows, one.columns) == (other.rows, other.columns)
        and all(abs(a - b) <= SAME_COSINE for a, b in zip(one.orientation, other.orientation, strict=True))
        and all(abs(a - b) <= SAME_SPACING * a for a, b in zip(one.spacing, other.spacing, strict=True))
    )


def _same_place(one: Plane, other: Plane) -> bool:
    near = all(abs(a - b) <= SAME_PLACE_MM for a, b in zip(one.origin, other.origin, strict=True))
    return near and _same_layout(one, other)


def _axes(plane: Plane) -> tuple[Floats, Floats]:
    vectors = np.reshape(plane.orientation, (2, 3))
    if np.abs(vectors).max() > 2 or np.abs(vectors @ vectors.T - np.eye(2)).max() > SQUARE_COSINE:
        raise _bad_geometry("ImageOrientationPatient is not two unit vectors at a right angle")
    along_row = unit(vectors[0])
    return along_row, unit(vectors[1] - (vectors[1] @ along_row) * along_row)


def _stack(images: Sequence[Image], along_row: Floats, along_column: Floats) -> Stack:
    plane = plane_of(images[0])
    if not all(PIXEL_RANGE_MM[0] <= spacing <= PIXEL_RANGE_MM[1] for spacing in plane.spacing):
        raise _bad_geometry("PixelSpacing is outside {:g} to {:g} mm".format(*PIXEL_RANGE_MM))
    origins = np.array([plane_of(image).origin for image in images])
    depths = origins @ np.cross(along_row, along_column)
    step = float(np.median(np.diff(depths))) if len(images) > 1 else np.inf
    if step > MAX_STEP_MM:
        raise Refusal("sparse_slices", f"The slices are over {MAX_STEP_MM:g} mm apart. Export the whole series.")
    thickness = max(image.thickness_mm for image in images)
    thickness = thickness if 0 < thickness <= 2 * MAX_STEP_MM else step
    table = origins[-1] - origins[0]
    line = origins[0] + np.outer((depths - depths[0]) / np.ptp(depths), table)
    if np.linalg.norm(origins - line, axis=1).max() > OFF_LINE_MM:
        raise _bad_geometry("The slices' positions do not lie on a line")
    if np.ptp(depths) < np.linalg.norm(table) * np.cos(np.radians(MAX_SHEAR_DEGREES)):
        raise _bad_geometry("The slices' positions contradict their orientation")
    return Stack(
        origins, along_row, along_column, (plane.spacing[1], plane.spacing[0]), plane.columns, plane.rows, thickness
    )


def _bad_geometry(what: str) -> Refusal:
    return Refusal("bad_geometry", f"{what}, so the head would be distorted. Export the original images.")
