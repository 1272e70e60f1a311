"""The real TensorRT builder, with no GPU."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from appliance.cli.main import main
from engines.cache import PlanCache
from engines.errors import EngineError, ModelError
from engines.model import load_model
from engines.plan import Gpu, build_plan

ADA = Gpu("RTX 4090", (8, 9))


def test_convert_builds_the_shipped_model_for_every_rtx_generation(rtx, model, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    assert main(["convert", "--cache", str(tmp_path)]) == 0
    assert "not run on a GPU" in capsys.readouterr().out
    assert len(list(tmp_path.iterdir())) == 4
    plan = PlanCache(tmp_path, model, rtx, ADA).find()
    assert len(model.data) < plan.stat().st_size < 2 * len(model.data), "FP32 weights would take twice the room"
    with pytest.raises(ModelError, match="TensorRT engine"):
        load_model(plan)


def test_an_fp32_graph_is_refused_rather_than_built_slow(rtx, model):
    graph = onnx.load_from_string(model.data)
    graph.graph.node[0].attribute[0].i = onnx.TensorProto.FLOAT
    for tensor in graph.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            widened = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(widened, tensor.name))
    with pytest.raises(EngineError, match="not all FP16"):
        build_plan(rtx, replace(model, data=graph.SerializeToString()), ADA)


def test_what_tensorrt_declines_is_one_line_with_the_cause(rtx, model):
    with pytest.raises(EngineError, match=r"compute capability 9\.0; use the extra `gpu`"):
        build_plan(rtx, model, Gpu("H100", (9, 0)))
    with pytest.raises(EngineError, match="could not read") as caught:
        build_plan(rtx, replace(model, data=model.data.replace(b"MaxPool", b"MaxFool")), ADA)
    assert "Plugin not found" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_the_cache_is_keyed_by_model_tensorrt_version_and_gpu(model, tmp_path):
    trt = SimpleNamespace(version="tensorrt 11.4.0", is_rtx=False)
    path = PlanCache(tmp_path, model, trt, ADA).store(b"plan")
    assert PlanCache(tmp_path, model, trt, ADA).find() == path
    assert path.read_bytes() == b"plan"
    for key in (
        (replace(model, digest="0" * 64), trt, ADA),
        (model, SimpleNamespace(version="tensorrt 11.4.1", is_rtx=False), ADA),
        (model, trt, Gpu("RTX 4060", (8, 9))),
        (model, trt, Gpu("RTX 4090", (12, 0))),
    ):
        assert PlanCache(tmp_path, *key).find() is None


def test_a_damaged_engine_is_never_loaded_and_is_replaced(model, tmp_path):
    cache = PlanCache(tmp_path, model, SimpleNamespace(version="tensorrt 11.4.0", is_rtx=False), ADA)
    cache.store(b"whole plan").write_bytes(b"whole")
    assert cache.find() is None
    assert [cache.store(b"new plan")] == list(tmp_path.iterdir())
