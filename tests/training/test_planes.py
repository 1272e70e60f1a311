"""What the network is shown, and what it is told."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch")

import torch

from appliance.demo.anatomy import MARKER_HU
from appliance.geometry.frame import angles_to_axes
from appliance.landmarks.planes import cut_planes
from appliance.landmarks.points import NAMES
from appliance.landmarks.votes import read_votes
from convert.boxes import expected_boxes
from convert.dataset import load_heads
from convert.training.anatomy import crop, injure
from convert.training.heads import load_pool, to_device
from convert.training.samples import HeadSampler, Sample, collate
from convert.training.views import View, cut, random_view, to_grey
from engines.card import ModelCard

CARD = ModelCard(provenance="test")
OTHER_CARD = ModelCard(
    provenance="test",
    input_size=192,
    mm_per_pixel=1.3,
    channel_offsets_mm=(0, 0, 0),
    window_hu=(-200, 800),
    window_out=(0, 1),
)
CPU = torch.device("cpu")
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def head(phantom):
    return to_device(phantom.volume, np.array([phantom.landmarks[name] for name in NAMES]), CPU)


@settings(max_examples=8)
@given(seeds, st.sampled_from([CARD, OTHER_CARD]))
def test_training_planes_are_the_appliances_planes(phantom, head, seed, card):
    rng = np.random.default_rng(seed)
    axes, centre = angles_to_axes(*rng.uniform(-40, 40, 3)), rng.uniform(-70, 70, 3)
    trained_on = to_grey(cut(head, View(centre, axes), card, card.input_size), card).numpy()
    shown = cut_planes(phantom.volume, card, axes, centre, 1.0, 1).images[0]
    # The appliance rounds to whole HU, and a pixel exactly on the edge of the scan may fall either way.
    assert (np.abs(trained_on - shown) > 0.002).sum() <= 3


def test_the_appliance_reads_a_training_box_back_as_its_landmark(phantom, head):
    axes, centre = angles_to_axes(-10, 5, 20), head.points[0] + (20, 30, 2)
    boxes = expected_boxes(View(centre, axes).marks(head.points), CARD, 256)
    output = np.hstack([boxes[:, 1:], np.eye(4)[boxes[:, 0].astype(int)]]).T[None]
    votes = read_votes(output, cut_planes(phantom.volume, CARD, axes, centre, 1.0, 1).grid, CARD)
    assert len(boxes) and np.allclose(votes.points, head.points[boxes[:, 0].astype(int)])


def test_a_mirrored_sample_swaps_its_labels(phantom, head):
    direct = View(phantom.marker, head.frame.axes)
    mirrored = View(phantom.marker, head.frame.axes * [[-1], [1], [1]])
    assert torch.allclose(cut(head, mirrored, CARD, 256), cut(head, direct, CARD, 256).flip(-1), atol=1)
    assert np.allclose(mirrored.marks(head.points), direct.marks(head.points)[[1, 0, 3, 2]] * (-1, 1, 1))


@given(seeds)
def test_in_any_random_view_labels_follow_the_anatomy_and_left_is_on_the_right(phantom, head, seed):
    view = random_view(head, CARD, 256, np.random.default_rng(seed))
    marks = view.marks(head.points)
    assert marks[0, 0] > marks[1, 0] and marks[2, 0] > marks[3, 0]
    assert np.allclose(np.sort(view.plane_to_patient(marks), axis=0), np.sort(head.points, axis=0), atol=0.02)
    on_marker = replace(view, shift=view.shift + view.patient_to_plane(phantom.marker))
    assert cut(head, on_marker, CARD, 32)[1, 15:17, 15:17].mean() > MARKER_HU / 2


def test_an_eye_has_a_box_only_while_it_is_there(head):
    view = View(head.points[0], head.frame.axes)
    hu, outcomes = cut(head, view, CARD, 32), set()
    for seed in range(300):
        rng = np.random.default_rng(seed)
        cropped, points = crop(hu, head, view, CARD, rng)
        injured, marks = injure(cropped, view.marks(points), CARD, rng)
        middle = injured[:, 14:18, 14:18]
        outcomes.add((bool(np.isfinite(marks[0]).all()), bool((middle == hu[:, 14:18, 14:18]).any())))
    assert {(True, True), (False, False)} <= outcomes and (True, False) not in outcomes


def test_a_thin_head_is_also_shown_resliced_with_its_labels(folder):
    thin = replace(load_heads(folder)[0], slice_mm=1.0)
    (whole, resliced), chances = load_pool([thin], 1, 0, CPU)
    assert not np.allclose(resliced.frame.axes, whole.frame.axes, atol=0.05)
    planes = [cut(one, View(one.frame.origin, one.frame.axes), CARD, 256).ravel() for one in (whole, resliced)]
    assert np.corrcoef(*planes)[0, 1] > 0.97 and chances.sum() == pytest.approx(1)


def test_a_scan_that_is_no_head_gives_planes_without_boxes(phantom):
    sampler = HeadSampler([to_device(phantom.volume, np.full((4, 3), np.nan), CPU)], np.ones(1), CARD)
    samples = [sampler(64, np.random.default_rng(seed)) for seed in range(20)]
    assert all(sample.image.isfinite().all() and not len(sample.boxes) for sample in samples)


def test_classes_are_numbered_in_the_cards_order():
    card = CARD.model_copy(update={"classes": NAMES[::-1]})
    batch = collate([Sample(torch.zeros(3, 32, 32), np.array([[0, 8, 16, 4, 4.0]]))], card)
    assert batch["cls"].tolist() == [[3]] and batch["bboxes"].tolist() == [[0.25, 0.5, 0.125, 0.125]]
