"""`scalegate.dev/room`, and the two settings for which the controller publishes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from scalegate.contract import names
from scalegate.contract.fields import MAX_INT32, FieldError, compact_json, json_object, shown
from scalegate.contract.settings import Settings
from scalegate.contract.times import format_time, parse_time

_MEND = "remove the annotation; the controller writes it again"


@dataclass(frozen=True, slots=True)
class Room:
    replicas: Mapping[str, int]  # by group: how many in all fit in its queue's own, unused quota
    until: float  # after this the record says nothing
    may_borrow: frozenset[str] = frozenset()  # groups whose growth past their room could be a loan
    # The cluster is elastic and its queue has an admission check, whose failure would suspend all of it.
    checked: bool = False


def parse_room(text: str | None) -> Room | None:
    if text is None:
        return None
    record = json_object(names.ROOM, text, _MEND)
    replicas, may_borrow = record.get("replicas"), record.get("mayBorrow")
    if not isinstance(replicas, dict) or not all(
        type(n) is int and 0 <= n <= MAX_INT32 for n in replicas.values()
    ):
        raise FieldError(names.ROOM, f"replicas is {shown(replicas)}, not a count for each group", _MEND)
    try:
        until = parse_time(record.get("until"))
    except ValueError as error:
        raise FieldError(names.ROOM, str(error), _MEND) from None
    borrowers = frozenset(map(str, may_borrow if isinstance(may_borrow, list) else ()))
    return Room(replicas, until, borrowers, record.get("checked") is True)


def format_room(room: Room | None) -> str | None:
    """The annotation's value. None means that it is absent."""
    if room is None:
        return None
    optional = {"mayBorrow": sorted(room.may_borrow), "checked": room.checked}
    present = {key: value for key, value in optional.items() if value}
    return compact_json({"replicas": dict(room.replicas), "until": format_time(room.until), **present})


def return_after(settings: Settings) -> float | None:
    """The seconds that a worker stays in a lower group. None when it is off; a FieldError means off too."""
    found = settings.get(names.RETURN_AFTER)
    return found.read(_seconds) if found else None


def borrows_last(settings: Settings) -> bool:
    """A FieldError means `allow`."""
    found = settings.get(names.BORROWING)
    return found is not None and found.one_of("allow", "last") == "last"


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MAX_INT32:
        raise FieldError(names.RETURN_AFTER, f"{shown(text)} is not a number of seconds", "write it like 600")
    return seconds
