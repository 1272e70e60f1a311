import logging

import pytest

from appliance.delivery import retries, sender
from appliance.service.logs import LOGGER
from tests.support.pacs import Identity


@pytest.fixture
def brisk(monkeypatch):
    """The same back-off, twenty times as fast."""
    monkeypatch.setattr(retries, "FIRST_DELAY_SECONDS", 0.05)
    monkeypatch.setattr(retries, "LONGEST_DELAY_SECONDS", 0.5)
    monkeypatch.setattr(sender, "POLL_SECONDS", 0.025)


@pytest.fixture(scope="session")
def identities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    return {
        "peer": Identity.create(folder, "peer"),
        "omline": Identity.create(folder, "omline"),
        "named": Identity.create(folder, "named", "DNS:pacs.example"),
    }


@pytest.fixture
def logged():
    """The facts of each warning or error."""
    facts = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: facts.append(record.facts)
    LOGGER.addHandler(handler)
    yield facts
    LOGGER.removeHandler(handler)
