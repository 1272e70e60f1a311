import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from convert.average_precision import rank
from convert.cost import count_cost
from convert.dataset import load_heads
from convert.detection_metrics import evaluate_detector, format_metrics
from convert.splits import hold_out
from engines.card import ModelCard
from engines.model import load_model

CARD = ModelCard(provenance="test")
EYE = np.array([[0, 50, 50, 20, 20.0]])


def output(*detections):
    """Left eyes 20 pixels wide, each as its x and its score."""
    return np.array([(x, 50, 20, 20, score, 0, 0, 0) for x, score in detections], np.float32).T


def test_average_precision_of_a_worked_example():
    """Hit, miss, hit and one box never found: a third of the recall at precision 1, and a third at 2/3."""
    planes = [
        (output((50, 0.9), (51, 0.85)), EYE),  # the second is suppressed
        (output((58, 0.8)), EYE),  # IoU 0.43
        (output((56, 0.4)), EYE),  # IoU 0.54
    ]
    ranking = rank(planes, CARD)["left_eye"]
    assert ranking.average_precision == pytest.approx(1 / 3 + 2 / 9)
    assert ranking.at(0.5) == pytest.approx((1 / 2, 1 / 3, 2 / 5))
    assert ranking.at(0.95) == (0, 0, 0)


def test_a_box_is_found_once_and_only_by_its_own_class():
    assert rank([(output((45, 0.9), (55, 0.8)), EYE)], CARD)["left_eye"].hits.tolist() == [True, False]
    swapped = CARD.model_copy(update={"classes": ("right_eye", "left_eye", "left_eac", "right_eac")})
    assert rank([(output((50, 0.9)), EYE)], swapped)["left_eye"].average_precision == 0


def test_cost_agrees_with_ultralytics_own_count():
    pytest.importorskip("torch")
    from convert.checkpoint import new_network

    network = new_network().fuse(verbose=False)
    from ultralytics.utils.torch_utils import get_flops, get_num_params

    cost = count_cost(load_model().data)
    assert cost.parameters == pytest.approx(get_num_params(network), abs=16)
    assert cost.gflops == pytest.approx(get_flops(network, 256), rel=0.02)


def test_metrics_and_curves_need_no_torch(folder, tmp_path):
    script = """
import sys
from pathlib import Path
sys.modules.update(torch=None, ultralytics=None, matplotlib=None)
from convert.dataset import load_heads
from convert.detection_metrics import evaluate_detector
from engines.choose import open_engine
with open_engine("cpu", threads=1) as engine:
    print(evaluate_detector(engine, load_heads(Path(sys.argv[1]))[:1], Path(sys.argv[2])).map50)
"""
    done = subprocess.run([sys.executable, "-c", script, folder, tmp_path / "curves"], capture_output=True, check=True)
    assert float(done.stdout) > 0.8
    for name in ("precision-recall", "precision", "recall", "f1"):
        with Image.open(tmp_path / "curves" / f"{name}.png") as picture:
            assert (np.ptp(np.asarray(picture), axis=2) > 50).sum() > 1000


def test_the_shipped_model_meets_its_goal_on_real_heads(data, engine):
    metrics = evaluate_detector(engine, hold_out(load_heads(data))[1][:5])
    assert metrics.map50 >= 0.97 and metrics.parameters < 11.1e6 / 3
    assert metrics.pei == pytest.approx(metrics.map50 / metrics.parameters * 1e6)
    assert f"CPEI {metrics.map50 / metrics.gflops:.4f}" in format_metrics(metrics)
