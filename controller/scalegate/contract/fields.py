"""Reading a raw RayCluster, and the error for a value that cannot be read."""

import json
from collections.abc import Mapping
from typing import Any

from scalegate.contract import names

Json = Mapping[str, Any]

# Far above any real value, and small enough that refusing a hostile one costs nothing.
MAX_ANNOTATION_BYTES = 64 * 1024
MAX_INT32 = 2**31 - 1


class FieldError(ValueError):
    """A field holds a bad value. Whoever catches this adds the object's name."""

    def __init__(self, field: str, problem: str, mend: str) -> None:
        super().__init__(f"{field}: {problem}; {mend}")
        self.field, self.problem, self.mend = field, problem, mend

    def at(self, field: str) -> "FieldError":
        """The same fault, under the path that the user wrote."""
        return FieldError(field, self.problem, self.mend)


class Unreadable(ValueError):
    """A bad value, for a reader that does not know which field holds it."""

    def __init__(self, problem: str, mend: str) -> None:
        super().__init__(f"{problem}; {mend}")
        self.problem, self.mend = problem, mend


def shown(value: object) -> str:
    """A user's value as it appears in a message: quoted, on one line, and short."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def dig(obj: Any, *path: str) -> Any:
    """The value at `path`, or None where any step is missing or null."""
    for key in path:
        if not isinstance(obj, Mapping):
            return None
        obj = obj.get(key)
    return obj


def annotations(obj: Json) -> Mapping[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def worker_groups(cluster: Json) -> list[Json]:
    return dig(cluster, "spec", "workerGroupSpecs") or []


def is_true(value: object) -> bool:
    return str(value).strip().lower() == "true"


def runs_extension(cluster: Json) -> bool:
    """By its spec. A head pod that the webhook has changed does not show there."""
    return starts_extension(dig(cluster, "spec", "autoscalerOptions") or {})


def starts_extension(container: Json) -> bool:
    words = [*(container.get("command") or []), *(container.get("args") or [])]
    return any(names.EXTENSION_PATH in str(word) for word in words)


def json_object(field: str, text: str, mend: str) -> dict[str, Any]:
    if len(text) > MAX_ANNOTATION_BYTES:
        raise FieldError(field, f"is longer than {MAX_ANNOTATION_BYTES} bytes", mend)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise FieldError(field, f"{shown(text)} is not a JSON object", mend)
    return value


def compact_json(value: Json, *, ensure_ascii: bool = True) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=ensure_ascii)
