"""From stored values to Hounsfield units, with everything that the scanner did not measure marked UNSCANNED."""

import numpy as np

from appliance.errors import Refusal
from appliance.geometry.arrays import UNSCANNED, Mask, StoredHU, to_stored
from appliance.intake.records import Encoding

AIR_RANGE_HU = (-1120, -880)
SOFT_RANGE_HU = (-200, 200)
MATTER_HU = -300
MEASURED_RANGE_HU = (-1200, 30_000)
"""A constant corner outside this range is fill, declared or not."""
LEAST_AIR, LEAST_SOFT, MOST_BELOW_AIR = 0.002, 0.05, 0.1
"""Shares of the scanned voxels; for soft tissue, of the matter."""
RIM_CONTACT = 0.03
"""The share of the scan circle's rim that lies in matter when the circle cuts through the patient."""
SURVEY_SLICES, SURVEY_STRIDE = 16, 8
INT16 = np.iinfo(np.int16)


def to_hounsfield(plane: StoredHU, encoding: Encoding, rescale: tuple[float, float]) -> None:
    """In place: `plane` comes holding the 16-bit words of one slice."""
    stored = plane if encoding.signed else plane.view(np.uint16)
    limits = encoding.padding
    padding = _within(stored, limits) if limits else None
    if unused := 16 - encoding.bits_stored:  # they may hold an overlay, or lack the sign
        stored <<= unused
        stored >>= unused
        if limits and padding is not None:
            padding |= _within(stored, limits)
    slope, intercept = rescale
    if slope != 1 or not intercept.is_integer() or not _fits(stored, intercept):
        plane[...] = to_stored(stored * np.float32(slope) + np.float32(intercept))
    elif intercept:
        plane += np.int16(intercept)
    if limits and padding is not None:
        # Where air is clipped to the padding value, the sinuses and the ear canals hold that value too.
        looks_measured = limits[1] * slope + intercept > MEASURED_RANGE_HU[0]
        np.copyto(plane, UNSCANNED, where=_from_the_edges(padding) if looks_measured else padding)
    for fill in _corner_fills(plane):
        np.copyto(plane, UNSCANNED, where=plane == fill)


def mask_outside_circle(hu: StoredHU) -> None:
    """Masks the fills that only their place gives away: one that lossy compression blurred, and one with a real value.

    A fill of air is left as it is unless the scan circle cuts through the patient.
    """
    _, rows, columns = hu.shape
    y, x = (np.linspace(-1, 1, count, dtype=np.float32) for count in (rows, columns))
    pixels_beyond_rim = (np.sqrt(x**2 + y[:, None] ** 2) - 1) * (min(rows, columns) / 2)
    survey = hu[:: max(1, len(hu) // SURVEY_SLICES)]
    corners, rim = survey[:, pixels_beyond_rim > 2], survey[:, np.abs(pixels_beyond_rim + 2.5) < 0.5]
    if not corners.size:
        return
    outside, fill = pixels_beyond_rim > -1, corners[0, 0]
    if corners.max() < MEASURED_RANGE_HU[0] and (corners != UNSCANNED).any():
        for plane in hu:
            np.copyto(plane, UNSCANNED, where=outside & (plane < MEASURED_RANGE_HU[0]))
    elif fill != UNSCANNED and (corners == fill).all() and (rim != fill).any():
        cuts_patient = (rim > MATTER_HU).mean(axis=1).max() > RIM_CONTACT
        for plane in hu if cuts_patient or fill > AIR_RANGE_HU[1] else ():
            np.copyto(plane, UNSCANNED, where=outside & (plane == fill))


def check_plausible(hu: StoredHU) -> None:
    """Air must read near -1000 and tissue near 0, and no slice inside the patient may be blank."""
    survey = hu[:, ::SURVEY_STRIDE, ::SURVEY_STRIDE]
    values = survey[survey != UNSCANNED]
    matter = values[values > MATTER_HU]
    if (
        _count(values, AIR_RANGE_HU) <= LEAST_AIR * values.size
        or np.count_nonzero(values < MEASURED_RANGE_HU[0]) > MOST_BELOW_AIR * values.size
        or (matter.size > LEAST_SOFT * values.size and _count(matter, SOFT_RANGE_HU) < LEAST_SOFT * matter.size)
    ):
        raise implausible("Air does not read near -1000 HU, or tissue not near 0")
    blank = survey.min(axis=(1, 2)) == survey.max(axis=(1, 2))
    in_patient = np.flatnonzero(~blank & ((survey > MATTER_HU).mean(axis=(1, 2)) > LEAST_SOFT))
    if len(in_patient) and blank[in_patient[0] : in_patient[-1]].any():
        raise Refusal("damaged_slice", "A slice inside the patient is blank. Export the series again.")


def implausible(what: str) -> Refusal:
    return Refusal(
        "implausible_values",
        f"{what}. The rescale or the sign is wrong, or this is a map of something else. Export the original images.",
    )


def _count(values: StoredHU, limits: tuple[int, int]) -> int:
    return int(np.count_nonzero(_within(values, limits)))


def _fits(stored: np.ndarray, intercept: float) -> bool:
    """Whether adding the intercept in 16 bits gives the true sum."""
    if stored.dtype == np.int16 and not intercept:
        return True
    return (
        abs(intercept) <= INT16.max
        and int(stored.min()) + intercept > INT16.min
        and int(stored.max()) + intercept <= INT16.max
    )


def _within(stored: np.ndarray, limits: tuple[int, int]) -> Mask:
    low, high = limits
    return stored == low if low == high else (stored >= low) & (stored <= high)


def _from_the_edges(mask: Mask) -> Mask:
    """The runs of each row that touch its ends."""
    columns = np.arange(mask.shape[1], dtype=np.int16)
    first, last = mask.argmin(axis=1), len(columns) - 1 - mask[:, ::-1].argmin(axis=1)
    outer = (columns < first[:, None].astype(np.int16)) | (columns > last[:, None].astype(np.int16))
    outer[mask.all(axis=1)] = True
    return outer


def _corner_fills(plane: StoredHU) -> set[int]:
    corners = (plane[:2, :2], plane[:2, -2:], plane[-2:, :2], plane[-2:, -2:])
    constant = {a for (a, b), (c, d) in map(np.ndarray.tolist, corners) if a == b == c == d != UNSCANNED}
    return {value for value in constant if not MEASURED_RANGE_HU[0] < value < MEASURED_RANGE_HU[1]}
