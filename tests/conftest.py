import json
import os
import zipfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real scans."""
    if "OMLINE_TEST_DATA" not in os.environ:
        pytest.skip("OMLINE_TEST_DATA is not set")
    return Path(os.environ["OMLINE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def labels(data):
    return json.loads((data / "heads.json").read_text())


@pytest.fixture(scope="session")
def real_series(data, tmp_path_factory):
    """Gives the folder of an unzipped real export, by name. Tests must not change it."""
    root = tmp_path_factory.mktemp("real")

    def unzipped(name):
        if not (root / name).exists():
            with zipfile.ZipFile(data / "dicom" / f"{name}.zip") as archive:
                archive.extractall(root / name)
        return root / name

    return unzipped


@pytest.fixture(scope="session")
def engine():
    from engines.choose import open_engine

    with open_engine("cpu") as opened:
        yield opened
