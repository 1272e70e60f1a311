import pytest

from tests.service.rig import Rig


@pytest.fixture
def make_rig(tmp_path):
    """Gives a rig that has looked at its inbox once."""
    rigs = []

    def make(**settings):
        rigs.append(Rig(tmp_path, **settings))
        rigs[-1].run()
        return rigs[-1]

    yield make
    for each in rigs:
        each.close()


@pytest.fixture
def rig(make_rig):
    return make_rig()
