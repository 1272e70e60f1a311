"""The refiners: what they are shown, and how they travel with a model."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch")

import torch

from appliance.cli.main import main
from convert.dataset import load_heads
from convert.refining import fit, pairs
from convert.refining.lessons import LESSONS
from convert.refining.network import RefinerNetwork
from convert.refining.surroundings import load_surroundings
from convert.training import loop
from engines.model import load_model
from engines.refiner import PATCH_SHAPE, Refiner
from tests.support.models import SHIPPED_WEIGHTS, save_shipped_with


@settings(max_examples=3)
@given(st.integers(0, 2**32), st.sampled_from(["eye", "canal"]))
def test_a_refiner_answers_in_the_appliance_as_it_did_in_training(seed, kind):
    graph = load_model().refiners[kind]
    patch = np.random.default_rng(seed).normal(0, 300, PATCH_SHAPE).astype(np.float32)
    network = RefinerNetwork.from_onnx(graph).eval()
    expected = network(torch.from_numpy(patch)[None])[0].detach().numpy()
    assert Refiner(graph, "test").locate(patch) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["eye", "canal"])
def test_training_patches_carry_the_right_answer_on_both_sides_and_in_every_slicing(folder, kind):
    lesson = replace(LESSONS[kind], guess_mm=2.0)
    sampler = pairs.PairSampler(*load_surroundings(load_heads(folder)[:1], lesson.patch, 300, 0, "cpu"), lesson)
    examples = [one for seed in range(30) for one in sampler(np.random.default_rng(seed))]
    refiner = Refiner(load_model().refiners[kind], "test")
    answers = np.array([refiner.locate(one.hu.numpy()) for one in examples])
    offsets = np.array([one.offset for one in examples])
    axes = range(3) if kind == "eye" else (1, 2)  # the synthetic canal is a plain tube, with no mark along it
    assert min(np.corrcoef(answers[:, axis], offsets[:, axis])[0, 1] for axis in axes) > 0.8


def test_fine_tuning_adds_refiners_only_when_asked(folder, train, tmp_path):
    bare_model = save_shipped_with({}, tmp_path / "bare.onnx")
    words = (folder, "--from", bare_model, "--batch", 2, "--hold-out", "bob")
    assert train(*words, "--out", tmp_path / "plain.onnx", "--planes", 2)[0] == 0
    assert not load_model(tmp_path / "plain.onnx").refiners

    assert train(*words, "--out", tmp_path / "new.onnx", "--planes", 0, "--patches", 16)[0] == 0
    assert set(load_model(tmp_path / "new.onnx").refiners) == {"eye", "canal"}
    start, end = torch.load(SHIPPED_WEIGHTS), torch.load(tmp_path / "new.pt")
    assert all(torch.equal(start[key], end[key]) for key in start)
    report = json.loads((tmp_path / "new.report.json").read_text())
    assert [head["name"] for head in report["after"]["frames"]["heads"]] == ["bob"]


def test_a_run_stopped_in_a_refiner_resumes_to_the_same_model(folder, train, tmp_path, monkeypatch):
    (folder / "bob.json").unlink()
    words = (folder, "--from", "shipped", "--planes", 0, "--patches", 2 * fit.BATCH)
    assert train(*words, "--out", tmp_path / "whole.onnx")[0] == 0

    votes, vote = [], RefinerNetwork.vote

    def vote_until_stopped(network, hu):
        votes.extend([1] * network.training)
        if len(votes) == 4 and network.training:
            raise KeyboardInterrupt
        return vote(network, hu)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(RefinerNetwork, "vote", vote_until_stopped)
    assert train(*words, "--out", tmp_path / "broken.onnx")[0] == 130
    assert train(*words, "--out", tmp_path / "broken.onnx")[0] == 0

    assert len(votes) == 5  # the eye's two steps, the canal's first, and its second twice
    assert (tmp_path / "broken.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert load_model(tmp_path / "whole.onnx").refiners["eye"] != load_model().refiners["eye"]


def test_converting_a_model_again_keeps_its_refiners(tmp_path):
    model = load_model()
    assert main(["convert", str(model.path), "--out", str(tmp_path / "again.onnx"), "--cache", str(tmp_path)]) == 0
    assert load_model(tmp_path / "again.onnx").refiners == model.refiners != {}
