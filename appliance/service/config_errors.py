"""Turns pydantic's findings into one line that names each key and its fix. Values stay out: one may be a token."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

MOST_FINDINGS = 5


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    known = {key[-1] for key in keys_of(model)}
    findings: dict[str, str] = {}
    for details in error.errors():
        place = list(details["loc"])
        if details["type"] != "extra_forbidden":  # a key of several types has a finding under each type's name
            place = [part for part in place if isinstance(part, int) or part in known]
        key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
        if key in findings:
            findings[key] += details["msg"].replace("Input should", ", or", 1)
        else:
            findings[key] = _finding(details, key, [part for part in place if isinstance(part, str)], model)
    return "; ".join(list(findings.values())[:MOST_FINDINGS])


def _finding(details: ErrorDetails, key: str, names: list[str], model: type[BaseModel]) -> str:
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
    keys = list(keys_of(model))
    beside = [key[-1] for key in keys if key[:-1] == table]
    if elsewhere := [key for key in keys if key[-1] == unknown]:
        home = ".".join(elsewhere[0][:-1])
        return f"it belongs under [{home}]" if home else "it belongs at the top, above the first [table]"
    if close := get_close_matches(unknown.lower(), beside, n=1):
        return f"did you mean `{close[0]}`?"
    return f"the keys here are {', '.join(beside)}"


def keys_of(annotation: Any) -> Iterator[list[str]]:
    """The path of every key below a model, through lists and optional tables."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield [name]
            yield from ([name, *below] for below in keys_of(field.annotation))
    for argument in get_args(annotation):
        yield from keys_of(argument)
