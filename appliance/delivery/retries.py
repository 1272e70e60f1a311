"""What a PACS's answer means for an image, and how long to wait before the next try."""

from enum import Enum

FIRST_DELAY_SECONDS = 1.0
LONGEST_DELAY_SECONDS = 120.0


class Verdict(Enum):
    STORED = "stored"
    TRY_LATER = "try later"
    REJECTED = "rejected"


# C-STORE statuses: PS3.4 table B.2-1, and the general ones of PS3.7 annex C.
_STATUSES = (
    (0x0000, 0x0000, Verdict.STORED, "success"),
    (0x0001, 0x0001, Verdict.STORED, "warning"),
    (0x0107, 0x0107, Verdict.STORED, "attribute list warning"),
    (0x0116, 0x0116, Verdict.STORED, "attribute value out of range"),
    (0xB000, 0xB000, Verdict.STORED, "data elements coerced"),
    (0xB006, 0xB006, Verdict.STORED, "elements discarded"),
    (0xB000, 0xBFFF, Verdict.STORED, "warning"),
    (0x0111, 0x0111, Verdict.STORED, "already stored"),
    (0xA700, 0xA7FF, Verdict.TRY_LATER, "out of resources"),
    (0x0110, 0x0110, Verdict.TRY_LATER, "processing failure"),
    (0x0210, 0x0210, Verdict.TRY_LATER, "duplicate invocation"),
    (0x0213, 0x0213, Verdict.TRY_LATER, "resource limitation"),
    (0x0117, 0x0117, Verdict.REJECTED, "invalid SOP instance"),
    (0x0122, 0x0122, Verdict.REJECTED, "SOP class not supported"),
    (0x0124, 0x0124, Verdict.REJECTED, "not authorized"),
    (0xA900, 0xA9FF, Verdict.REJECTED, "data set does not match SOP class"),
    (0xC000, 0xCFFF, Verdict.REJECTED, "cannot understand"),
)


def judge(status: int) -> tuple[Verdict, str]:
    """The verdict on one image, and the status in words."""
    for first, last, verdict, meaning in _STATUSES:
        if first <= status <= last:
            return verdict, f"status {status:04X} ({meaning})"
    return Verdict.REJECTED, f"status {status:04X} (failure)"


def delay_after(failures: int) -> float:
    """Seconds to wait after this many failures in a row."""
    return min(FIRST_DELAY_SECONDS * 2 ** min(failures - 1, 30), LONGEST_DELAY_SECONDS)
