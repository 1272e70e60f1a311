"""What the alignment step decided about one scan."""

from dataclasses import dataclass, field
from typing import Self

from appliance.errors import Refusal
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from appliance.landmarks.points import Landmarks
from appliance.outbox.result import AnglesDeg, Reason, Status


@dataclass(frozen=True, eq=False)
class Alignment:
    status: Status
    reason: Reason | None = None
    """Why the status is not `aligned`."""
    frame: HeadFrame | None = None
    """None when refused. A `partial` frame keeps the scanner's pitch unless `pitch_estimated`."""
    landmarks: Landmarks = field(default_factory=dict)
    """What was seen, even when refused."""
    head_centre: Floats | None = None
    """The middle of the cranial cavity, if there is one."""
    uncertainty: AnglesDeg | None = None
    pitch_estimated: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def refused(cls, refusal: Refusal, seen: Landmarks | None = None, centre: Floats | None = None) -> Self:
        return cls("refused", Reason(code=refusal.code, message=refusal.message), None, seen or {}, centre)

    @property
    def angles(self) -> AnglesDeg | None:
        if self.frame is None:
            return None
        pitch, roll, yaw = (round(angle, 3) for angle in self.frame.angles)
        return AnglesDeg(pitch=pitch if self.status == "aligned" or self.pitch_estimated else None, roll=roll, yaw=yaw)
