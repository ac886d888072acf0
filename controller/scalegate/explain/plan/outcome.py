"""A plan as a value, in JSON and in sentences."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.answer import Hold, Replicas
from scalegate.explain.wording import counted, listed
from scalegate.model.clusters import Group
from scalegate.model.quantity import format_amount
from scalegate.model.queues import Usage
from scalegate.quota.assign import Shortage


@dataclass(slots=True, kw_only=True)
class GroupPlan:
    """Counts are replicas in all, running ones included."""

    group: Group
    queue: str
    running: int
    wanted: int
    admitted: int  # the part of `wanted` that fits
    final: int  # once the rest has fallen back
    gated: bool
    shortages: tuple[Shortage, ...]
    flavors: list[str] = field(default_factory=list)
    moved: Replicas = field(default_factory=dict)  # what other groups add in its place, in their replicas
    waiting: int = 0  # that no group can take
    hold: Hold | None = None
    stays: bool = False  # its demand is offered to no other group

    def to_json(self) -> dict[str, Any]:
        return {
            "priority": self.group.priority,
            "clusterQueue": self.queue or None,
            "flavors": self.flavors,
            "running": self.running,
            "wanted": self.wanted,
            "admitted": self.admitted,
            "afterFallback": self.final,
            "gated": self.gated,
            "reason": self.hold and self.hold.cause,
            "evidence": self.hold and self.hold.evidence,
            "fallsBackTo": self.moved,
            "waiting": self.waiting,
            "shortages": [shortage_json(each) for each in self.shortages],
        }

    def sentences(self) -> Iterator[str]:
        name = self.group.name
        if self.hold:
            state = "gated" if self.gated else "held"
            yield f"{name} is {state} at {counted(max(self.admitted, self.final))}: {self.hold.evidence}."
        if self.moved:
            added = " and ".join(f"{counted(count)} of {other}" for other, count in self.moved.items())
            yield f"The rest of {name} falls back to {added}."
        if self.waiting and not self.stays:
            yield f"{counted(self.waiting)} of {name} must wait: no other group with room can run that work."


@dataclass(frozen=True, slots=True)
class Victim:
    """A Workload that Kueue would preempt."""

    owner: str  # its kind, namespace and name
    workload: str | None  # None for one that the plan has made up
    queue: str
    whole_cluster: bool
    by: str  # the kind, namespace and name of what it makes room for
    usage: Usage
    cluster_uid: str  # empty for work that is not Ray's
    by_cluster_uid: str


@dataclass(slots=True)
class Remarks:
    """What came up while one cluster was asking. Each sentence stands once, and in order."""

    notes: dict[str, None] = field(default_factory=dict)
    obstacles: dict[str, None] = field(default_factory=dict)  # why Kueue would not even weigh its Workload
    victims: list[Victim] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Plan:
    subject: Subject
    starts: bool
    groups: list[GroupPlan]
    notes: list[str]
    victims: tuple[Victim, ...] = ()
    split: Replicas | None = None  # if Kueue refuses the replicas as written, those that it would admit

    def to_json(self) -> dict[str, Any]:
        return {
            **self.subject.reference(),
            "mode": self.subject.mode.value,
            "starts": self.starts,
            "startsWith": self.split,
            "groups": {each.group.name: each.to_json() for each in self.groups},
            "preempts": [
                {"name": each.owner, "workload": each.workload, "clusterQueue": each.queue}
                for each in self.victims
            ],
            "notes": self.notes,
        }


def preemption_note(victims: list[Victim]) -> str:
    owners = {each.owner: each.whole_cluster for each in victims}
    named = (f"{owner} (all of it, head included)" if whole else owner for owner, whole in owners.items())
    some = f"{counted(len(victims), 'Workload')} of " if len(victims) > len(owners) else ""
    return f"To make room, Kueue preempts {some}{listed(named)}."


def shortage_json(shortage: Shortage) -> dict[str, str]:
    amounts = {"needed": shortage.needed, "room": shortage.room, "short": shortage.needed - shortage.room}
    named = {key: format_amount(shortage.resource, amount) for key, amount in amounts.items()}
    return {"flavor": shortage.flavor, "resource": shortage.resource, **named}
