import base64
import json

import pytest

from engines.card import parse_card
from engines.errors import ModelError
from engines.model import MAX_MODEL_BYTES, load_model
from tests.support.models import SHIPPED_WEIGHTS

ULTRALYTICS_HEADER = json.dumps({"task": "detect", "batch": 1}).encode()
PLAN = b"ftrt" + bytes(500)


def test_a_model_is_named_by_its_bytes(model, tmp_path):
    copy = tmp_path / "site.onnx"
    copy.write_bytes(model.data)
    assert load_model(copy).identity == f"site@{model.digest[:12]}"
    copy.write_bytes(model.data.replace(b'"box_mm":28.0', b'"box_mm":29.0'))
    assert load_model(copy).digest != model.digest
    assert load_model(copy).card.box_mm == 29


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "not an ONNX model"),
        (lambda data: b"version https://git-lfs\n", "not an ONNX model"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data.replace(b"omline.card", b"other.entry"), "no model card"),
        (lambda data: data.replace(b'"version":1', b'"version":9'), "version"),
        (lambda data: data.replace(base64.b64encode(load_model().refiners["eye"])[:64], b"?" * 64), "damaged"),
        (lambda data: SHIPPED_WEIGHTS.read_bytes(), "PyTorch checkpoint; `omline convert"),
        (lambda data: PLAN, "TensorRT engine"),
        (lambda data: len(ULTRALYTICS_HEADER).to_bytes(4, "little") + ULTRALYTICS_HEADER + PLAN, "TensorRT engine"),
        (lambda data: len(ULTRALYTICS_HEADER).to_bytes(4, "little") + ULTRALYTICS_HEADER[:9], "TensorRT engine"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(model, tmp_path, spoil, cause):
    path = tmp_path / "model.onnx"
    path.write_bytes(spoil(model.data))
    with pytest.raises(ModelError, match=cause):
        load_model(path)


def test_a_missing_or_huge_file_is_refused_unread(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(ModelError, match="no model file"):
            load_model(path)
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(ModelError, match="larger"):
        load_model(tmp_path / "huge.onnx")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"classes": ["left_eye"] * 4}, "classes"),
        ({"input_size": 250}, "input_size"),
        ({"mm_per_pixel": 0.01}, "mm_per_pixel"),
        ({"window_hu": [0, 0, 1, 2]}, "window_hu must rise"),
        ({"window_out": [0, 1]}, "same number"),
        ({"window_out": [0, 1, 2, 255]}, "window_out"),
        ({"depth_gain": 0}, "depth_gain"),
        ({"box_size": 3}, "box_size"),
    ],
)
def test_a_bad_card_names_its_key(change, cause):
    with pytest.raises(ModelError, match=cause):
        parse_card(json.dumps({"provenance": "test", **change}), "card.json")
