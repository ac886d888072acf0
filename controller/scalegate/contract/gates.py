"""The `scaleGate` field of a worker group, and the record behind our entry in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import MAX_INT32, FieldError, Json, compact_json, dig, json_object, shown
from scalegate.contract.times import format_time, parse_time

# The extension ignores our gate this long after its retryAt, so a dead controller blocks nothing for long.
STALE_AFTER = 30.0

QUOTA_EXCEEDED = "QuotaExceeded"
KUEUE_DISAGREES = "KueueDisagrees"

_MEND = "remove the annotation; the controller writes it again if the group is still refused"


@dataclass(frozen=True, slots=True)
class Gate:
    allow: int  # replicas in all, running ones included
    reason: str
    since: float
    retry_at: float
    # What Kueue charged for one pod, where the template says otherwise. It outlives the refused Workload.
    pod_cost: tuple[tuple[str, int], ...] = ()

    def is_stale(self, now: float) -> bool:
        return now > self.retry_at + STALE_AFTER


def parse_gates(text: str | None) -> dict[str, Gate]:
    """The `scalegate.dev/gates` annotation, by group name."""
    if text is None:
        return {}
    gates = {}
    for group, record in json_object(names.GATES, text, _MEND).items():
        try:
            gates[group] = _parse_gate(record)
        except ValueError as error:
            raise FieldError(names.GATES, f"group {shown(group)}: {error}", _MEND) from None
    return gates


def _parse_gate(record: Any) -> Gate:
    allow = dig(record, "allow")
    if type(allow) is not int or not 0 <= allow <= MAX_INT32:
        raise ValueError(f"allow is {shown(allow)}, not a number of replicas")
    cost = record.get("podCost")
    pairs = cost.items() if isinstance(cost, dict) else ()
    return Gate(
        allow=allow,
        reason=str(record.get("reason") or QUOTA_EXCEEDED),
        since=parse_time(record.get("since")),
        retry_at=parse_time(record.get("retryAt")),
        pod_cost=tuple(sorted((name, n) for name, n in pairs if type(n) is int and n >= 0)),
    )


def format_gates(gates: Mapping[str, Gate]) -> str | None:
    """The annotation's value. None means that it is absent."""
    records = {
        group: {
            "allow": gate.allow,
            "reason": gate.reason,
            "since": format_time(gate.since),
            "retryAt": format_time(gate.retry_at),
            **({"podCost": dict(gate.pod_cost)} if gate.pod_cost else {}),
        }
        for group, gate in gates.items()
    }
    return compact_json(records) if records else None


def gate_names(group: Json) -> tuple[str, ...]:
    """The entries of a group's `scaleGate` in their order, whether they are strings or objects."""
    entries = dig(group, "scaleStrategy", "scaleGate") or []
    return tuple(str(entry.get("type") if isinstance(entry, Mapping) else entry) for entry in entries)
