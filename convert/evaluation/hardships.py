"""The kinds of case in the stress set. Each takes a clean subject and a seeded generator."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from appliance.geometry.arrays import AIR_HU
from appliance.geometry.frame import angles_to_axes
from appliance.geometry.volume import Volume
from convert.evaluation.rescan import Subject, ball, keep_columns, keep_heights, offsets_from, relabel, rescan

MOST_POSE_DEG = (40, 30, 40)


def posed(subject: Subject, random: Generator) -> Subject:
    turn = subject.frame.axes.T @ angles_to_axes(*random.uniform(-1, 1, 3) * MOST_POSE_DEG)
    return rescan(subject, turn, random.choice((1.5, 2.0, 3.0)), random.random())


def extreme_pose(subject: Subject, random: Generator) -> Subject:
    """On its side, or thrown back as for a direct coronal scan."""
    pose = ((0, 0, 80), (0, 0, -80), (-70, 0, 0))[random.integers(3)] + random.uniform(-12, 12, 3)
    return rescan(subject, subject.frame.axes.T @ angles_to_axes(*pose), 2.5, random.random())


def thick_slices(subject: Subject, random: Generator) -> Subject:
    return rescan(subject, angles_to_axes(*random.uniform(-8, 8, 3)), random.choice((5, 6, 7.5, 10)), random.random())


def cropped_above(subject: Subject, random: Generator) -> Subject:
    return keep_heights(subject, high=_heights(subject).max() + random.uniform(-15, 60))


def cropped_below(subject: Subject, random: Generator) -> Subject:
    heights = _heights(subject)
    return keep_heights(subject, low=random.uniform(heights.min() - 15, heights.max() + 25))


def lens_sparing(subject: Subject, random: Generator) -> Subject:
    """Slices angled from above the globes down to the skull base."""
    pose = (random.uniform(12, 25), *random.uniform(-8, 8, 2))
    angled = rescan(subject, subject.frame.axes.T @ angles_to_axes(*pose), 5.0, random.random())
    return keep_heights(angled, low=_heights(angled)[:2].max() + random.uniform(8, 18))


def cropped_side(subject: Subject, random: Generator) -> Subject:
    stack = subject.volume.stack
    middle = stack.patient_to_index(subject.points.mean(axis=0))[0]
    reach = random.uniform(-5, 75) / stack.pixel_mm[0]
    if random.random() < 0.5:
        return keep_columns(subject, 0, int(middle + reach))
    return keep_columns(subject, max(0, int(middle - reach)), stack.columns)


def noisy(subject: Subject, random: Generator) -> Subject:
    hu = subject.volume.hu
    return subject.with_hu(hu + random.standard_normal(hu.shape, np.float32) * random.uniform(15, 80))


def metal(subject: Subject, random: Generator) -> Subject:
    """A dense object near a landmark, and its streaks in the slices that it touches."""
    hu = subject.volume.hu.astype(np.float32)
    for _ in range(random.integers(1, 3)):
        x, y, z = offsets_from(subject.volume.stack, random.choice(subject.points) + random.normal(0, (18, 18, 6)))
        radius, reach = random.uniform(2, 6), np.hypot(x, y)
        streaks = np.sin(np.arctan2(y, x) * random.integers(8, 40)) * random.uniform(1000, 6000) / (reach + 8)
        hu[np.abs(z.ravel()) < radius + 3] += streaks + 3000 * (reach < radius)
    return subject.with_hu(hu)


def blocked_canals(subject: Subject, random: Generator) -> Subject:
    hu = subject.volume.hu.copy()
    for canal in random.permutation(subject.points[2:])[: random.integers(1, 3)]:
        inside = ball(subject.volume.stack, canal, random.uniform(10, 20))
        hu[inside] = hu[inside].clip(random.integers(0, 60))
    return subject.with_hu(hu)


def landmark_lost(subject: Subject, random: Generator) -> Subject:
    """An emptied orbit, or an ear with its bone drilled away and packed."""
    which = random.integers(4)
    inside = ball(subject.volume.stack, subject.points[which], random.uniform(15, 22))
    return subject.with_hu(
        np.where(inside, random.choice((AIR_HU, -60) if which < 2 else (AIR_HU, 30)), subject.volume.hu)
    )


def defaced(subject: Subject, random: Generator) -> Subject:
    radius = random.uniform(18, 30)
    face = np.logical_or(*(ball(subject.volume.stack, eye, radius) for eye in subject.points[:2]))
    return subject.with_hu(np.where(face, AIR_HU, subject.volume.hu))


def moved(subject: Subject, random: Generator) -> Subject:
    """The head turns and slides between the slices of the canals and those of the eyes."""
    hu, stack = subject.volume.hu.copy(), subject.volume.stack
    turn = np.radians(random.uniform(6, 15) * random.choice((-1, 1)))
    matrix = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    pivot = stack.patient_to_index(subject.frame.head_to_patient((0, 80, 0)))[1::-1]
    for k in np.flatnonzero(stack.depths > _heights(subject).mean()):
        hu[k] = ndimage.affine_transform(hu[k], matrix, pivot - matrix @ pivot, order=1, cval=AIR_HU)
    return subject.with_hu(hu)


def wrong_header(subject: Subject, random: Generator) -> Subject:
    """Feet first for head first, prone for supine, or both; half of the time with a crop as well."""
    subject = random.choice([cropped_above, cropped_below, noisy, noisy])(subject, random)  # type: ignore[arg-type]
    return relabel(subject, angles_to_axes(*180 * np.eye(3)[random.integers(3)]))


def not_a_head(subject: Subject, random: Generator) -> Subject:
    """The head's own tissue with its blocks shuffled, or a water phantom in a shell."""
    hu, stack = subject.volume.hu, subject.volume.stack
    if random.random() < 0.5:
        for axis in range(3):
            blocks = np.array_split(hu, 5, axis)
            hu = np.concatenate([np.flip(blocks[k], axis) for k in random.permutation(5)], axis)
        return replace(subject, volume=Volume(hu, stack))
    radius, centre = random.uniform(50, 95), stack.corners().mean(axis=0)
    shell = np.where(ball(stack, centre, radius + 5), random.choice((120, 900)), AIR_HU)
    return noisy(subject.with_hu(np.where(ball(stack, centre, radius), 0, shell)), random)


def _heights(subject: Subject) -> np.ndarray:
    return subject.points @ subject.volume.stack.normal


@dataclass(frozen=True)
class Hardship:
    apply: Callable[[Subject, Generator], Subject]
    share: int
    keeps_landmarks: bool = True
    """False if it destroys or displaces one, wherever the scan ends."""
    must_refuse: bool = False


HARDSHIPS = {
    "pose": Hardship(posed, 3),
    "extreme pose": Hardship(extreme_pose, 1),
    "thick slices": Hardship(thick_slices, 2),
    "cropped above": Hardship(cropped_above, 2),
    "cropped below": Hardship(cropped_below, 2),
    "lens sparing": Hardship(lens_sparing, 2),
    "cropped side": Hardship(cropped_side, 2),
    "noise": Hardship(noisy, 1),
    "metal": Hardship(metal, 2),
    "blocked canals": Hardship(blocked_canals, 2),
    "landmark lost": Hardship(landmark_lost, 1, keeps_landmarks=False),
    "defaced": Hardship(defaced, 1, keeps_landmarks=False),
    "motion": Hardship(moved, 1, keeps_landmarks=False),
    "wrong header": Hardship(wrong_header, 2, keeps_landmarks=False, must_refuse=True),
    "not a head": Hardship(not_a_head, 1, keeps_landmarks=False, must_refuse=True),
}
