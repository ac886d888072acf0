"""The key `returns` of the status record: where each worker of a lower group stands on its way back."""

import re
from dataclasses import dataclass

from scalegate.contract.fields import MAX_INT32, Json
from scalegate.contract.times import format_time, parse_time

# Of a worker that waits.
YOUNG = "young"  # until `at`
NO_ROOM = "no-room"
NEXT = "next"  # it could move, and waits for its turn
HELD = "held"

# Of a move, since `at`. The extension reads these back after a restart.
STARTING = "starting"
DRAINING = "draining"
WITHDRAWING = "withdrawing"  # the replacement

# Of a move that ended at `at`. These stay for a while, for the controller's Events.
MOVED = "moved"
GIVEN_UP = "given-up"

UNDER_WAY = (STARTING, DRAINING, WITHDRAWING)
STATES = (YOUNG, NO_ROOM, NEXT, HELD, *UNDER_WAY, MOVED, GIVEN_UP)

# These keep the record within the size that its readers accept.
MOST_ENTRIES = 32  # in each list
_LONGEST_TEXT = 253  # of a pod's name
_LONGEST_DETAIL = 200
_TEXTS = ("pod", "group", "state", "to", "detail")


@dataclass(frozen=True, slots=True)
class Return:
    pod: str  # of a multi-host replica, the first by name
    group: str
    state: str
    to: str = ""
    detail: str = ""
    at: float | None = None
    replicas: int = 0  # that `to` has with the replacement


@dataclass(frozen=True, slots=True)
class Returns:
    moves: tuple[Return, ...] = ()
    waiting: tuple[Return, ...] = ()
    more: int = 0  # that wait, and are not listed


def parse_returns(record: object) -> Returns:
    """What cannot be read is left out, since a later release may have written it."""
    if not isinstance(record, dict):
        return Returns()
    return Returns(_entries(record.get("moves")), _entries(record.get("waiting")), _count(record.get("more")))


def format_returns(returns: Returns) -> Json:
    lists = {"moves": [*map(_record, returns.moves)], "waiting": [*map(_record, returns.waiting)]}
    return {key: value for key, value in {**lists, "more": returns.more}.items() if value}


def _entries(records: object) -> tuple[Return, ...]:
    listed = records[:MOST_ENTRIES] if isinstance(records, list) else []
    return tuple(_entry(each) for each in listed if isinstance(each, dict) and each.get("state") in STATES)


def _entry(record: Json) -> Return:
    pod, group, state, to, detail = (str(record.get(key) or "")[:_LONGEST_TEXT] for key in _TEXTS)
    try:
        at = parse_time(record.get("at"))
    except ValueError:
        at = None
    return Return(pod, group, state, to, detail, at, _count(record.get("replicas")))


def _count(value: object) -> int:
    return value if type(value) is int and 0 <= value <= MAX_INT32 else 0


def _record(entry: Return) -> Json:
    texts = {key: getattr(entry, key)[:_LONGEST_TEXT] for key in _TEXTS}
    texts["detail"] = re.sub(
        r"[^ -~]", "?", entry.detail[:_LONGEST_DETAIL]
    )  # JSON spends 6 to 12 bytes on one
    record = {**texts, "at": entry.at and format_time(entry.at), "replicas": entry.replicas}
    return {key: value for key, value in record.items() if value}
