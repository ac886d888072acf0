"""A bad value in words that a user can act on, whichever reader has found it."""

import difflib
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pydantic import ValidationError

from scalegate.contract.fields import FieldError, Unreadable, dig, shown

_EXPECTED = {
    str: ("text", "quote it"),
    int: ("a whole number of 32 bits", "write it like 4, without quotes"),
    float: ("a number", "write it like 4 or 0.5, without quotes or a unit"),
    bool: ("true or false", "write it without quotes"),
    dict: ("a mapping", "check the indentation"),
    list: ("a list", "start each entry with a dash"),
}
_PYDANTIC_TYPES: dict[str, type] = {
    "string_type": str,
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), int),
    "float_type": float,
    **dict.fromkeys(("bool_type", "bool_parsing"), bool),
    **dict.fromkeys(("list_type", "tuple_type", "frozen_set_type"), list),
    **dict.fromkeys(("dict_type", "dataclass_type", "model_type"), dict),
}


def wrong_type(field: str, value: object, expected: type) -> FieldError:
    what, mend = _EXPECTED[expected]
    return FieldError(field, f"reads as {shown(value)}, which is not {what}", mend)


def closest(name: str, known: Collection[str], likeness: float = 0.6) -> str | None:
    by_lower = {each.lower(): each for each in known}
    return next(
        (by_lower[each] for each in difflib.get_close_matches(name[:100].lower(), by_lower, 1, likeness)),
        None,
    )


def translated(
    failure: ValidationError, value: object, fields_in: Callable[[list[str]], Sequence[str]] = lambda _: ()
) -> FieldError:
    """One of pydantic's errors about `value`. `fields_in` gives the fields that are allowed under a path."""
    # A misspelt field also makes the right one missing, and says more.
    error: Any = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
    kind, field = error["type"], _path(value, error["loc"])
    if kind in _PYDANTIC_TYPES:
        return wrong_type(field, error["input"], _PYDANTIC_TYPES[kind])
    if kind == "value_error":
        cause = error["ctx"]["error"]
        if isinstance(cause, Unreadable):
            return FieldError(field, cause.problem, cause.mend)
        return FieldError(field, str(cause), "correct it")
    if kind == "missing":
        return FieldError(field, "is missing", "add it")
    if kind == "extra_forbidden":
        *parents, name = [step for step in error["loc"] if isinstance(step, str)]
        close = closest(name, known := fields_in(parents))
        return FieldError(
            field, "is no field", f"write {close}" if close else f"the fields are {', '.join(known)}"
        )
    if kind == "too_long":
        return FieldError(
            field, f"has {error['ctx']['actual_length']} entries", f"keep to {error['ctx']['max_length']}"
        )
    if kind in ("too_short", "string_too_short"):
        return FieldError(field, "is empty", "fill it in")
    return FieldError(field, f"{shown(error['input'])} is not valid", f"it {error['msg'].partition(' ')[2]}")


def _path(value: Any, steps: Sequence[int | str]) -> str:
    """As the user wrote it: an entry without a list has no index."""
    path = ""
    for step in steps:
        if isinstance(step, int) and isinstance(value, list):
            path, value = f"{path}[{step}]", value[step]
        elif isinstance(step, str) and step != "[key]":
            path, value = f"{path}.{step if step.isprintable() else shown(step)}", dig(value, step)
    return path[1:200]
