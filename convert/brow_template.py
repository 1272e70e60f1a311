"""`python -m convert.brow_template DATA` averages the training heads into the template that estimates pitch."""

import sys
from pathlib import Path

import numpy as np

from appliance.alignment.brow import TEMPLATE_FILE, Forehead
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from convert.dataset import LabelledHead, load_heads
from convert.splits import hold_out


def brow_of(head: LabelledHead) -> Floats:
    frame = HeadFrame.from_points(head.point_array)
    reach_mm = -frame.patient_to_head(head.point_array[:2].mean(axis=0))[1]
    return Forehead(head.read_volume(), frame).patch(0, reach_mm)


if __name__ == "__main__":
    training, _ = hold_out(load_heads(Path(sys.argv[1])))
    brows = [brow_of(head) for head in training if head.is_complete]
    np.save(TEMPLATE_FILE, np.nanmean(brows, axis=0).round().astype(np.int16))
