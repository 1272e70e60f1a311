"""Turns pydantic's findings into one line that names each key and its fix. Values stay out: one may be a token."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

MOST_FINDINGS = 5


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    return "; ".join(_finding(details, model) for details in error.errors()[:MOST_FINDINGS])


def _finding(details: ErrorDetails, model: type[BaseModel]) -> str:
    names = [part for part in details["loc"] if isinstance(part, str)]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in details["loc"]).lstrip(".")
    match details["type"]:
        case "extra_forbidden":
            return f"unknown key `{key}`: {_suggestion(names, model)}"
        case "missing":
            return f"`{key}` is missing: add it"
        case "model_type":
            return f"`{key}` must be a table, under the heading [{'.'.join(names)}]"
        case "tuple_type" if isinstance(details["input"], dict):
            return f"`{key}` is a list of tables: head each one [[{key}]]"
        case "tuple_type":
            return f"`{key}` must be a list, in square brackets"
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"`{key}`: {message}" if key else message


def _suggestion(names: list[str], model: type[BaseModel]) -> str:
    *table, unknown = names
    keys = list(_keys(model))
    beside = [key[-1] for key in keys if key[:-1] == table]
    if elsewhere := [key for key in keys if key[-1] == unknown]:
        home = ".".join(elsewhere[0][:-1])
        return f"it belongs under [{home}]" if home else "it belongs at the top, above the first [table]"
    if close := get_close_matches(unknown.lower(), beside, n=1):
        return f"did you mean `{close[0]}`?"
    return f"the keys here are {', '.join(beside)}"


def _keys(annotation: Any) -> Iterator[list[str]]:
    """The path of every key below a model, through lists and optional tables."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield [name]
            yield from ([name, *below] for below in _keys(field.annotation))
    for argument in get_args(annotation):
        yield from _keys(argument)
