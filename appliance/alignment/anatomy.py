"""What a human head can look like. Each check raises a Refusal that names what is wrong."""

import numpy as np

from appliance.errors import Refusal
from appliance.geometry.arrays import Floats
from appliance.geometry.frame import HeadFrame
from appliance.geometry.grid import Grid
from appliance.geometry.volume import Volume
from appliance.landmarks.cavity import Cavity

EYES_APART_MM, CANALS_APART_MM, EYE_TO_CANAL_MM = (28.0, 88.0), (45.0, 135.0), (32.0, 105.0)
"""From a premature baby to the largest adult."""
CANALS_TO_EYES, LARGEST_CAVITY_ML = (1.1, 2.2), 2800.0
PROBE_CENTRE_MM, PROBE_STEP_MM, PROBE_STEPS = (0, -28, 26), 4.0, (16, 10, 6)
"""A box in front of the ears. Above the orbitomeatal plane it is mostly brain; mirrored below, it holds none."""
LARGEST_NECK_ML, AIRWAY_HU, LEAST_AIRWAY = 350.0, -500, 0.015
"""In a scan that ends at the ears, the tongue within the jaw can pass for the cavity. The airway gives it away."""
TISSUE_HU, LEAST_TISSUE = -300, 0.2
UNKNOWN_SHARE, CLEAR_LEAD = 0.3, 0.2
"""The share of brain assumed for a box that was not scanned, so that one box alone can decide."""
LOWEST_VAULT_Z, FURTHEST_TURN_DEG = -0.25, 120.0
"""A direct coronal scan tips the vault to the horizontal, and a head on its side turns 90 degrees. Beyond these limits
the header is wrong."""
LEAST_HALF_SHARE, SHORTEST_CAVITY_SHARE = 0.8, 0.4
NARROWEST_DOME_CM2 = 90.0
"""A narrower one may be the floor of the skull, upside down."""

CHECK_POSITION = (
    "The patient position entered at the console is probably wrong, which can also swap left and right. "
    "Correct it there and export the series again."
)


def upside_down() -> Refusal:
    return Refusal("upside_down", f"The head is upside down for its header. {CHECK_POSITION}")


def too_little_head() -> Refusal:
    return Refusal("too_little_head", "The scan holds too little of the head to orient it. Read the original series.")


def check_distances(points: Floats) -> None:
    """`points`: left eye, right eye, left canal, right canal."""
    eyes, canals, left, right = np.linalg.norm(points[[0, 2, 0, 1]] - points[[1, 3, 2, 3]], axis=1)
    for what, distance, (least, most) in (
        ("The eyes are", eyes, EYES_APART_MM),
        ("The ear canals are", canals, CANALS_APART_MM),
        ("The left eye and ear canal are", left, EYE_TO_CANAL_MM),
        ("The right eye and ear canal are", right, EYE_TO_CANAL_MM),
        (f"With the eyes {eyes:.0f} mm apart, the ear canals are", canals, np.multiply(CANALS_TO_EYES, eyes)),
    ):
        if not least <= distance <= most:
            raise Refusal(
                "implausible_distances",
                f"{what} {distance:.0f} mm apart, not {least:.0f} to {most:.0f}. "
                "Check the landmarks, and the pixel spacing of the export.",
            )


def check_size(cavity: Cavity) -> None:
    """A head far too large is one in which the detector finds nothing to measure."""
    if cavity.millilitres > LARGEST_CAVITY_ML:
        message = f"The skull would hold {cavity.millilitres / 1000:.1f} litres. Check the pixel spacing of the export."
        raise Refusal("implausible_distances", message)


def vault_side(volume: Volume, frame: HeadFrame, cavity: Cavity) -> int:
    """1 if the brain lies above the frame's plane and the face below, -1 if the reverse, 0 if the scan cannot tell."""
    in_head = frame.patient_to_head(cavity.points)
    shares = []
    for side in (1, -1):
        middle = np.multiply(PROBE_CENTRE_MM, (1, 1, side))
        box = Grid.around(frame.head_to_patient(middle), frame.axes, PROBE_STEP_MM, PROBE_STEPS)
        hu = volume.sample(box)
        tissue = np.mean(hu > TISSUE_HU)
        size = PROBE_STEP_MM * np.array(PROBE_STEPS)
        brain = cavity.cell_mm3[(np.abs(in_head - middle) < size / 2).all(axis=1)].sum() / size.prod()
        if cavity.millilitres < LARGEST_NECK_ML and np.mean(hu < AIRWAY_HU) > LEAST_AIRWAY * tissue:
            brain = 0
        shares.append(brain / tissue if tissue >= LEAST_TISSUE else UNKNOWN_SHARE)
    lead = shares[0] - shares[1]
    return int(np.sign(lead)) if abs(lead) >= CLEAR_LEAD else 0


def check_orientation(frame: HeadFrame, side: int) -> None:
    """The vault, on `side`, must be above the orbitomeatal plane, and the head must lie roughly as its header says."""
    if not side:
        raise too_little_head()
    if side * frame.axes[2, 2] < LOWEST_VAULT_Z:
        raise upside_down()
    if side < 0 or frame.axes[0, 0] < np.cos(np.radians(FURTHEST_TURN_DEG)):
        raise Refusal("back_to_front", f"The head is back to front for its header. {CHECK_POSITION}")


def check_both_halves(volume: Volume, cavity: Cavity) -> None:
    """Refuses a scan whose field of view ends near the middle of the brain, to its left or right."""
    side = np.array([1.0, 0, 0])
    offsets = (cavity.points - cavity.centre) @ side
    for edge in (offsets.min(), offsets.max()):
        beyond = Grid.around(cavity.centre + (edge + np.sign(edge) * 8) * side, np.eye(3), 8.0, (1, 5, 5))
        near_edge = cavity.cell_mm3[np.abs(offsets - edge) < 10].sum()
        at_middle = cavity.cell_mm3[np.abs(offsets) < 5].sum()
        if np.isnan(volume.sample(beyond)).mean() > 0.5 and near_edge > LEAST_HALF_SHARE * at_middle:
            raise Refusal(
                "half_head",
                "The scan holds only about half of the head. Reconstruct it with a wider field of view.",
            )


def check_dome(cavity: Cavity, up: Floats) -> None:
    """For a scan without landmarks: the cavity must be tall enough to mirror, and close towards the top."""
    heights = cavity.points @ up
    span = float(np.ptp(heights))
    if cavity.widest_cm2 < NARROWEST_DOME_CM2 or span < SHORTEST_CAVITY_SHARE * np.sqrt(100 * cavity.widest_cm2):
        raise too_little_head()
    lowest = cavity.cell_mm3[heights < heights.min() + span / 4].sum()
    highest = cavity.cell_mm3[heights > heights.max() - span / 4].sum()
    if highest > lowest:
        raise upside_down() if highest > 1.5 * lowest else too_little_head()
