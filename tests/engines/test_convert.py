import codecs
import json
import os
import shutil
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

from appliance.cli.main import main
from engines.card import CLASSES
from engines.cpu import CpuEngine
from engines.known_answer import disagreement, probe_planes
from engines.model import SHIPPED_MODEL, load_model
from tests.support.models import SHIPPED_WEIGHTS

NAMES = dict(enumerate(["Left eye", "Right eye", "left-EAC", "right_eac"]))


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, without the engine builds. Gives the model, or the line of refusal."""
    monkeypatch.setattr("convert.engine.RTX_CARDS", ())
    monkeypatch.setattr("convert.engine.TensorRtEngine._start", lambda self: setattr(self, "cached", "skipped"))
    monkeypatch.chdir(tmp_path)

    def run(source, card=None):
        options = []
        if card is not None:
            (tmp_path / "card.json").write_bytes(card if isinstance(card, bytes) else json.dumps(card).encode())
            options = ["--card", "card.json"]
        status = main(["convert", str(source), *options])
        out = tmp_path / f"{source.stem}.omline.onnx"
        if status == 0:
            return load_model(out)
        (line,) = capsys.readouterr().err.splitlines()
        assert status == 2
        assert not out.exists()
        return line

    return run


@pytest.fixture(scope="module")
def torch():
    if not all(map(find_spec, ["torch", "ultralytics"])):
        pytest.skip("needs the extra `train`")
    from convert.checkpoint import torch

    return torch


@pytest.fixture(scope="module")
def save_checkpoint(torch, tmp_path_factory):
    """The shipped weights, saved in the layout of ultralytics' trainer."""
    from convert.checkpoint import load_network

    def save(names=NAMES, size=256, network=None):
        network = network or load_network(SHIPPED_WEIGHTS)
        network.names = names
        path = tmp_path_factory.mktemp("run") / "best.pt"
        torch.save({"epoch": 9, "model": None, "ema": network.half(), "train_args": {"imgsz": size}}, path)
        return path

    return save


def answer(model, planes):
    with CpuEngine(model, precision="fp32") as engine:
        return engine.detect(planes)


def test_the_shipped_weights_are_the_shipped_model(torch, convert, probe, expected):
    assert disagreement(answer(convert(SHIPPED_WEIGHTS), probe), expected) is None


def test_the_shipped_graph_is_fp16_with_fp32_decoding_and_a_dynamic_batch(model):
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(model.data)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    by_operator = {kind: {types[n.output[0]] for n in graph.node if n.op_type == kind} for kind in ("Conv", "Softmax")}
    assert by_operator == {"Conv": {onnx.TensorProto.FLOAT16}, "Softmax": {onnx.TensorProto.FLOAT}}
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param


def test_an_ultralytics_checkpoint_gives_its_size_and_classes_and_answers_as_torch_does(
    torch, save_checkpoint, convert
):
    from convert.checkpoint import load_network

    source = save_checkpoint(size=320)
    before = source.read_bytes()
    model = convert(source)
    card = model.card
    assert (card.input_size, card.mm_per_pixel, card.classes) == (320, 0.8, CLASSES)
    assert (card.box, card.channel_offsets_mm) == ("square", (0, 0, 0))
    planes = probe_planes(card)
    with torch.no_grad():
        assert disagreement(answer(model, planes), load_network(source)(torch.from_numpy(planes))[0].numpy()) is None
    assert source.read_bytes() == before


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"batch": 2, "opset": 12}, {"dynamic": True}], ids=["fixed", "dynamic"])
def test_ultralytics_own_onnx_export_converts(save_checkpoint, convert, probe, expected, options):
    from ultralytics import YOLO

    source = save_checkpoint()
    YOLO(source).export(format="onnx", imgsz=256, simplify=False, **options)
    model = convert(source.with_suffix(".onnx"), {"box": "depth_coded", "depth_gain": 0.06})
    assert model.card.box == "depth_coded"
    assert disagreement(answer(model, probe), expected) is None


def test_a_graph_whose_nodes_are_out_of_order_converts(convert, model, probe, expected, tmp_path):
    """As in ultralytics' FP16 export, which puts the cast of the input last."""
    graph = onnx.load_from_string(model.data)
    graph.graph.node.insert(len(graph.graph.node), graph.graph.node.pop(1))
    onnx.save(graph, tmp_path / "half.onnx")
    assert disagreement(answer(convert(tmp_path / "half.onnx"), probe), expected) is None


def test_a_converted_model_keeps_its_card_but_for_what_is_stated(convert, model):
    card = codecs.BOM_UTF8 + b'{\r\n"provenance": "Ward 7"\r\n}\r\n'
    assert convert(SHIPPED_MODEL, card).card == model.card.model_copy(update={"provenance": "Ward 7"})


def test_a_model_whose_sides_are_swapped_is_refused(convert):
    assert "left and right are swapped" in convert(
        SHIPPED_MODEL, {"classes": ["right_eye", "left_eye", "right_eac", "left_eac"]}
    )


def test_the_order_of_the_classes_is_never_guessed(save_checkpoint, convert):
    assert "give a --card" in convert(save_checkpoint(dict(enumerate("abcd"))))
    assert "contradict" in convert(save_checkpoint(), {"classes": CLASSES[::-1]})
    assert "has 2 classes" in convert(save_checkpoint({0: "eye", 1: "ear"}))


def test_a_checkpoint_cannot_run_code(torch, convert, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "trap.pt")
    assert "holds more than" in convert(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()


def test_other_checkpoints_are_refused(torch, convert, tmp_path):
    source = tmp_path / "other.pt"
    source.write_bytes(SHIPPED_WEIGHTS.read_bytes()[:100_000])
    assert "damaged" in convert(source)
    torch.save({"layer.weight": torch.zeros(3)}, source)
    assert "does not hold a YOLOv8" in convert(source)


def test_a_graph_that_decodes_its_boxes_otherwise_is_refused(convert, model, tmp_path):
    graph = onnx.load_from_string(model.data)
    next(node for node in graph.graph.node if node.op_type == "Sub" and "omline" in node.name).op_type = "Add"
    onnx.save(graph, tmp_path / "odd.onnx")
    assert "does not answer as its source does" in convert(tmp_path / "odd.onnx")


def test_diverged_weights_are_refused(convert, model, tmp_path):
    graph = onnx.load_from_string(model.data)
    weights = next(tensor for tensor in graph.graph.initializer if len(tensor.dims) == 4)
    weights.raw_data = np.full(weights.dims, np.nan, np.float16).tobytes()
    onnx.save(graph, tmp_path / "nan.onnx")
    assert "not finite" in convert(tmp_path / "nan.onnx")


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[" * 50_000, "not valid JSON"),
        (b" " * 100_000, "over 64 kB"),
        (b"[]", "JSON object"),
        ({"input_sise": 256}, "input_sise"),
        ({"input_size": "big"}, "input_size"),
        ({"input_size": 512}, "takes 256 pixels"),
    ],
    ids=range(7),
)
def test_a_bad_card_file_is_one_line(convert, card, cause):
    assert cause in convert(SHIPPED_MODEL, card)


def test_the_source_is_never_replaced(tmp_path, capsys):
    source = shutil.copy(SHIPPED_MODEL, tmp_path)
    assert main(["convert", source, "--out", source]) == 2
    assert "would replace" in capsys.readouterr().err
