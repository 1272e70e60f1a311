import pytest

from engines.cpu import CpuEngine
from engines.known_answer import probe_planes
from engines.model import load_model
from engines.plan import load_tensorrt


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture(scope="session")
def probe(model):
    return probe_planes(model.card)


@pytest.fixture(scope="session")
def fp32(model):
    with CpuEngine(model, precision="fp32") as opened:
        yield opened


@pytest.fixture(scope="session")
def expected(fp32, probe):
    return fp32.detect(probe)


@pytest.fixture(scope="session")
def rtx():
    """The real TensorRT for RTX, which builds engines without a GPU."""
    pytest.importorskip("tensorrt_rtx")
    if not load_tensorrt().is_rtx:
        pytest.skip("the other build of TensorRT is installed too, and comes first")
    return load_tensorrt()
