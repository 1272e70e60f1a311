"""Finds the config file and the state folder. It imports nothing heavy, so that `omline status` starts at once."""

import argparse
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
    return DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None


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
    except OSError as error:
        raise UsageError(f"cannot read the config file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    for key in values.keys() & {*FOLDER_OPTIONS, "model"}:
        if not isinstance(values[key], str) or not values[key].strip() or "\0" in values[key]:
            raise UsageError(f'{path}: `{key}` must be a path in quotes, as in {key} = "/srv/omline/{key}"')
        values[key] = path.absolute().parent / Path(values[key]).expanduser()
    return values
