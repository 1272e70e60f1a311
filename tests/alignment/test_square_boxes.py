from dataclasses import replace

from appliance.geometry.frame import degrees_between
from convert.frame_metrics import align_volume
from engines.cpu import CpuEngine
from engines.model import load_model
from tests.support.heads import small_head


def test_boxes_that_code_no_depth_still_align_a_head():
    """Their votes lie all through the slab of slices that show a landmark, and that is no disagreement."""
    shipped, head = load_model(), small_head()
    with CpuEngine(replace(shipped, card=shipped.card.model_copy(update={"box": "square"})), threads=1) as engine:
        found = align_volume(head.volume, engine)
    assert found.status == "aligned"
    assert degrees_between(found.frame.axes, head.frame.axes) < 2.5
