"""Builds a model's TensorRT engine ahead of time, so that the service need not."""

from collections.abc import Iterator
from pathlib import Path

from engines.cache import PlanCache
from engines.errors import NoGpu, NotInstalled
from engines.gpu import TensorRtEngine
from engines.model import Model
from engines.plan import Gpu, build_plan, load_tensorrt

RTX_CARDS = (Gpu("RTX 20", (7, 5)), Gpu("RTX 30", (8, 6)), Gpu("RTX 40", (8, 9)), Gpu("RTX 50", (12, 0)))


def prepare_engines(model: Model, cache: Path | None) -> Iterator[str]:
    """Yields a line on each thing done. A GPU that is there but gives the wrong answer is an EngineError."""
    try:
        trt = load_tensorrt()
    except NotInstalled as error:
        yield f"no engine built: {error}. The model runs on the CPU as it is."
        return
    try:
        with TensorRtEngine(model, cache=cache) as engine:
            yield f"{engine.description}: agrees with the CPU on the known input"
            if engine.cached is None:
                raise OSError("the engine could not be saved; choose a --cache that can be written")
            yield str(engine.cached)
            return
    except (NoGpu, NotInstalled) as error:
        yield f"not run on a GPU: {error}"
    if not trt.is_rtx:
        yield f"no engine built: {trt.version} builds only on the GPU that will run it"
        return
    for gpu in RTX_CARDS:
        place = PlanCache(cache, model, trt, gpu)
        path = place.find() or place.store(build_plan(trt, model, gpu))
        yield f"FP16 engine for {gpu.name} cards: {path}"
