"""One `key=value` line an event. No source path and no exception's text goes in: both may name a patient."""

import json
import logging
import os
import re
import sys
import threading
import time
import traceback
from pathlib import Path

LOGGER = logging.getLogger("appliance.service")
JOURNAL_PRIORITY = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}
JOURNAL_ERROR = 3
BARE_VALUE = re.compile(r"[\w.:/+-]+", re.ASCII)


def log(level: int, event: str, **facts: object) -> None:
    LOGGER.log(level, event, extra={"facts": facts})


def describe(error: BaseException) -> str:
    """What went wrong and where, without the values that the exception's own text may quote."""
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    frames = traceback.extract_tb(error.__traceback__)
    name = getattr(error, "sqlite_errorname", type(error).__name__)
    return f"{name} at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else name


class KeyValueFormatter(logging.Formatter):
    def __init__(self, *, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        facts = {"level": record.levelname.lower(), "event": record.getMessage(), **getattr(record, "facts", {})}
        if record.exc_info and record.exc_info[1]:
            facts["error"] = describe(record.exc_info[1])
        line = " ".join(f"{key}={_quoted(str(value))}" for key, value in facts.items() if value is not None)
        if self._journal:
            return f"<{JOURNAL_PRIORITY.get(record.levelno, JOURNAL_ERROR)}>{line}"
        return f"time={time.strftime('%Y-%m-%dT%H:%M:%S%z', time.localtime(record.created))} {line}"


def _quoted(text: str) -> str:
    return text if BARE_VALUE.fullmatch(text) else json.dumps(text)


def start_logging() -> None:
    """Only omline's own loggers are heard. Libraries' logs and warnings quote paths and header values."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(KeyValueFormatter(journal="JOURNAL_STREAM" in os.environ and not sys.stderr.isatty()))
    for name in ("appliance", "engines"):
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.setLevel(logging.DEBUG if os.environ.get("OMLINE_DEBUG") else logging.INFO)
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    if not os.environ.get("OMLINE_DEBUG"):
        threading.excepthook = _log_lost_thread


def _log_lost_thread(death: threading.ExceptHookArgs) -> None:
    """In place of a traceback: the watcher's would quote the folder at which it failed."""
    log(logging.ERROR, "thread_lost", error=death.exc_value and describe(death.exc_value))
