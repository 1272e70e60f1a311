"""The config file of `omline serve`."""

import argparse
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from appliance.console.settings import ConsoleSettings
from appliance.delivery.settings import Destinations, Host, Port, ReceiverSettings
from appliance.errors import UsageError
from appliance.intake.rules import Phrases, SiteRules
from appliance.section import Section
from appliance.service.config_errors import explain
from appliance.service.locate import DEFAULT_STATE, FOLDER_OPTIONS, OPTIONS, config_file, read_toml
from appliance.settings import JobSettings

DAY_SECONDS = 86_400


class Retention(Section):
    """Days after which what was delivered is removed. Left out, nothing is."""

    # Strict, or else `inbox_days = false` would mean 0 days.
    inbox_days: float | None = Field(default=None, ge=0, strict=True)
    outbox_days: float | None = Field(default=None, ge=0, strict=True)


class MetricsSettings(Section):
    host: Host = "127.0.0.1"
    port: Port = 9642


class Config(JobSettings):
    version: Literal[1] = 1
    inbox: Path = Path("/srv/omline/inbox")
    outbox: Path = Path("/srv/omline/outbox")
    state: Path = DEFAULT_STATE
    engine: Literal["auto", "tensorrt", "cpu"] = "auto"
    model: Path | None = None

    quiet_seconds: float = Field(default=2, ge=0, le=DAY_SECONDS)
    """The wait after the last file of a series that looks whole."""
    long_quiet_seconds: float = Field(default=60, ge=0, le=DAY_SECONDS)
    """The wait for one that does not, and before anything unproven goes to a PACS."""
    scan_seconds: float = Field(default=1, gt=0, le=3600)
    file_events: bool = True
    markers: Phrases = ("done", "*.done", "complete", "*.complete")
    """Names of files by which an exporter says that a folder is complete."""

    min_free_mb: int = Field(default=2000, ge=0)
    attempts: int = Field(default=3, ge=1, le=100)
    stage_deadline_seconds: float = Field(default=300, gt=0, le=DAY_SECONDS)

    rules: SiteRules = Field(default_factory=SiteRules)
    retention: Retention = Field(default_factory=Retention)
    pacs: Destinations = ()
    receiver: ReceiverSettings | None = None
    console: ConsoleSettings | None = None
    metrics: MetricsSettings | None = None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len({folder.resolve() for folder in (self.inbox, self.outbox, self.state)}) < len(FOLDER_OPTIONS):
            raise ValueError("`inbox`, `outbox` and `state` must be three different folders")
        if self.retention.outbox_days is not None and not self.pacs:
            raise ValueError("`retention.outbox_days` removes only what a PACS has taken; add a [[pacs]] or drop it")
        return self

    @property
    def job_settings(self) -> JobSettings:
        return JobSettings(**{name: getattr(self, name) for name in JobSettings.model_fields})

    @property
    def long_wait_seconds(self) -> float:
        return max(self.quiet_seconds, self.long_quiet_seconds)

    @property
    def min_free_bytes(self) -> int:
        return self.min_free_mb * 1_000_000


def load_config(path: Path | None, **overrides: Any) -> Config:
    """An override of None leaves the file's value. Raises UsageError, which names each bad key and its fix."""
    values = read_toml(path) if path else {}
    for key, value in overrides.items():
        if value is not None:
            values[key] = value.absolute() if isinstance(value, Path) else value
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"{path}: {explain(error, Config)}" if path else explain(error, Config)) from None


def config_from_arguments(arguments: argparse.Namespace) -> Config:
    """For a command that called `add_location_options`, with whichever overriding options it has."""
    return load_config(config_file(arguments), **{name: getattr(arguments, name, None) for name in OPTIONS})
