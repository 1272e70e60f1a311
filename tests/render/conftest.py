import pytest

from appliance.render.renderer import Renderer


@pytest.fixture(scope="package")
def renderer():
    with Renderer() as opened:
        yield opened
