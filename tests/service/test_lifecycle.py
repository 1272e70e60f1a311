import itertools
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import UsageError
from appliance.service.ledger.database import LEDGER_FILE
from appliance.service.ledger.jobs import Ledger
from appliance.service.ledger.lifecycle import MOVES, Event, IllegalMoveError, State, advance

LEGAL = {
    "receiving": "change>receiving interrupt>receiving accept>queued skip>skipped lose>dropped repeat>repeated "
    "give_up>failed",
    "queued": "change>receiving interrupt>receiving start>running",
    "running": "change>receiving interrupt>receiving finish>staged give_up>failed",
    "staged": "change>receiving interrupt>receiving commit>publishing",
    "publishing": "interrupt>receiving reveal>published lose>dropped",
    "published": "supersede>superseded",
    "superseded": "",
    "repeated": "",
    "skipped": "change>receiving retry>receiving",
    "failed": "change>receiving retry>receiving",
    "dropped": "change>receiving retry>receiving",
}


def test_each_pair_of_state_and_event_moves_as_listed_or_names_both():
    for state, event in itertools.product(State, Event):
        moves = dict(move.split(">") for move in LEGAL[state].split())
        if event in moves:
            assert advance(state, event) == moves[event]
        else:
            with pytest.raises(IllegalMoveError, match=f"{state}.*{event}"):
                advance(state, event)


@given(st.lists(st.integers(0, 100), max_size=60))
def test_on_any_path_a_job_is_revealed_at_most_once_and_only_straight_after_its_commit(choices):
    state, events = State.RECEIVING, []
    for choice in choices:
        if possible := [event for event in Event if (state, event) in MOVES]:
            events.append(possible[choice % len(possible)])
            state = advance(state, events[-1])
    if Event.REVEAL in events:
        at = events.index(Event.REVEAL)
        assert events[at - 4 : at] == [Event.ACCEPT, Event.START, Event.FINISH, Event.COMMIT]
        assert events[at + 1 :] in ([], [Event.SUPERSEDE])


def test_a_move_that_fails_changes_nothing(tmp_path):
    with Ledger(tmp_path, create=True) as ledger:
        job = ledger.open("series")
        with pytest.raises(IllegalMoveError):
            ledger.move(job, Event.REVEAL, name="x")
        with pytest.raises(sqlite3.IntegrityError):
            ledger.move(job, Event.ACCEPT, revision=None)
        with pytest.raises(sqlite3.IntegrityError):
            ledger.open("series")
        assert ledger.queue() == [job]


def test_a_ledger_from_a_later_release_is_refused(tmp_path):
    with Ledger(tmp_path, create=True) as ledger:
        ledger.database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="later omline"):
        Ledger(tmp_path, create=True)


def test_a_damaged_ledger_is_named_and_left_as_it_is(tmp_path):
    (tmp_path / LEDGER_FILE).write_text("not a database" * 99)
    with pytest.raises(UsageError, match="damaged"):
        Ledger(tmp_path, create=True)
    assert (tmp_path / LEDGER_FILE).read_text() == "not a database" * 99
