"""The head's own frame, defined by both eyes and both ear canals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from appliance.geometry.arrays import Floats, unit


class Angles(NamedTuple):
    """Degrees. The head's axes are the columns of Rz(yaw) Ry(roll) Rx(pitch), so positive pitch is chin down."""

    pitch: float
    roll: float
    yaw: float


def angles_to_axes(pitch: float = 0.0, roll: float = 0.0, yaw: float = 0.0) -> Floats:
    """Rows left, posterior and superior. A yaw of 90 gives left = (0, 1, 0)."""
    radians = np.radians([pitch, roll, yaw])
    (cx, cy, cz), (sx, sy, sz) = np.cos(radians), np.sin(radians)
    about_x = np.array([[1, 0, 0], [0, cx, -sx], [0, sx, cx]])
    about_y = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    about_z = np.array([[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]])
    return (about_z @ about_y @ about_x).T


def axes_to_angles(axes: Floats) -> Angles:
    left, posterior, superior = axes
    radians = np.arctan2([posterior[2], -left[2], left[1]], [superior[2], np.hypot(left[0], left[1]), left[0]])
    return Angles(*np.degrees(radians).tolist())


def axes_from(left: Floats, backwards: Floats) -> Floats:
    """Right-handed axes that keep `left` exactly and take what remains of `backwards`."""
    superior = unit(np.cross(left, backwards))
    return np.array([unit(left), unit(np.cross(superior, left)), superior])


def degrees_between(axes: Floats, other: Floats) -> float:
    """The angle of the one rotation that turns a set of axes into another."""
    return float(np.degrees(2 * np.arcsin(min(1.0, float(np.linalg.norm(axes - other)) / np.sqrt(8)))))


@dataclass(frozen=True, eq=False)
class HeadFrame:
    axes: Floats
    """Rows left, posterior and superior, in patient coordinates."""
    origin: Floats
    """Midway between the ear canals; in the middle of the skull when the scan lacks them."""

    @classmethod
    def from_points(cls, points: Floats) -> HeadFrame:
        """From (4, 3) points: left eye, right eye, left canal, right canal."""
        left_eye, right_eye, left_eac, right_eac = points
        axes = axes_from(left_eye - right_eye + left_eac - right_eac, left_eac + right_eac - left_eye - right_eye)
        return cls(axes, (left_eac + right_eac) / 2)

    @property
    def angles(self) -> Angles:
        return axes_to_angles(self.axes)

    def patient_to_head(self, points: ArrayLike) -> Floats:
        return (np.asarray(points) - self.origin) @ self.axes.T

    def head_to_patient(self, points: ArrayLike) -> Floats:
        return self.origin + np.asarray(points) @ self.axes
