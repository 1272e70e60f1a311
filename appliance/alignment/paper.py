"""The method of Zheng, Huang and Luo: one box per landmark, and each angle measured by itself."""

import numpy as np

from appliance.alignment.outcome import Alignment
from appliance.errors import Refusal
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame, angles_to_axes, axes_to_angles, degrees_between
from appliance.geometry.volume import Volume
from appliance.landmarks.locate import shown
from appliance.landmarks.points import NAMES, points_of
from appliance.landmarks.search import every_slice
from appliance.landmarks.votes import strongest
from appliance.outbox.result import AnglesDeg
from engines.base import Engine

MOST_CROOKED_DEG = 2.5


def paper_axes(points: Floats) -> Floats:
    """Of two measures of an angle, the one of smaller magnitude counts."""
    across, back = points[::2] - points[1::2], points[2:] - points[:2]
    pitch = min(np.arctan2(back[:, 2], back[:, 1]), key=abs)
    roll = min(np.arctan2(-across[:, 2], across[:, 0]), key=abs)
    yaw = np.arctan2(across[0, 1], across[0, 0])
    return angles_to_axes(*np.degrees([pitch, roll, yaw]))


def as_the_paper(volume: Volume, engine: Engine, centre: Floats, refined: Alignment) -> Alignment:
    """The paper has no checks, and its angles only approximate a rotation. So the refined answer stands guard."""
    if refined.frame is None or refined.uncertainty is None:
        return refined
    seen = shown(volume, strongest(every_slice(volume, engine, centre)))
    if refined.status != "aligned" or len(seen) < len(NAMES):
        message = "The paper's method needs all four landmarks, and not all are clear. Use the refined method."
        return Alignment.refused(Refusal("landmarks_not_found", message), seen, centre)
    points = points_of(seen)
    axes = paper_axes(points)
    if (crooked := degrees_between(axes, refined.frame.axes)) > MOST_CROOKED_DEG:
        message = f"The paper's angles would leave this head {crooked:.1f} degrees crooked. Use the refined method."
        return Alignment.refused(Refusal("too_tilted_for_method", message), seen, centre)
    offsets = axes_to_angles(axes @ refined.frame.axes.T)._asdict()
    widened = {angle: round(float(np.hypot(own, offsets[angle])), 2) for angle, own in refined.uncertainty}
    return Alignment("aligned", None, HeadFrame(axes, points[2:].mean(axis=0)), seen, centre, AnglesDeg(**widened))
