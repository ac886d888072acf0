"""Kueue's Workloads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, TypeVar

from scalegate.contract.fields import Json
from scalegate.model.parsing import KUEUE, Condition, Count, Int32, Key, Meta, Name, Units, at, parse, uid_of
from scalegate.model.pods import PodShape, SharedShape
from scalegate.model.quantity import Resources, summed
from scalegate.model.queues import Usage

T = TypeVar("T")
_Pairs = tuple[tuple[str, T], ...]

_LOSES_ITS_PLACE = ("PodsReadyTimeout", "AdmissionCheck")  # reasons for an eviction
_PREEMPTOR = re.compile(r"\(UID: ([^,)]+)")
_LONGEST_MESSAGE = 300
_MOST_VERDICTS = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class PodSet:
    name: Name = "main"
    count: Count = 1
    shape: Annotated[SharedShape, at("template.spec")] = PodShape()
    min_count: Annotated[Count | None, at("minCount")] = None


@dataclass(frozen=True, slots=True)
class Holding:
    """The quota that one pod set holds."""

    count: int
    flavors: Mapping[str, str]  # by resource
    cost: Resources  # of one pod; empty when it was admitted with none

    def usage(self) -> Usage:
        return {(flavor, name): self.cost.get(name, 0) * self.count for name, flavor in self.flavors.items()}


@dataclass(frozen=True, slots=True)
class Eviction:
    reason: str
    message: str
    time: float

    @property
    def preemptor_uid(self) -> str:
        """Of the Workload that it had to make room for. Kueue gives it in the message only."""
        match = _PREEMPTOR.search(self.message) if self.reason == "Preempted" else None
        return match[1] if match else ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    uid: str
    namespace: str
    name: str
    owner_uid: str
    owner_kind: str
    owner_name: str
    local_queue: Key
    priority: int
    created: float
    generation: int = field(compare=False)
    active: bool
    replaces: str  # the name of the slice that it succeeds
    pod_sets: tuple[PodSet, ...]  # without the pods that have finished
    reserved_in: str  # the ClusterQueue; empty while it waits
    holdings: Mapping[str, Holding]  # by pod set
    verdict: Condition | None  # QuotaReserved=False; it can be older than the counts
    requested: Mapping[str, Resources]  # Kueue's totals by pod set, as of the verdict
    pending_checks: tuple[str, ...]
    backing_off: bool
    reserved_at: float | None = field(default=None, compare=False)  # when it got its quota
    sent_back: float | None = None  # when an eviction cost it its place in the queue
    eviction: Eviction | None = None  # until it is admitted again
    check_failure: str = ""  # how an admission check failed that has not passed since
    # Kueue's earlier words about the same counts, the newest first. Only a view that saw them has any.
    earlier_verdicts: tuple[str, ...] = field(default=(), compare=False)

    @property
    def queued(self) -> float:
        """The time by which Kueue orders equal priorities."""
        return self.sent_back or self.created

    @property
    def charged(self) -> bool:
        """Deactivation frees the quota at once, while the admission stays until the pods are gone."""
        return self.active and bool(self.reserved_in)

    @property
    def is_scale_up_probe(self) -> bool:
        """With partial scale-up (Kueue 0.20), the slice that stays queued for what is not granted yet."""
        return bool(self.replaces) and any(each.min_count is not None for each in self.pod_sets)

    @property
    def pending(self) -> bool:
        return self.active and not self.reserved_in

    def following(self, old: "Workload") -> "Workload":
        """Kueue says what is short, then tries the next flavor at once and writes over those words."""
        if not (self.verdict and old.verdict and self.verdict.generation == old.verdict.generation):
            return self
        others = dict.fromkeys((old.verdict.message, *old.earlier_verdicts))
        others.pop(self.verdict.message, None)
        return replace(self, earlier_verdicts=tuple(others)[:_MOST_VERDICTS]) if others else self

    def usage(self) -> Usage:
        return summed(holding.usage() for holding in self.holdings.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class _Entry:
    """An item of any of the status' lists by pod set or by admission check."""

    name: Name = "main"
    count: Count | None = None
    flavors: dict[Name, Name] = field(default_factory=dict)
    resources: Annotated[Units, at("resourceUsage", "resources")] = field(default_factory=dict)
    state: str = ""
    message: str = ""
    retries: Annotated[Count, at("retryCount")] = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class _Workload(Meta):
    queue: Annotated[Name, at("spec.queueName")] = ""
    priority: Annotated[Int32, at("spec.priority")] = 0
    active: Annotated[bool, at("spec.active")] = True
    pod_sets: Annotated[tuple[PodSet, ...], at("spec.podSets")] = ()
    reserved_in: Annotated[Name, at("status.admission.clusterQueue")] = ""
    assignments: Annotated[tuple[_Entry, ...], at("status.admission.podSetAssignments")] = ()
    reclaimable: Annotated[tuple[_Entry, ...], at("status.reclaimablePods")] = ()
    requested: Annotated[tuple[_Entry, ...], at("status.resourceRequests")] = ()
    checks: Annotated[tuple[_Entry, ...], at("status.admissionChecks")] = ()
    conditions: Annotated[tuple[Condition, ...], at("status.conditions")] = ()


def parse_workload(obj: Json) -> Workload | None:
    """None for a finished Workload: it holds nothing and waits for nothing."""
    wire = parse(_Workload, obj)
    conditions = {(condition.type, condition.status): condition for condition in wire.conditions}
    if ("Finished", "True") in conditions:
        return None
    owner = wire.owner
    waiting = not wire.reserved_in
    unchecked = not waiting and ("Admitted", "True") not in conditions
    evicted = conditions.get(("Evicted", "True"))
    pod_sets = _unfinished(wire)
    return Workload(
        uid=uid_of(obj),
        namespace=wire.namespace,
        name=wire.name,
        owner_uid=owner.uid if owner else "",
        owner_kind=owner.kind if owner else "",
        owner_name=owner.name if owner else "",
        local_queue=(wire.namespace, wire.queue),
        priority=wire.priority,
        created=wire.created,
        generation=wire.generation,
        active=wire.active,
        replaces=(wire.annotation(f"{KUEUE}workload-slice-replacement-for") or "").rpartition("/")[2],
        pod_sets=pod_sets,
        reserved_in=wire.reserved_in,
        holdings=_holdings(wire, pod_sets),
        verdict=conditions.get(("QuotaReserved", "False")) if waiting else None,
        requested={entry.name: entry.resources for entry in wire.requested if waiting},
        pending_checks=tuple(check.name for check in wire.checks if unchecked and check.state != "Ready"),
        backing_off=("Requeued", "False") in conditions,
        reserved_at=reserved.since if (reserved := conditions.get(("QuotaReserved", "True"))) else None,
        sent_back=evicted.since if evicted and evicted.reason in _LOSES_ITS_PLACE else None,
        eviction=_eviction(evicted) if evicted else None,
        check_failure=_check_failure(wire, evicted),
    )


def _eviction(evicted: Condition) -> Eviction:
    return Eviction(evicted.reason, evicted.message[:_LONGEST_MESSAGE], evicted.since)


def _check_failure(wire: _Workload, evicted: Condition | None) -> str:
    """Kueue turns a failed check back into Pending at once. The eviction and the count of retries stay."""
    if evicted and evicted.reason.endswith("AdmissionCheck"):
        return (evicted.message or "an admission check has failed")[:_LONGEST_MESSAGE]
    for check in wire.checks:
        if check.state in ("Retry", "Rejected"):
            return f"{check.name} has answered {check.state}: {check.message}".strip(": ")[:_LONGEST_MESSAGE]
        if check.retries and check.state != "Ready":
            return f"{check.name} has answered Retry"
    return ""


def _unfinished(wire: _Workload) -> tuple[PodSet, ...]:
    done = {entry.name: entry.count for entry in wire.reclaimable if entry.count}
    return tuple(
        replace(each, count=max(0, each.count - done[each.name])) if each.name in done else each
        for each in wire.pod_sets
    )


def _holdings(wire: _Workload, unfinished: tuple[PodSet, ...]) -> Mapping[str, Holding]:
    specified, left = ({each.name: each.count for each in sets} for sets in (wire.pod_sets, unfinished))
    holdings = []
    for entry in wire.assignments:
        admitted = specified.get(entry.name, 0) if entry.count is None else entry.count
        cost = tuple((resource, total // admitted) for resource, total in entry.resources.items() if admitted)
        # A shrink edits the spec and leaves the admission's numbers as they were.
        holdings.append((entry.name, min(admitted, left.get(entry.name, 0)), (*entry.flavors.items(),), cost))
    return _shared_holdings(*holdings)


@lru_cache(maxsize=1024)
def _shared_holdings(*holdings: tuple[str, int, _Pairs[str], _Pairs[int]]) -> Mapping[str, Holding]:
    """In pod mode, thousands of Workloads hold the same."""
    return {name: Holding(count, dict(flavors), dict(cost)) for name, count, flavors, cost in holdings}
