"""The last look at each landmark, and models that come without it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.cli.main import main
from appliance.landmarks.patches import FURTHEST_MOVE_MM, PATCHES, refine
from appliance.landmarks.points import EYES, NAMES, Landmark, points_of
from engines.model import load_model
from tests.support.heads import write_head
from tests.support.models import save_shipped_with


@settings(max_examples=8)
@given(st.sampled_from(NAMES), st.tuples(*[st.floats(-1.5, 1.5)] * 3))
def test_a_refiner_finds_one_point_from_any_near_guess(engine, subject, name, slip):
    kind, truth = "eye" if name in EYES else "canal", subject.points[NAMES.index(name)]
    exact, slipped = (
        PATCHES[kind].locate(subject.volume, engine.refiners[kind], name, guess, subject.frame.axes)
        for guess in (truth, truth + slip)
    )
    assert np.linalg.norm(slipped - exact) <= 0.1 + 0.4 * np.linalg.norm(slip)
    assert np.abs(subject.frame.axes[1:] @ (exact - truth)).max() < 1.2


def test_a_refiner_cannot_overturn_the_detector(engine, subject):
    guesses = {name: Landmark(point + 8, 0.9) for name, point in zip(NAMES, subject.points, strict=True)}
    moves = points_of(refine(subject.volume, engine, guesses, subject.frame.axes)) - points_of(guesses)
    assert 0 < np.linalg.norm(moves, axis=1).max() < FURTHEST_MOVE_MM


def test_a_model_without_refiners_still_aligns(align, subject, tmp_path):
    status, result, _ = align(subject.volume, "--model", str(save_shipped_with({}, tmp_path / "bare.onnx")))
    assert status == 0
    assert np.array(result.head_axes) == pytest.approx(subject.frame.axes, abs=0.02)


@pytest.mark.parametrize("graph", [b"not a network", load_model().data], ids=["rubbish", "a detector"])
def test_a_refiner_that_cannot_run_is_named_before_any_scan(graph, tmp_path, capsys):
    write_head(tmp_path / "in")
    model = str(save_shipped_with({"eye": graph}, tmp_path / "odd.onnx"))
    assert main(["align", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--model", model]) == 2
    assert "refiner" in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*/result.json"))
