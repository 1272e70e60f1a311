"""Gives the series of one acquisition the same axes, so that they scroll together."""

from dataclasses import replace

import numpy as np

from appliance.alignment.outcome import Alignment
from appliance.geometry.frame import HeadFrame, degrees_between
from appliance.outbox.result import Result

SAME_POSE_DEG, SAME_POSE_MM = 1.5, 3.0
"""Headers can claim one acquisition for scans between which the head moved. Then each keeps its own frame."""


def share_frame(own: Alignment, sibling: Result | None) -> Alignment:
    if own.frame is None or sibling is None or sibling.head_axes is None or sibling.head_origin_lps_mm is None:
        return own
    shared = HeadFrame(np.array(sibling.head_axes), np.array(sibling.head_origin_lps_mm))
    moved = (
        degrees_between(own.frame.axes, shared.axes) > SAME_POSE_DEG
        or np.linalg.norm(own.frame.origin - shared.origin) > SAME_POSE_MM
    )
    if moved or (sibling.status, sibling.pitch_estimated) != (own.status, own.pitch_estimated):
        return own
    return replace(
        own, frame=shared, notes=(*own.notes, f"The axes are those of {sibling.job}, of the same acquisition.")
    )
