import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from appliance.cli.main import main
from engines.cache import PlanCache
from engines.choose import open_engine
from engines.errors import EngineError
from engines.plan import Gpu, TensorRt
from tests.engines.fake_gpu import GOOD_PLAN, FakeGpu


@pytest.fixture
def gpu(monkeypatch, fp32, model):
    fake = FakeGpu(fp32.detect)
    api = SimpleNamespace(__name__="tensorrt", __version__="11", ILogger=object, Runtime=fake.Runtime)
    fake.trt = TensorRt(api)
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=fake))
    monkeypatch.setitem(sys.modules, "pycuda.driver", fake)
    monkeypatch.setattr("engines.gpu.load_tensorrt", lambda: fake.trt)
    monkeypatch.setattr("convert.engine.load_tensorrt", lambda: fake.trt)
    monkeypatch.setattr("engines.gpu.build_plan", fake.build_plan)
    monkeypatch.setattr("engines.gpu.CpuEngine", lambda *_, **__: nullcontext(fp32))  # spares a compilation
    monkeypatch.setattr("engines.plan.BATCH_PIXELS", 2 * model.card.input_size**2)
    return fake


def test_auto_takes_a_gpu_that_passes_and_one_thread_makes_every_call(gpu, probe, expected, tmp_path):
    with open_engine("auto", cache=tmp_path) as engine, ThreadPoolExecutor(2) as pool:
        assert (engine.name, engine.note, engine.degraded) == ("tensorrt", None, False)
        for answer in [*pool.map(engine.detect, [probe] * 2), engine.detect(probe)]:
            np.testing.assert_array_equal(answer, expected)
    assert len(gpu.threads) == 1
    assert threading.get_ident() not in gpu.threads
    assert gpu.contexts == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("init", "no usable GPU"),
        ("deserialize", "could not load the engine"),
        ("context", "could not create an execution context"),
        ("mem_alloc", "mem_alloc failed: an illegal"),
        ("execute", "could not run"),
        ("wrong", "known-answer"),
        ("nan", "known-answer"),
    ],
)
def test_a_gpu_that_fails_at_the_start_is_not_used(gpu, tmp_path, fault, cause):
    gpu.fault = fault
    with pytest.raises(EngineError, match=cause), open_engine("tensorrt", cache=tmp_path):
        pass
    assert gpu.contexts == 0
    assert not list(tmp_path.iterdir()), "an engine that failed must not be cached"


def test_auto_falls_back_to_the_cpu_and_says_why(gpu, engine, probe, tmp_path):
    gpu.fault = "wrong"
    with open_engine("auto", cache=tmp_path) as fallback:
        assert (fallback.name, fallback.degraded) == ("cpu", True)
        assert "known-answer" in fallback.note
        np.testing.assert_array_equal(fallback.detect(probe), engine.detect(probe))


def test_a_cpu_only_install_is_not_degraded(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    monkeypatch.delitem(sys.modules, "pycuda.driver", raising=False)
    with open_engine("auto") as engine:
        assert (engine.name, engine.degraded) == ("cpu", False)
        assert "extra `rtx` or `gpu`" in engine.note


@pytest.mark.parametrize("fault", ["shape", "execute", "synchronize", "nan"])
def test_a_failed_run_is_an_error_never_an_empty_answer(gpu, probe, tmp_path, fault):
    with open_engine("tensorrt", cache=tmp_path) as engine:
        gpu.fault = fault
        with pytest.raises(EngineError):
            engine.detect(probe)


@pytest.mark.parametrize(("plan", "builds"), [(GOOD_PLAN, 0), (b"unloadable plan", 1), (b"plan of another unit", 1)])
def test_a_cached_engine_is_used_only_if_it_passes(gpu, model, tmp_path, plan, builds):
    cache = PlanCache(tmp_path, model, gpu.trt, Gpu("Fake", (8, 9)))
    cache.store(plan)
    with open_engine("tensorrt", cache=tmp_path):
        assert gpu.builds == builds
    assert cache.find().read_bytes() == GOOD_PLAN


def test_an_unwritable_cache_costs_the_service_nothing_but_fails_convert(gpu, tmp_path, capsys):
    (tmp_path / "file").touch()
    with open_engine("auto", cache=tmp_path / "file") as engine:
        assert engine.name == "tensorrt"
    assert main(["convert", "--cache", str(tmp_path / "file")]) == 1
    assert "--cache" in capsys.readouterr().err


def test_convert_fails_if_the_gpu_disagrees_with_the_cpu(gpu, tmp_path, capsys):
    gpu.fault = "wrong"
    assert main(["convert", "--cache", str(tmp_path)]) == 1
    assert "known-answer" in capsys.readouterr().err
