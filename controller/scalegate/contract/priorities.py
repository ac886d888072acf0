"""Worker group priorities. Kueue erases the `priority` field, so an annotation keeps a copy."""

import re
from collections.abc import Mapping

from scalegate.contract import names
from scalegate.contract.fields import (
    MAX_ANNOTATION_BYTES,
    MAX_INT32,
    FieldError,
    Json,
    shown,
    worker_groups,
)

_ENTRY = re.compile(r"([^\s=]+)\s*=\s*([+-]?[0-9]{1,10})")
_MEND = "write it like reserved=10,spot=1"


def parse_priorities(text: str | None) -> dict[str, int]:
    if text and len(text) > MAX_ANNOTATION_BYTES:
        raise FieldError(names.PRIORITIES, f"is longer than {MAX_ANNOTATION_BYTES} bytes", _MEND)
    priorities: dict[str, int] = {}
    for entry in filter(None, map(str.strip, (text or "").split(","))):
        match = _ENTRY.fullmatch(entry)
        if not match or not -MAX_INT32 - 1 <= int(match[2]) <= MAX_INT32:
            raise FieldError(names.PRIORITIES, f"{shown(entry)} is not GROUP=INTEGER", _MEND)
        if match[1] in priorities:
            raise FieldError(names.PRIORITIES, f"names group {shown(match[1])} twice", "keep one entry")
        priorities[match[1]] = int(match[2])
    return priorities


def format_priorities(priorities: Mapping[str, int]) -> str:
    return ",".join(f"{group}={priority}" for group, priority in priorities.items())


def can_be_written(priorities: Mapping[str, int]) -> bool:
    """A group's name is free text, and the annotation has no way to quote one."""
    try:
        return parse_priorities(format_priorities(priorities)) == priorities
    except FieldError:
        return False


def field_priorities(cluster: Json) -> dict[str, int]:
    """The non-zero `priority` fields. They win over the annotation: `{**annotated, **these}`."""
    return {
        group["groupName"]: group["priority"] for group in worker_groups(cluster) if group.get("priority")
    }
