import numpy as np
import pytest

from appliance.cli.main import main
from appliance.demo.export import slice_datasets, write_series
from appliance.landmarks.points import NAMES
from appliance.outbox.result import Result
from convert.dataset import load_heads
from convert.evaluation.rescan import Subject
from tests.support.heads import small_head


@pytest.fixture(scope="session")
def subject():
    """The synthetic head, with its exact landmarks."""
    phantom = small_head()
    return Subject(phantom.volume, np.array([phantom.landmarks[name] for name in NAMES]))


@pytest.fixture(scope="session")
def real_subject(data):
    heads = {head.name: head for head in load_heads(data)}
    return lambda name: Subject(heads[name].read_volume(), heads[name].point_array)


@pytest.fixture
def align(tmp_path):
    """Exports a volume as DICOM and runs `omline align` on it. Gives the exit status, the result and its folder."""

    def run(volume, *options):
        write_series(slice_datasets(volume), tmp_path / "in")
        status = main(["align", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--engine", "cpu", *options])
        (found,) = (tmp_path / "out").glob("*/result.json")
        return status, Result.read(found.parent), found.parent

    return run
