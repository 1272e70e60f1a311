"""What a series says about itself. Warnings come first, because viewers cut descriptions short."""

from pydicom.dataset import Dataset

from appliance.dicomout.inherit import legal
from appliance.job import Case
from appliance.reformat.resolution import is_low_resolution

DESCRIPTION_LENGTH = 64
BASELINE_NAMES = {"oml": "OML", "ioml": "IOML", "acpc": "ACPC approx"}


def series_description(case: Case, header: Dataset, subject: str) -> bytes:
    """For example `INCOMPLETE LOW-RES REV2 OML Cor 3mm - Head H30s`, in the source's character set."""
    text = " ".join([*(word for word, _ in _warnings(case)), subject]).encode()
    # The source's name tells a bone kernel's series from a soft one's, and one with contrast from one without.
    for keyword, prefix in (("SeriesDescription", b""), ("ConvolutionKernel", b""), ("SeriesNumber", b"series ")):
        name = legal(header, keyword).strip().replace(b"\\", b" ")
        named = text + b" - " + prefix + name
        can_be_cut = name.isascii() and name.decode().isprintable()  # elsewhere a cut may split a character
        if name and (can_be_cut or len(named) <= DESCRIPTION_LENGTH):
            text = named
            break
    return text[:DESCRIPTION_LENGTH].rstrip(b" -")


def comments(case: Case) -> str:
    """The description's warnings in full."""
    return " ".join(sentence for _, sentence in _warnings(case))


def baseline_name(case: Case) -> str | None:
    """None when the pitch is the scanner's, so that the images lie on no baseline."""
    angles, baseline = case.alignment.angles, case.settings.reformat.baseline
    if angles is None or angles.pitch is None:
        return None
    return BASELINE_NAMES[baseline] if isinstance(baseline, str) else f"OML{baseline:+.3g}".removesuffix("+0")


def _warnings(case: Case) -> list[tuple[str, str]]:
    alignment, coverage, job = case.alignment, case.coverage, case.job
    found = []
    if alignment.status == "refused":
        found.append(("NOT ALIGNED", "Not aligned: omline made no reformats of this series."))
    if coverage and not coverage.whole:
        lacks = [f"the head is cut off at the {side}" for side in coverage.cut_off]
        lacks += [f"slices missing: {coverage.missing_slices}"] if coverage.missing_slices else []
        found.append(("INCOMPLETE", f"Incomplete scan: {'; '.join(lacks)}."))
    if alignment.status == "partial":
        word, how = (
            ("pitch est", "only estimated") if alignment.pitch_estimated else ("pitch as scanned", "not corrected")
        )
        found.append((f"PARTIAL({word})", f"Partial alignment: roll and yaw are corrected, pitch is {how}."))
    if alignment.frame and case.volume and is_low_resolution(case.volume.stack):
        found.append(("LOW-RES", f"Low resolution: made from slices of {case.volume.stack.slice_mm:.3g} mm."))
    if job.revision > 1:
        found.append((f"REV{job.revision}", f"Revision {job.revision}: it replaces earlier results for this series."))
    if job.correction:
        found.append(("MANUAL", "Manual correction: a person placed the landmarks."))
    return found
