"""Finds the config file and the state folder. It imports nothing heavy, so that `omline status` starts at once."""

import argparse
import contextlib
import json
import tomllib
from pathlib import Path
from typing import Any

from appliance.errors import UsageError

DEFAULT_CONFIG = Path("/etc/omline/omline.toml")
DEFAULT_STATE = Path("/var/lib/omline")
FOLDER_OPTIONS = {
    "inbox": "the folder that the scanner exports to",
    "outbox": "the folder in which results appear",
    "state": "the folder of the service's ledger",
}
OPTIONS = (*FOLDER_OPTIONS, "engine", "method", "model", "quiet_seconds")
"""The keys that the command line can override."""
OPTIONS_FILE = "options.json"
LARGEST_CONFIG_BYTES = 1 << 20


def add_location_options(parser: argparse.ArgumentParser, *folders: str) -> None:
    """`--config`, and an option for each of the named folders."""
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help=f"the config file (default, if no folder is named: {DEFAULT_CONFIG})",
    )
    for name in folders:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR", help=FOLDER_OPTIONS[name])


def config_file(arguments: argparse.Namespace) -> Path | None:
    """A trial on folders of its own must not pick up the installed service's PACS, so it gets no default."""
    if arguments.config or any(getattr(arguments, name, None) for name in FOLDER_OPTIONS):
        return arguments.config
    try:
        DEFAULT_CONFIG.stat()
    except FileNotFoundError:
        return None
    except PermissionError:
        pass  # reading it says what to do
    return DEFAULT_CONFIG


def record_options(arguments: argparse.Namespace, state: Path) -> None:
    """Notes how the service was started. A full disk must not stop the start."""
    options = {"config": config_file(arguments)} | {name: getattr(arguments, name) for name in OPTIONS}
    text = json.dumps({"schema": 1, "options": options}, default=lambda path: str(path.absolute()))
    with contextlib.suppress(OSError):
        (state / OPTIONS_FILE).write_text(text, encoding="utf-8")


def recall_options(arguments: argparse.Namespace) -> argparse.Namespace:
    """`--state` alone stands for the config and the options with which that folder's service was last started."""
    if not arguments.state or arguments.config or arguments.inbox or arguments.outbox:
        return arguments
    try:
        options = json.loads((arguments.state / OPTIONS_FILE).read_bytes())["options"]
    except (FileNotFoundError, ValueError):
        return arguments
    config = options["config"] and Path(options["config"])
    return argparse.Namespace(**options | {"config": config, "state": arguments.state.absolute()})


def state_folder(arguments: argparse.Namespace) -> Path:
    path = config_file(arguments)
    return Path(arguments.state or (read_toml(path) if path else {}).get("state", DEFAULT_STATE))


def read_toml(path: Path) -> dict[str, Any]:
    """The file's tables, with its folders and its model made absolute from the file's own folder."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_CONFIG_BYTES + 1)
        if len(content) > LARGEST_CONFIG_BYTES:
            raise UsageError(f"{path} is over 1 MB, so it is no config file")
        values = tomllib.loads(content.decode("utf-8-sig"))
    except PermissionError:
        raise UsageError(f"may not read {path}: run this with sudo, or as the service's user") from None
    except OSError as error:
        raise UsageError(f"cannot read the config file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    for key in values.keys() & {*FOLDER_OPTIONS, "model"}:
        if not isinstance(values[key], str) or not values[key].strip() or "\0" in values[key]:
            raise UsageError(f'{path}: `{key}` must be a path in quotes, as in {key} = "/srv/omline/{key}"')
        try:
            values[key] = path.absolute().parent / Path(values[key]).expanduser()
        except RuntimeError:
            raise UsageError(f"{path}: `{key}` starts with a ~ that is no user's home; give the full path") from None
    return values
