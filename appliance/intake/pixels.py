"""Reads the pixels of a series' selected slices, on all cores."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from pydicom.encaps import generate_frames
from pydicom.uid import ExplicitVRBigEndian

from appliance.errors import Refusal
from appliance.geometry.arrays import StoredHU
from appliance.geometry.volume import Volume
from appliance.intake import codec, limits
from appliance.intake.hounsfield import check_plausible, implausible, mask_outside_circle, to_hounsfield
from appliance.intake.parsing import is_disk_fault
from appliance.intake.records import Encoding, Image
from appliance.intake.series import Series
from appliance.intake.stacking import conflicting_copies
from appliance.intake.storage import Opener, SourceError

SAME_HU = 1
"""Copies that were rescaled differently may round differently."""


class Task(NamedTuple):
    image: Image
    plane: StoredHU
    """Where its values belong."""


def read_volume(series: Series) -> Volume:
    """Raises Refusal for what is in the files, and SourceError if they are gone or changed."""
    stack, slices = series.stack, series.slices
    if len(slices) * stack.rows * stack.columns > limits.MAX_VOXELS:
        raise Refusal(
            "too_large",
            f"The head has more than {limits.MAX_VOXELS:,} voxels. Export thicker slices or a smaller matrix.",
        )
    for image in slices:
        if image.fault:
            raise Refusal(image.fault.code, _about(image) + image.fault.message)
    if len({image.rescale is None for image in slices}) > 1:
        raise implausible("Only some slices say how their values become Hounsfield units")
    hu = np.empty((len(slices), stack.rows, stack.columns), np.int16)
    tasks = list(map(Task, slices, hu))
    _on_all_cores(tasks, compare=False)
    copies = series.arrangement.copies
    _on_all_cores([Task(copy, plane) for image, plane in tasks for copy in copies[image]], compare=True)
    mask_outside_circle(hu)
    check_plausible(hu)
    return Volume(hu, stack)


def _on_all_cores(tasks: list[Task], *, compare: bool) -> None:
    """Each thread takes a run of the tasks in file order, so that a multi-frame file is read forwards."""
    if not tasks:
        return
    tasks = sorted(tasks, key=lambda task: (str(task.image.location), task.image.instance.frame or 0))
    share = -(-len(tasks) // len(os.sched_getaffinity(0)))
    runs = [tasks[start : start + share] for start in range(0, len(tasks), share)]
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda run: _read_run(run, compare), runs))


def _read_run(tasks: Sequence[Task], compare: bool) -> None:
    with Opener() as opener:
        for _, of_one_file in groupby(tasks, key=lambda task: task.image.location):
            _read_file(opener, list(of_one_file), compare)


def _read_file(opener: Opener, tasks: Sequence[Task], compare: bool) -> None:
    image = tasks[0].image
    encoding = cast(Encoding, image.encoding)
    read = _decoded if encoding.syntax in codec.DECODERS else _native
    targets = (Task(task.image, np.empty_like(task.plane)) if compare else task for task in tasks)
    try:
        with opener.open(image.location) as source:
            for task, (image, plane) in zip(tasks, read(source.stream, encoding, targets), strict=True):
                to_hounsfield(plane, encoding, image.rescale or (1.0, 0.0))
                if compare and np.abs(np.subtract(plane, task.plane, dtype=np.int32)).max() > SAME_HU:
                    raise conflicting_copies()
    except (Refusal, SourceError, MemoryError):
        raise
    except Exception as error:  # each codec, zlib and zipfile has its own way of failing on bad bytes
        if is_disk_fault(error):
            raise
        raise Refusal(
            "damaged_slice", _about(image) + "The pixels cannot be decoded. Export the series again."
        ) from None


def _native(stream: BinaryIO, encoding: Encoding, tasks: Iterable[Task]) -> Iterator[Task]:
    for task in tasks:
        plane = task.plane
        stream.seek(encoding.offset + _frame_index(task.image) * plane.nbytes)
        if cast(io.BufferedIOBase, stream).readinto(plane.data) != plane.nbytes:
            raise EOFError
        if encoding.syntax == ExplicitVRBigEndian:
            plane.byteswap(inplace=True)
        yield task


def _decoded(stream: BinaryIO, encoding: Encoding, tasks: Iterable[Task]) -> Iterator[Task]:
    stream.seek(encoding.offset)
    frames = generate_frames(stream, number_of_frames=encoding.frames)
    index, frame = -1, b""
    for task in tasks:
        while index < _frame_index(task.image):
            index, frame = index + 1, next(frames)
        stored = codec.decode(frame, encoding.syntax, task.plane.shape, encoding.bits_stored, encoding.signed)
        task.plane[...] = stored.view(np.int16)
        yield task


def _frame_index(image: Image) -> int:
    return (image.instance.frame or 1) - 1


def _about(image: Image) -> str:
    return "" if image.number is None else f"Image {image.number}: "
