"""The `scaleGate` field of a worker group, and the record behind our entry in it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import MAX_INT32, FieldError, Json, compact_json, dig, json_object, shown
from scalegate.contract.times import format_time, parse_time

# The extension ignores our gate this long after its retryAt, so a dead controller blocks nothing for long.
STALE_AFTER = 30.0

QUOTA_EXCEEDED = "QuotaExceeded"
KUEUE_DISAGREES = "KueueDisagrees"
NO_CAPACITY = "NoCapacity"
RESOURCE_QUOTA_EXCEEDED = "ResourceQuotaExceeded"
ADMISSION_CHECK_FAILED = "AdmissionCheckFailed"

# Only these go into `scaleGate`. Release 0.1.0 of the extension takes any other entry there for an
# allowance of 0 that never expires.
KUEUE_REASONS = (QUOTA_EXCEEDED, KUEUE_DISAGREES)
REASONS = (*KUEUE_REASONS, NO_CAPACITY, RESOURCE_QUOTA_EXCEEDED, ADMISSION_CHECK_FAILED)

_MEND = "remove the annotation; the controller writes it again if the group is still refused"
_MOST_ENTRIES = 64
_LONGEST_NAME = 317  # of a resource in Kubernetes
_MAX_INT64 = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Gate:
    """The record of the cause with the lowest allowance. Other causes that stand are in `also`."""

    allow: int  # replicas in all, running ones included
    reason: str
    since: float
    retry_at: float
    # What Kueue charged for one pod, where the template says otherwise. It outlives the refused Workload.
    pod_cost: tuple[tuple[str, int], ...] = ()
    # A retry: the group may try one replica above `allow`, which no demand must wait for.
    probe: bool = False
    also: tuple["Gate", ...] = ()

    def is_stale(self, now: float) -> bool:
        return now > self.retry_at + STALE_AFTER

    @property
    def reasons(self) -> tuple[str, ...]:
        return (self.reason, *(each.reason for each in self.also))

    @property
    def by_reason(self) -> dict[str, "Gate"]:
        """Each cause's own record."""
        return {each.reason: each for each in (replace(self, also=()) if self.also else self, *self.also)}

    @property
    def is_kueues(self) -> bool:
        """Whether the group's `scaleGate` should name it."""
        return any(reason in KUEUE_REASONS for reason in self.reasons)


def parse_gates(text: str | None) -> dict[str, Gate]:
    """The `scalegate.dev/gates` annotation, by group name."""
    if text is None:
        return {}
    gates = {}
    for group, record in json_object(names.GATES, text, _MEND).items():
        try:
            gate = _parse_gate(record)
            also = record.get("also")
            others = also[:_MOST_ENTRIES] if isinstance(also, list) else ()
            gates[group] = replace(gate, also=tuple(map(_parse_gate, others))) if others else gate
        except ValueError as error:
            raise FieldError(names.GATES, f"group {shown(group)}: {error}", _MEND) from None
    return gates


def _parse_gate(record: Any) -> Gate:
    allow = dig(record, "allow")
    if type(allow) is not int or not 0 <= allow <= MAX_INT32:
        raise ValueError(f"allow is {shown(allow)}, not a number of replicas")
    return Gate(
        allow=allow,
        reason=str(record.get("reason") or QUOTA_EXCEEDED)[:_LONGEST_NAME],
        since=parse_time(record.get("since")),
        retry_at=parse_time(record.get("retryAt")),
        pod_cost=_parse_cost(record.get("podCost")),
        probe=record.get("probe") is True,
    )


def _parse_cost(cost: object) -> tuple[tuple[str, int], ...]:
    pairs = cost.items() if isinstance(cost, dict) else ()
    amounts = sorted((name, n) for name, n in pairs if type(n) is int and n >= 0)
    if len(amounts) > _MOST_ENTRIES or any(
        len(name) > _LONGEST_NAME or n > _MAX_INT64 for name, n in amounts
    ):
        raise ValueError("podCost is more than any pod can ask for")
    return tuple(amounts)


def format_gates(gates: Mapping[str, Gate]) -> str | None:
    """The annotation's value. None means that it is absent."""
    return compact_json({group: _record(gate) for group, gate in gates.items()}) if gates else None


def _record(gate: Gate) -> Json:
    optional = {"podCost": dict(gate.pod_cost), "probe": gate.probe, "also": [*map(_record, gate.also)]}
    return {
        "allow": gate.allow,
        "reason": gate.reason,
        "since": format_time(gate.since),
        "retryAt": format_time(gate.retry_at),
        **{key: value for key, value in optional.items() if value},
    }


def parse_causes(text: str) -> tuple[str, ...]:
    """A list like `QuotaExceeded,NoCapacity`, whatever its case and spaces."""
    known = {reason.lower(): reason for reason in REASONS}
    words = [word.strip() for word in text[: 4 * _LONGEST_NAME].split(",") if word.strip()] or [text]
    for word in words:
        if word.lower() not in known:
            raise FieldError(
                names.CAUSES, f"{shown(word)} is not a cause", f"list some of {','.join(REASONS)}"
            )
    return tuple(dict.fromkeys(known[word.lower()] for word in words))


def gate_names(group: Json) -> tuple[str, ...]:
    """The entries of a group's `scaleGate` in their order, whether they are strings or objects."""
    entries = dig(group, "scaleStrategy", "scaleGate") or []
    return tuple(str(entry.get("type") if isinstance(entry, Mapping) else entry) for entry in entries)
