"""The output folder: which results it holds, what they were made from, and what was skipped."""

import fcntl
import json
import os
import shutil
import threading
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import Field

from appliance.errors import UsageError
from appliance.intake.discover import Found
from appliance.intake.series import Series
from appliance.outbox.publish import STAGING, job_name, publish, staging_folder
from appliance.outbox.result import RESULT_FILE, Record, Result

RECEIPT_FILE = ".receipt.json"
SKIPS_FILE = "skipped.jsonl"
STAGED_PREFIX = "align-"
"""Sets our unfinished folders apart from those of a service that has the same outbox."""


class Receipt(Record):
    """Lies in the result's folder, so that it appears and goes with it."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    series_key: str
    acquisition_key: str | None
    content: str
    recipe: str
    """A digest of the settings, the model, the version and any landmarks."""


class Held(NamedTuple):
    result: Result
    receipt: Receipt | None
    """None for a result of the service."""


def result_folders(out: Path) -> list[Path]:
    return [path.parent for path in out.glob(f"*/{RESULT_FILE}")]


class Shelf(ExitStack):
    """Entering creates and locks the folder, and clears what an interrupted run left unfinished."""

    def __init__(self, out: Path) -> None:
        super().__init__()
        self.out = out
        self._held: dict[str, list[Held]] = defaultdict(list)
        self._by_acquisition: dict[str | None, list[Held]] = defaultdict(list)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        try:
            (self.out / STAGING).mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.out, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"cannot write to {self.out}: {error.strerror}") from None
        self.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise UsageError(f"another `omline align` is writing to {self.out}") from None
        except OSError:  # some network file systems cannot lock a folder
            pass
        self._clear_staging()
        self.callback(self._clear_staging)
        for folder in result_folders(self.out):
            with suppress(OSError, ValueError):  # not a result of ours
                receipt = folder / RECEIPT_FILE
                self._add(
                    Result.read(folder), Receipt.model_validate_json(receipt.read_bytes()) if receipt.exists() else None
                )
        return self

    def latest(self, series: Series) -> Held | None:
        with self._lock:
            ours = [
                held for held in self._held[series.uid] if not held.receipt or held.receipt.series_key == series.key
            ]
        return max(ours, key=lambda held: held.result.revision, default=None)

    def sibling(self, series: Series, recipe: str) -> Result | None:
        """A current result of the same acquisition: a corrected one, else the one of this recipe with most slices."""
        with self._lock:
            held = self._by_acquisition[series.acquisition_key] if series.acquisition_key else []
            superseded = {each.result.supersedes for each in held}
            others = [
                result
                for result, receipt in held
                if receipt
                and receipt.series_key != series.key
                and (result.method == "manual" or receipt.recipe == recipe)
            ]
        return max(
            (result for result in others if result.head_axes and result.job not in superseded),
            key=lambda result: (result.method == "manual", result.status == "aligned", result.source.slices),
            default=None,
        )

    def free_name(self, series: Series, revision: int) -> tuple[str, int]:
        while (self.out / job_name(series, revision)).exists():
            revision += 1
        return job_name(series, revision), revision

    def stage(self, name: str) -> Path:
        return staging_folder(self.out, STAGED_PREFIX + name)

    def put(self, staged: Path, result: Result, receipt: Receipt) -> None:
        (staged / RECEIPT_FILE).write_text(receipt.model_dump_json(by_alias=True), encoding="utf-8")
        publish(staged, self.out, result.job)
        self._add(result, receipt)

    def record_skips(self, found: Found) -> None:
        """Adds the lines that are not there yet. Files are counted, since their names may be the patient's."""
        entries = [
            ({"series_uid": each.uid, "images": len(each.images)}, each.skip) for each in found.series if each.skip
        ]
        entries += [
            ({"files": count}, reason) for reason, count in Counter(skip.reason for skip in found.skips).items()
        ]
        lines = [json.dumps({"schema": 1, **what, "reason": reason.model_dump()}) + "\n" for what, reason in entries]
        if lines:
            with (self.out / SKIPS_FILE).open("a+", encoding="utf-8") as file:
                file.seek(0)
                known = set(file)
                file.writelines(line for line in lines if line not in known)

    def _add(self, result: Result, receipt: Receipt | None) -> None:
        with self._lock:
            self._held[result.source.series_uid].append(Held(result, receipt))
            self._by_acquisition[receipt.acquisition_key if receipt else None].append(Held(result, receipt))

    def _clear_staging(self) -> None:
        for folder in (self.out / STAGING).glob(f"{STAGED_PREFIX}*"):
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            (self.out / STAGING).rmdir()
