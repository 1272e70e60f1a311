"""The method of Zheng, Huang and Luo: one box per landmark, and each angle measured by itself."""

from dataclasses import replace

import numpy as np

from appliance.alignment.outcome import Alignment
from appliance.errors import Refusal
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import angles_to_axes, axes_to_angles, degrees_between
from appliance.landmarks.points import points_of
from appliance.outbox.result import AnglesDeg

MOST_CROOKED_DEG = 2.5


def paper_axes(points: Floats) -> Floats:
    """Of two measures of an angle, the one of smaller magnitude counts."""
    across, back = points[::2] - points[1::2], points[2:] - points[:2]
    pitch = min(np.arctan2(back[:, 2], back[:, 1]), key=abs)
    roll = min(np.arctan2(-across[:, 2], across[:, 0]), key=abs)
    yaw = np.arctan2(across[0, 1], across[0, 0])
    return angles_to_axes(*np.degrees([pitch, roll, yaw]))


def with_paper_angles(checked: Alignment) -> Alignment:
    """Separate angles only approximate a rotation about several axes. A head that they leave crooked is refused."""
    assert checked.frame and checked.uncertainty
    axes = paper_axes(points_of(checked.landmarks))
    if (crooked := degrees_between(axes, checked.frame.axes)) > MOST_CROOKED_DEG:
        message = f"The paper's angles would leave this head {crooked:.1f} degrees crooked; use the refined method."
        raise Refusal("too_tilted_for_method", message)
    offsets = axes_to_angles(axes @ checked.frame.axes.T)._asdict()
    widened = {angle: round(float(np.hypot(own, offsets[angle])), 2) for angle, own in checked.uncertainty}
    return replace(checked, frame=replace(checked.frame, axes=axes), uncertainty=AnglesDeg(**widened), notes=())
