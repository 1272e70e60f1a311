import json

import pytest

from appliance.cli.main import main
from appliance.landmarks.labels import save_labelled
from tests.support.heads import small_head


@pytest.fixture(scope="session")
def phantom():
    return small_head()


@pytest.fixture
def folder(tmp_path, phantom):
    """Two patients, as the console saves them."""
    for name in ("ann", "bob"):
        save_labelled(tmp_path / "data", name, phantom.volume, phantom.landmarks, f"key-{name}")
    return tmp_path / "data"


@pytest.fixture
def relabel(folder):
    def change(name, **changes):
        path = folder / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


@pytest.fixture
def train(capsys):
    """Runs `omline train`; gives its exit status, its output and its last line of errors."""

    def run(*words):
        status = main(["train", *map(str, words), "--threads", "1", "--device", "cpu"])
        out, err = capsys.readouterr()
        return status, out, err.strip().rpartition("\n")[2]

    return run
