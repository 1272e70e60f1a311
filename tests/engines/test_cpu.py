import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from appliance.landmarks.planes import cut_planes
from convert.half import HalfEngine
from engines.cpu import CpuEngine
from engines.errors import EngineError
from engines.known_answer import FIRING_SCORE, disagreement, probe_planes
from tests.support.heads import small_head

FUSED_TOLERANCE_MM = 0.05


def fused(boxes, card):
    """Each class's confident boxes as one point: x, y and coded depth, in mm."""
    x, y, width, height = boxes[:, :4].transpose(1, 0, 2)
    votes = np.stack([x, y, np.log(width / height) / (2 * card.depth_gain) / card.mm_per_pixel], -1).reshape(-1, 3)
    scores = boxes[:, 4:].transpose(1, 0, 2).reshape(4, -1)
    return np.array([np.average(votes, 0, np.maximum(row - 0.5, 0) ** 2) for row in scores]) * card.mm_per_pixel


def test_bfloat16_and_true_fp16_place_landmarks_as_fp32_does(model, engine, fp32):
    head = small_head()
    centre = np.mean(list(head.landmarks.values()), axis=0)
    planes = cut_planes(head.volume, model.card, head.frame.axes, centre, 1.0, 5).images
    exact = fused(fp32.detect(planes), model.card)
    with HalfEngine(model) as half:
        rounded = fused(half.detect(planes), model.card)
    assert 0 < np.abs(rounded - exact).max() < FUSED_TOLERANCE_MM
    assert np.abs(fused(engine.detect(planes), model.card) - exact).max() < FUSED_TOLERANCE_MM


def test_answers_keep_their_order_and_belong_to_the_caller(engine, probe):
    first = engine.detect(probe)
    kept = first.copy()
    order = np.arange(11) % 3
    np.testing.assert_array_equal(engine.detect(probe[order]), kept[order])
    np.testing.assert_array_equal(engine.detect(probe[::-1]), kept[::-1])
    np.testing.assert_array_equal(first, kept)
    assert engine.detect(probe[:0]).shape == (0, *kept.shape[1:])


def test_threads_can_share_an_engine(engine, probe):
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(engine.detect, [probe[[index] * 3] for index in range(3)]))
    np.testing.assert_array_equal([answer[1] for answer in answers], engine.detect(probe))


def test_misuse_is_an_error_not_an_empty_answer(model, engine, probe):
    with pytest.raises(EngineError, match="not open"):
        CpuEngine(model).detect(probe)
    with pytest.raises(ValueError, match="shape"):
        engine.detect(probe[:, :1])


def test_the_known_answer_passes_fp16_and_makes_the_shipped_model_fire(model, probe, expected):
    assert expected[:, 4:].max() > FIRING_SCORE
    with HalfEngine(model) as half:
        assert disagreement(half.detect(probe), expected) is None


@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        lambda boxes: boxes * np.nan,
        lambda boxes: boxes[[0, 0, 0]],
        lambda boxes: boxes[:, [0, 1, 2, 3, 5, 4, 7, 6]],
        lambda boxes: boxes + np.array([0.5, 0, 0, 0, 0, 0, 0, 0], np.float32)[:, None],
    ],
    ids=["zeros", "nan", "one plane for all", "sides swapped", "half a pixel off"],
)
def test_the_known_answer_catches_a_wrong_engine(expected, spoil):
    assert disagreement(spoil(expected), expected)


def test_the_known_answer_discriminates_even_when_nothing_fires(model, fp32):
    faint = fp32.detect(probe_planes(model.card.model_copy(update={"window_out": (0.3, 0.2, 0.1, 0.0)})))
    assert faint[:, 4:].max() < FIRING_SCORE
    assert disagreement(faint[::-1], faint)


WATCHED_START = """
import sys
def watch(event, arguments):
    if event.startswith(("socket.", "subprocess.", "os.system", "os.exec", "os.fork", "os.posix_spawn", "urllib.")):
        print("ATTEMPTED", event)
        raise PermissionError(event)
sys.addaudithook(watch)
sys.modules["pycuda"] = None
from engines.choose import open_engine
from engines.known_answer import probe_planes
with open_engine("auto") as engine:
    engine.detect(probe_planes(engine.model.card))
    print(engine.name)
print([name for name in ("torch", "ultralytics", "onnx", "openvino_telemetry", "appliance") if name in sys.modules])
"""


def test_an_engine_needs_no_network_installer_or_home_folder(tmp_path):
    """The environment is empty because OpenVINO keeps quiet of its own accord when it sees a CI variable."""
    run = subprocess.run(
        [sys.executable, "-c", WATCHED_START], env={"HOME": str(tmp_path)}, cwd=tmp_path, capture_output=True, text=True
    )
    assert (run.stdout.splitlines(), run.stderr) == (["cpu", "[]"], "")
    assert not list(tmp_path.iterdir())
