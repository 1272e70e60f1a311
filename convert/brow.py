"""`python -m convert.brow DATA` makes the template and the refiner that estimate pitch, from the training heads."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from appliance.alignment.brow import ORBIT_FILE, TEMPLATE_FILE, Forehead
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from convert.dataset import LabelledHead, load_heads
from convert.refining.fit import fit_refiner
from convert.refining.lessons import ORBIT
from convert.splits import hold_out
from convert.training.run import choose_device

PATCHES, SEED = 80_000, 0


def brow_of(head: LabelledHead) -> Floats:
    frame = HeadFrame.from_points(head.point_array)
    reach_mm = -frame.patient_to_head(head.point_array[:2].mean(axis=0))[1]
    return Forehead(head.read_volume(), frame).patch(0, reach_mm)


def main(data: Path) -> None:
    heads = [head for head in hold_out(load_heads(data))[0] if head.is_complete]
    np.save(TEMPLATE_FILE, np.nanmean([brow_of(head) for head in heads], axis=0).round().astype(np.int16))
    device = choose_device("auto", threads=1)
    with TemporaryDirectory() as scratch:
        ORBIT_FILE.write_bytes(fit_refiner("orbit", ORBIT, heads, None, PATCHES, SEED, device, Path(scratch, "state")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
