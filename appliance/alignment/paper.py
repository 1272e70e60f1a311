"""The method of Zheng, Huang and Luo: one box per landmark, and each angle measured by itself."""

import numpy as np

from appliance.alignment.anatomy import check_distances, check_orientation
from appliance.errors import Refusal
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame, angles_to_axes, degrees_between
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import Cavity
from appliance.landmarks.points import NAMES, Landmarks, points_of, spoken

MOST_CROOKED_DEG = 3.0


def paper_axes(points: Floats) -> Floats:
    """Of two measures of an angle, the one of smaller magnitude counts."""
    across, back = points[::2] - points[1::2], points[2:] - points[:2]
    pitch = min(np.arctan2(back[:, 2], back[:, 1]), key=abs)
    roll = min(np.arctan2(-across[:, 2], across[:, 0]), key=abs)
    yaw = np.arctan2(across[0, 1], across[0, 0])
    return angles_to_axes(*np.degrees([pitch, roll, yaw]))


def paper_frame(volume: Volume, seen: Landmarks, cavity: Cavity) -> HeadFrame:
    """Separate angles only approximate a rotation about several axes. A head that they leave crooked is refused."""
    if lost := [spoken(name) for name in NAMES if name not in seen]:
        message = f"Not found: {', '.join(lost)}. The paper's method needs all four landmarks; use the refined method."
        raise Refusal("landmarks_not_found", message)
    points = points_of(seen)
    check_distances(points)
    rigid = HeadFrame.from_points(points)
    check_orientation(volume, rigid, cavity)
    axes = paper_axes(points)
    if (crooked := degrees_between(axes, rigid.axes)) > MOST_CROOKED_DEG:
        message = f"The paper's angles would leave this head {crooked:.1f} degrees crooked; use the refined method."
        raise Refusal("too_tilted_for_method", message)
    return HeadFrame(axes, rigid.origin)
