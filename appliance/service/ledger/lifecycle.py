"""The life of a job, as a table. A job is one revision of one series."""

from enum import StrEnum


class State(StrEnum):
    RECEIVING = "receiving"
    """Files have come, and have not been looked at together yet."""
    QUEUED = "queued"
    RUNNING = "running"
    STAGED = "staged"
    """The result is ready in the staging folder, and waits for the quiet time to end."""
    PUBLISHING = "publishing"
    """Past the point of no return: this result goes out, whatever arrives or crashes now."""
    PUBLISHED = "published"
    SUPERSEDED = "superseded"
    SKIPPED = "skipped"
    """Not for us: a scout, a reformat, a site rule."""
    FAILED = "failed"
    """Set aside until `omline retry`, or until files of the series come again."""
    DROPPED = "dropped"
    """Its files left the inbox before there was a result."""
    REPEATED = "repeated"
    """It held nothing that an earlier result does not. Such a job is not kept."""


class Event(StrEnum):
    CHANGE = "change"
    """A file of the series came, changed or went."""
    ACCEPT = "accept"
    SKIP = "skip"
    LOSE = "lose"
    REPEAT = "repeat"
    START = "start"
    FINISH = "finish"
    INTERRUPT = "interrupt"
    """The work so far is lost: a crash, a restart, a full disk."""
    GIVE_UP = "give_up"
    COMMIT = "commit"
    REVEAL = "reveal"
    SUPERSEDE = "supersede"
    RETRY = "retry"


UNDECIDED = (State.RECEIVING, State.QUEUED, State.RUNNING, State.STAGED)
OPEN = (*UNDECIDED, State.PUBLISHING)
WITHOUT_RESULT = (State.SKIPPED, State.FAILED, State.DROPPED)
WITH_RESULT = (State.PUBLISHED, State.SUPERSEDED)

MOVES: dict[tuple[State, Event], State] = {
    (State.RECEIVING, Event.ACCEPT): State.QUEUED,
    (State.RECEIVING, Event.SKIP): State.SKIPPED,
    (State.RECEIVING, Event.LOSE): State.DROPPED,
    (State.RECEIVING, Event.REPEAT): State.REPEATED,
    (State.QUEUED, Event.START): State.RUNNING,
    (State.RUNNING, Event.FINISH): State.STAGED,
    (State.STAGED, Event.COMMIT): State.PUBLISHING,
    (State.PUBLISHING, Event.REVEAL): State.PUBLISHED,
    (State.PUBLISHING, Event.LOSE): State.DROPPED,
    (State.PUBLISHED, Event.SUPERSEDE): State.SUPERSEDED,
    **{(state, Event.CHANGE): State.RECEIVING for state in (*UNDECIDED, *WITHOUT_RESULT)},
    **{(state, Event.INTERRUPT): State.RECEIVING for state in OPEN},
    **{(state, Event.GIVE_UP): State.FAILED for state in (State.RECEIVING, State.RUNNING)},
    **{(state, Event.RETRY): State.RECEIVING for state in WITHOUT_RESULT},
}


class IllegalMoveError(Exception):
    def __init__(self, state: State, event: Event) -> None:
        super().__init__(f"a job that is {state} cannot {event}")


def advance(state: State, event: Event) -> State:
    if (state, event) not in MOVES:
        raise IllegalMoveError(state, event)
    return MOVES[state, event]
