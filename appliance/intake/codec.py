"""A pydicom decoding plugin on imagecodecs, which is faster than the others and lets threads run side by side."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder
from pydicom.pixels.utils import get_j2k_parameters

PLUGIN = "imagecodecs"
DECODERS: dict[str, str] = {
    uid.RLELossless: "dicomrle_decode",
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8_decode"),
    **dict.fromkeys((uid.JPEGLSLossless, uid.JPEGLSNearLossless), "jpegls_decode"),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), "jpeg2k_decode"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"),
}
"""The function of imagecodecs for each compressed transfer syntax."""
MID_RANGE = [2 ** (bits - 1) for bits in range(12, 17)]
END_OF_IMAGE = b"\xff\xd9"
TRAILING_BYTES = 16
"""How far from a frame's end its end marker may lie: encoders pad."""


def decode(frame: bytes, syntax: str, shape: tuple[int, ...], bits_stored: int, signed: bool) -> NDArray[Any]:
    """The stored values of one compressed frame. Raises RuntimeError or ValueError if it is damaged."""
    options: dict[str, Any] = {
        "rows": shape[0],
        "columns": shape[1],
        "samples_per_pixel": 1,
        "number_of_frames": 1,
        "bits_allocated": 16,
        "bits_stored": bits_stored,
        "pixel_representation": int(signed),
        "photometric_interpretation": "MONOCHROME2",
        "correct_unused_bits": False,
    }
    stored, _ = get_decoder(syntax).as_array(encapsulate([frame]), decoding_plugin=PLUGIN, raw=True, **options)
    return stored


def is_available(syntax: str) -> bool:
    """Part of pydicom's plugin interface."""
    return syntax in DECODERS


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    """Part of pydicom's plugin interface. A buffer of the header's size stops a stream that claims another."""
    import imagecodecs

    decoder = getattr(imagecodecs, DECODERS[runner.transfer_syntax])
    if runner.transfer_syntax == uid.RLELossless:
        return decoder(frame, "<u2", out=bytearray(2 * runner.rows * runner.columns))
    if END_OF_IMAGE not in frame[-TRAILING_BYTES:]:  # a JPEG decoder would invent the rest
        raise ValueError("the frame has no end")
    signed = runner.transfer_syntax in uid.JPEG2000TransferSyntaxes and get_j2k_parameters(frame).get("is_signed")
    stored = decoder(frame, out=np.zeros((runner.rows, runner.columns), "<i2" if signed else "<u2"))
    if runner.transfer_syntax in uid.JPEGTransferSyntaxes and _ran_out_of_data(stored):
        raise ValueError("the frame ends early")
    return stored.tobytes()


def _ran_out_of_data(stored: NDArray[Any]) -> bool:
    """libjpeg then fills the remaining rows with the middle of the range, and only warns."""
    last = int(stored[-1, 0])
    return last in MID_RANGE and last != stored[0, 0] and bool((stored[-1] == last).all())


for _syntax in DECODERS:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
