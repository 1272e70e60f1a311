"""Decides whether a scan is aligned, partial or refused."""

import numpy as np

from appliance.alignment.outcome import Alignment
from appliance.errors import Refusal
from appliance.geometry.frame import HeadFrame
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import Cavity
from appliance.landmarks.points import NAMES
from appliance.landmarks.search import look_closely, sweep
from appliance.landmarks.votes import fuse
from engines.base import Engine


def align_head(volume: Volume, cavity: Cavity, engine: Engine, method: str) -> Alignment:
    found = fuse(sweep(volume, engine, np.eye(3), cavity.centre))
    if len(found) == 4:
        found = fuse(look_closely(volume, engine, HeadFrame.from_points(np.array([found[n].point for n in NAMES]))))
    if len(found) < 4 or min(mark.confidence for mark in found.values()) < 0.5:
        raise Refusal("landmarks_not_found", "Not all four landmarks were found.")
    frame = HeadFrame.from_points(np.array([found[n].point for n in NAMES]))
    return Alignment("aligned", None, frame, found, cavity.centre)
