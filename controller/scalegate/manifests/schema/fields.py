"""Checks the fields of a Ray or Kueue object against its CRD, of which `shapes.json` is a digest.

A shape is the name of a scalar type or of another shape, or a mapping with one of `fields`, `items`, `values`
and `enum`. `hack/shapes.py` writes them.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from scalegate.contract.fields import FieldError, Json, dig, shown
from scalegate.model.field_errors import closest, wrong_type

_SCALARS: dict[str, type] = {"string": str, "integer": int, "number": float, "boolean": bool}
_LIKENESS = 0.8  # of a misspelling to the right name
_NEARBY = 3  # how many levels a field may have slipped


class NewerField(FieldError):
    """A name that resembles no known one. A later Kueue or KubeRay may have it."""


@cache
def _shapes() -> dict[str, Any]:
    shapes: dict[str, Any] = json.loads(files(__package__).joinpath("shapes.json").read_text())
    return shapes


def field_faults(obj: Json) -> Iterator[FieldError]:
    """Nothing for a kind or version that the digest lacks."""
    root = f"{obj.get('apiVersion')}/{obj.get('kind')}"
    for fault in _faults(obj, root, "", ()) if root in _shapes() else ():
        # An API server has taken what has a UID, so its CRD is newer than ours.
        yield NewerField(fault.field, fault.problem, fault.mend) if dig(obj, "metadata", "uid") else fault


def _faults(value: Any, shape: Any, path: str, around: Sequence[tuple[str, Json]]) -> Iterator[FieldError]:
    """`around` has the path and the fields of each enclosing mapping."""
    if value is None or shape == "any":
        return
    if isinstance(shape, str) and shape in _SCALARS:
        is_whole = isinstance(value, float) and value.is_integer()
        types = {type(value), *([int] if is_whole else []), *([float] if type(value) is int else [])}
        if _SCALARS[shape] not in types:
            yield wrong_type(path, value, _SCALARS[shape])
        return
    shape = _shapes()[shape] if isinstance(shape, str) else shape
    if "enum" in shape:
        if value not in shape["enum"]:
            close = closest(str(value), shape["enum"], _LIKENESS)
            mend = f"write {close or ' or '.join(filter(None, shape['enum']))}"
            yield (FieldError if close else NewerField)(path, f"{shown(value)} is not a choice", mend)
    elif not isinstance(value, expected := list if "items" in shape else dict):
        yield wrong_type(path, value, expected)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _faults(item, shape["items"], f"{path}[{index}]", around)
    elif "values" in shape:
        for key, item in value.items():
            yield from _faults(item, shape["values"], f"{path}[{shown(key)}]", around)
    else:
        yield from _mapping(value, shape, path, around)


def _mapping(value: Json, shape: Json, path: str, around: Sequence[tuple[str, Json]]) -> Iterator[FieldError]:
    fields, prefix, strays = shape["fields"], f"{path}." if path else "", False
    for key, item in value.items():
        if key in fields:
            yield from _faults(item, fields[key], prefix + key, (*around, (path, fields)))
        elif item is not None:
            strays = True
            yield _unknown(str(key), prefix, fields, around)
    for key in () if strays else shape.get("required", ()):  # the stray field is likely the missing one
        if value.get(key) is None:
            yield FieldError(prefix + key, "is missing", "add it")


def _unknown(key: str, prefix: str, fields: Json, around: Sequence[tuple[str, Json]]) -> FieldError:
    field = prefix + (key if key.isprintable() and len(key) < 100 else shown(key))
    if close := closest(key, fields, _LIKENESS):
        return FieldError(field, "is no field", f"write {close}")
    outside = [path or "the top level" for path, outer in around[-_NEARBY:] if key in outer]
    if inner := _inside(key, fields, 1 if outside else _NEARBY):
        return FieldError(field, "is no field here", f"move it under {inner}")
    if outside:
        return FieldError(field, "is no field here", f"move it out to {outside[-1]}")
    return NewerField(field, "is no field in Kueue 0.19 or KubeRay 1.8", "remove it, unless yours is newer")


def _inside(key: str, fields: Json, levels: int) -> str | None:
    """The path to the nearest mapping below that has this field."""
    level = list(fields.items())
    for _ in range(levels):
        below = [(path, _fields_of(shape)) for path, shape in level]
        if homes := [path for path, inner in below if key in inner]:
            return " or ".join(homes[:3])
        level = [(f"{path}.{name}", shape) for path, inner in below for name, shape in inner.items()]
    return None


def _fields_of(shape: Any) -> Json:
    if isinstance(shape, str):
        shape = _shapes().get(shape, {})
    return _fields_of(shape["items"]) if "items" in shape else shape.get("fields", {})
