"""The scan that `omline demo` exports."""

from appliance.demo.phantom import Phantom, axial_stack, scan_head

POSE = (-17.0, 8.0, 12.0)


def sample_head() -> Phantom:
    """From the chin to the crown, crooked in its holder."""
    stack = axial_stack(pixel_mm=0.8, slice_mm=1.5, matrix=320, slices=164)
    return scan_head(stack, POSE, centre=(0, 0, 32), holder=True)
