import json

import numpy as np
import pytest
from PIL import Image

from appliance.cli.main import main
from appliance.errors import UsageError
from convert.labelimg.annotations import read_boxes
from convert.labelimg.slices import card_for, load_slices
from engines.model import load_model
from tests.support.heads import write_head

VOC_BOX = (
    "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def voc(*boxes, size=256):
    objects = "".join(VOC_BOX.format(*box) for box in boxes)
    return f"<annotation><size><width>{size}</width><height>{size}</height></size>{objects}</annotation>"


@pytest.fixture
def slices(folder, train, tmp_path):
    assert train(folder, "--export-slices", tmp_path / "slices")[0] == 0
    return tmp_path / "slices"


def test_export_takes_unlabelled_scans_and_leaves_test_heads_and_drawn_boxes_alone(folder, relabel, train, tmp_path):
    relabel("bob", split="test")
    write_head(folder / "heads" / "new")
    (folder / "notes").mkdir()
    out = tmp_path / "slices"
    assert train(folder, "--export-slices", out)[0] == 0
    assert {path.parent.name for path in out.rglob("*.png")} == {"ann", "new"}
    assert [scan.name for scan in load_slices(out)[0]] == ["ann"]
    assert len(list((out / "new").glob("*.png"))) == 60
    assert "not an empty folder" in train(folder, "--export-slices", out)[2]


def test_yolo_and_voc_files_give_the_same_boxes(tmp_path):
    (tmp_path / "classes.txt").write_text("dog\nRight Eye\nleft-eye\n", encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "a.txt").write_text("2 .75 .25 .125 .125\n\n1 .25 .25 .125 .125\n", "utf-8-sig", newline="\r\n")
    (tmp_path / "b.xml").write_text(voc(("left_eye", 176, 48, 208, 80), ("right_eye", 48, 48, 80, 80)), "utf-8-sig")
    for name in ("a.png", "b.png"):
        assert read_boxes(tmp_path / name, 256).tolist() == [[0, 192, 64, 32, 32], [1, 64, 64, 32, 32]]
    assert read_boxes(tmp_path / "c.png", 256) is None


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "0 .25 .25 .1 .1\n1 .75 .25 .1 .1", "swapped"),
        ("a.txt", "0 .7 .2 .1 .1\n0 .7 .3 .1 .1", "two boxes"),
        ("a.txt", "0 190 60 28 28", "outside the picture"),
        ("a.txt", "7 .5 .5 .1 .1", "class number"),
        ("a.txt", "0 0,5 0,5 0,1 0,1", "0,5"),
        ("a.xml", voc(("nose", 1, 1, 9, 9)), "nose"),
        ("a.xml", voc(("left_eye", 1, 1, 9, 9), size=512), "resized"),
        ("a.xml", "<annotation><object>", "line 1"),
    ],
)
def test_a_bad_box_file_names_its_fault(tmp_path, name, text, cause):
    (tmp_path / "classes.txt").write_text("left_eye\nright_eye\n")
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_boxes(tmp_path / "a.png", 256)


def test_unlabelled_slices_beside_labelled_ones_are_not_taken_as_empty(slices):
    scans, cut_by = load_slices(slices)
    numbers = np.array([int(one.picture.stem[-4:]) for one in scans[0].slices])
    boxed = np.array([len(one.boxes) > 0 for one in scans[0].slices])
    assert np.abs(numbers[boxed, None] - numbers[~boxed]).min() * scans[0].step_mm == 12
    card = card_for(scans, cut_by)
    assert (card.box, card.box_mm, card.reach_mm) == ("square", 28, 6)


def test_boxes_follow_a_picture_that_is_turned_and_mirrored(slices):
    torch = pytest.importorskip("torch")
    from convert.training.pictures import PictureSampler

    scans, card = load_slices(slices)
    one = next(one for one in scans[0].slices if 0 in one.boxes[:, 0])
    eye = one.boxes[one.boxes[:, 0] == 0]
    columns, rows = np.meshgrid(np.arange(256) + 0.5, np.arange(256) + 0.5)
    Image.fromarray(np.uint8(np.hypot(columns - eye[0, 1], rows - eye[0, 2]) < 6) * 255).save(one.picture)
    scans[0].slices[:] = [one._replace(boxes=eye)]
    sampler, sides = PictureSampler(scans[:1], card, torch.device("cpu")), {0: [], 1: []}
    for seed in range(30):
        image, ((side, x, y, *_),) = sampler(256, np.random.default_rng(seed))
        assert image[1, int(y), int(x)] > 0.7
        sides[side].append(x)
    assert np.mean(sides[0]) > 128 > np.mean(sides[1])


def test_pictures_cannot_train_refiners(slices, train, tmp_path):
    pytest.importorskip("torch")
    status, _, line = train(slices, "--out", tmp_path / "m.onnx", "--from", "shipped", "--planes", 0, "--patches", 16)
    assert status == 2 and "in 3D" in line
    assert not (tmp_path / "m.onnx").exists()


def test_from_pictures_to_a_model_that_the_appliance_runs(slices, train, tmp_path):
    """So few planes prove the chain, not the accuracy; docs/training.md has that of a real run."""
    pytest.importorskip("torch")
    model = tmp_path / "boxes.onnx"
    status, text, _ = train(slices, "--out", model, "--from", "shipped", "--planes", 6, "--batch", 2)
    assert status == 0 and "mAP50" in text
    card = load_model(model).card
    assert (card.box, card.channel_offsets_mm) == ("square", (0, 0, 0))
    assert "--patches 0" in card.provenance and not load_model(model).refiners

    write_head(tmp_path / "export")
    main(["align", str(tmp_path / "export"), "--out", str(tmp_path / "out"), "--model", str(model), "--engine", "cpu"])
    (result,) = (json.loads(path.read_text()) for path in (tmp_path / "out").glob("*/result.json"))
    assert result["model"].startswith("boxes@") and result["status"] == "aligned"
