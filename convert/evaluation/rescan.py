"""Scans a scanned head again: in another pose, with thicker slices, or with faults."""

from dataclasses import dataclass, replace

import numpy as np

from appliance.geometry.arrays import AIR_HU, UNSCANNED, Floats, to_stored
from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.stack import Stack
from appliance.geometry.volume import Volume

FIELD_MM = 270.0
SUBSLICE_MM = 1.7
"""A thick slice is the mean of samples at most this far apart."""


@dataclass(frozen=True, eq=False)
class Subject:
    volume: Volume
    points: Floats
    """(4, 3): the true landmarks, whether or not the scan still shows them."""

    @property
    def frame(self) -> HeadFrame:
        return HeadFrame.from_points(self.points)

    def with_hu(self, hu: np.ndarray) -> "Subject":
        changed = np.where(self.volume.hu == UNSCANNED, UNSCANNED, np.clip(hu, -1024, 3071)).astype(np.int16)
        return replace(self, volume=Volume(changed, self.volume.stack))


def rescan(
    subject: Subject,
    turn: Floats,
    slice_mm: float,
    phase: float = 0.0,
    centre: Floats | None = None,
    field_mm: float = FIELD_MM,
) -> Subject:
    """An axial scan of the subject after `point @ turn`. `phase` shifts the slices by that share of one."""
    stack = subject.volume.stack
    centre = stack.corners().mean(axis=0) if centre is None else centre
    reach = min(field_mm / 2, np.abs((stack.corners() - centre) @ turn[:, 2]).max())
    parts, pixel_mm = int(np.ceil(slice_mm / SUBSLICE_MM)), max(0.9, stack.pixel_mm[0])
    side, count = round(field_mm / pixel_mm), int(2 * reach / slice_mm)
    centre = centre + phase * slice_mm * turn[:, 2]
    fine = Grid.around(centre, turn.T, (pixel_mm, pixel_mm, slice_mm / parts), (side, side, count * parts))
    hu = np.fmax(subject.volume.sample(fine), AIR_HU).reshape(count, parts, side, side).mean(axis=1)
    scan = Grid.around(centre @ turn, np.eye(3), (pixel_mm, pixel_mm, slice_mm), (side, side, count))
    return Subject(Volume.of_grid(to_stored(hu), scan), subject.points @ turn)


def relabel(subject: Subject, turn: Floats) -> Subject:
    """The same pixels under a header that is turned, as a wrong patient position gives."""
    old = subject.volume.stack
    stack = replace(
        old, origins=old.origins @ turn, along_row=old.along_row @ turn, along_column=old.along_column @ turn
    )
    return Subject(Volume(subject.volume.hu, stack), subject.points @ turn)


def keep_heights(subject: Subject, low: float = -np.inf, high: float = np.inf) -> Subject:
    """Only the slices between two depths along the stack's normal, and never fewer than three."""
    depths = subject.volume.stack.depths
    start = min(int(np.searchsorted(depths, low)), len(depths) - 3)
    kept = slice(start, max(int(np.searchsorted(depths, high)), start + 3))
    return replace(subject, volume=Volume(subject.volume.hu[kept], subject.volume.stack.select(kept)))


def keep_columns(subject: Subject, start: int, stop: int) -> Subject:
    old = subject.volume.stack
    hu = np.ascontiguousarray(subject.volume.hu[:, :, start:stop])
    stack = replace(old, origins=old.origins + start * old.pixel_steps[0], columns=hu.shape[2])
    return replace(subject, volume=Volume(hu, stack))


def offsets_from(stack: Stack, point: Floats) -> tuple[np.ndarray, ...]:
    """Each voxel's distance from `point` along the columns, rows and normal, as arrays that broadcast."""
    i, j, _ = stack.patient_to_index(point)
    x = (np.arange(stack.columns, dtype=np.float32) - np.float32(i)) * stack.pixel_mm[0]
    y = (np.arange(stack.rows, dtype=np.float32) - np.float32(j)) * stack.pixel_mm[1]
    return x, y[:, None], (stack.depths - point @ stack.normal).astype(np.float32)[:, None, None]


def ball(stack: Stack, centre: Floats, radius_mm: float) -> np.ndarray:
    x, y, z = offsets_from(stack, centre)
    return x**2 + y**2 + z**2 < radius_mm**2
