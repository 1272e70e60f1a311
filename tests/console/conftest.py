import re
import time

import pytest

from appliance.console.app import create_app
from appliance.service.config import Config
from appliance.service.ledger.jobs import Ledger

TOKEN = "a token for the tests"
AS_A_BROWSER = {"Accept": "text/html,*/*"}


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now


def sign_in(client, token=TOKEN):
    """Returns the key that the session's forms carry."""
    page = client.post("/sign-in", data={"token": token}, follow_redirects=True).text
    return re.search(r'name="form_key" value="(.+?)"', page)[1]


@pytest.fixture
def config(tmp_path):
    folders = {name: tmp_path / name for name in ("inbox", "outbox", "state")}
    for folder in folders.values():
        folder.mkdir()
    with Ledger(folders["state"], create=True):
        return Config(**folders, console={"token": TOKEN, "names": ["CT-box.example"]})


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def app(config, clock):
    return create_app(config, clock)


@pytest.fixture
def client(app):
    return app.test_client()
