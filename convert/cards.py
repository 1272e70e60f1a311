"""Works out a model's card from what its file says and what the user says."""

import json
import re
from pathlib import Path
from typing import Any

from engines.card import CLASSES, ModelCard, parse_card
from engines.errors import ModelError

MAX_CARD_BYTES = 1 << 16
FIELD_OF_VIEW_MM = 256
PICTURE_CONVENTIONS = {"box": "square", "channel_offsets_mm": (0, 0, 0), "depth_gain": 0}
"""A model that ultralytics trained saw one slice to a picture, and its boxes' shapes mean nothing."""


def read_card_file(path: Path) -> dict[str, Any]:
    """Any of a card's keys, as JSON."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CARD_BYTES + 1)
        if len(data) > MAX_CARD_BYTES:
            raise ModelError(f"the card {path} is over {MAX_CARD_BYTES >> 10} kB")
        stated = json.loads(data)
    except OSError as error:
        raise ModelError(f"cannot read the card {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"the card {path} is not valid JSON: {error}") from None
    if not isinstance(stated, dict):
        raise ModelError(f'the card {path} must be a JSON object, such as {{"input_size": 512}}')
    return stated


def infer_card(source: Path, names: dict[int, str] | None, size: int | None, stated: dict[str, Any]) -> ModelCard:
    """`names` are the classes that ultralytics recorded. What neither the file nor `stated` gives is the default."""
    fields: dict[str, Any] = {"provenance": f"Converted from {source.name!a}."}
    if names is not None:
        fields |= PICTURE_CONVENTIONS | {"classes": _classes(source, names, stated.get("classes"))}
    size = stated.get("input_size", size)
    if isinstance(size, int) and size > 0:
        fields |= {"input_size": size, "mm_per_pixel": FIELD_OF_VIEW_MM / size}
    return parse_card(json.dumps(fields | stated), source)


def _classes(source: Path, names: dict[int, str], stated: Any) -> Any:
    """A wrong order would mirror the head, so it is never guessed, and never overruled."""
    if len(names) != len(CLASSES):
        raise ModelError(f"{source} has {len(names)} classes; omline needs four: {', '.join(CLASSES)}")
    found = [re.sub(r"[\s-]+", "_", str(names[index]).strip().lower()) for index in sorted(names)]
    if sorted(found) == sorted(CLASSES):
        if stated not in (None, found, tuple(found)):
            raise ModelError(f"the card's classes contradict those of {source}, which are {', '.join(found)}")
        return found
    if stated is None:
        raise ModelError(
            f"the classes of {source} are called {', '.join(found)}; give a --card whose `classes` "
            f"lists {', '.join(CLASSES)} in the model's order"
        )
    return stated
