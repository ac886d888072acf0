"""Where each worker group stands, and how near its cluster is to being ended for idleness."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from scalegate.contract import names
from scalegate.contract.gates import Gate
from scalegate.contract.times import format_time
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.plan.trial import AT_ONCE
from scalegate.explain.subjects import Subject
from scalegate.model.clusters import Cluster, Group
from scalegate.model.view import View
from scalegate.policy import notices
from scalegate.policy.idle import decide_idle
from scalegate.policy.memory import Memory
from scalegate.policy.scope import Member


class Idleness(StrEnum):
    OFF = "off"
    UNKNOWN = "unknown"
    BUSY = "busy"
    IDLE = "idle"
    EXPIRED = "expired"
    SUSPENDED = "suspended"


@dataclass(frozen=True, slots=True)
class Idle:
    state: Idleness
    detail: str = ""  # what keeps it busy, or why it is off or unknown
    since: float | None = None


@dataclass(frozen=True, slots=True)
class GroupStatus:
    group: Group
    queue: str
    running: int | None  # replicas whose pods Kueue has let go; None when this user cannot tell
    gate: Gate | None

    @property
    def other_gates(self) -> list[str]:
        return [name for name in self.group.scale_gate if name != names.QUOTA_GATE]

    def to_json(self) -> dict[str, Any]:
        group, gate = self.group, self.gate
        return {
            "priority": group.priority,
            "clusterQueue": self.queue or None,
            "minReplicas": group.min_replicas,
            "maxReplicas": group.max_replicas,
            "running": self.running,
            "wanted": group.replicas,
            "allowed": gate.allow if gate else None,
            "gate": gate
            and {
                "reason": gate.reason,
                "since": format_time(gate.since),
                "retryAt": format_time(gate.retry_at),
            },
            "otherGates": self.other_gates,
        }


@dataclass(frozen=True, slots=True)
class Status:
    subject: Subject
    groups: list[GroupStatus]
    idle: Idle

    @property
    def fallback(self) -> str:
        cluster = self.subject.cluster
        if cluster.ignored:
            return f"off: {names.IGNORE} is set"
        if cluster.autoscaler:
            return cluster.autoscaler.fallback
        return "unknown: the extension has not reported" if cluster.runs_extension else "off: no extension"

    def to_json(self) -> dict[str, Any]:
        cluster, idle = self.subject.cluster, self.idle
        return {
            **self.subject.reference(),
            "rayCluster": cluster.name if self.subject.exists else None,
            "mode": self.subject.mode.value,
            "fallback": self.fallback,
            "groups": {each.group.name: each.to_json() for each in self.groups},
            "idle": {
                "state": idle.state.value,
                "detail": idle.detail or None,
                "since": None if idle.since is None else format_time(idle.since),
                "limitSeconds": cluster.idle and cluster.idle.seconds,
                "action": cluster.idle and cluster.idle.action,
            },
        }


def statuses(snapshot: Snapshot, subjects: Sequence[Subject], now: float) -> list[Status]:
    view = snapshot.view(each.cluster for each in subjects)
    found = []
    for subject in sorted(subjects, key=lambda each: (each.entry.namespace, each.entry.name)):
        cluster = subject.cluster
        member = Member.of(view, cluster)
        groups = []
        for group in cluster.groups:
            name = subject.local_queue or group.local_queue
            local = view.local_queue_named.one((cluster.namespace, name))
            running = _running(snapshot, view, member, group)
            groups.append(
                GroupStatus(
                    group, local.cluster_queue if local else "", running, cluster.gates.get(group.name)
                )
            )
        found.append(Status(subject, groups, _idle(view, cluster, now)))
    return found


def _running(snapshot: Snapshot, view: View, member: Member, group: Group) -> int | None:
    pods = view.pods_of(member.cluster)
    if pods or (snapshot.live and "Pod" not in snapshot.hidden):
        return sum(pod.group == group.name and not pod.gated for pod in pods) // group.hosts
    holding = member.admitted.holdings.get(group.pod_set) if member.admitted else None
    return holding.count // group.hosts if holding else None


def _idle(view: View, cluster: Cluster, now: float) -> Idle:
    record = cluster.autoscaler
    if cluster.suspended:
        return Idle(Idleness.SUSPENDED)
    if cluster.ignored:
        return Idle(Idleness.OFF, f"{names.IGNORE} is set")
    if cluster.parent:
        return Idle(Idleness.OFF, f"its {cluster.parent.kind} decides when it ends")
    if cluster.idle is None:
        fault = next((each for each in cluster.problems if "idle" in each.partition(":")[0].lower()), None)
        return Idle(Idleness.OFF, fault or f"{names.IDLE_SECONDS} is not set")
    if cluster.idle_expired:
        notice = decide_idle(view, cluster, Memory(), now, AT_ONCE).notice
        if notice and notice.reason == notices.IDLE_KEPT:
            return Idle(Idleness.UNKNOWN, notice.note)
        return Idle(Idleness.EXPIRED, since=record.idle_since if record else None)
    if record is None or record.uid != cluster.uid or not (record.busy or record.idle_since):
        silent = "the extension has not reported yet" if cluster.runs_extension else "it runs no extension"
        return Idle(Idleness.UNKNOWN, silent)
    if record.busy.startswith("unknown: "):
        return Idle(Idleness.UNKNOWN, record.busy.removeprefix("unknown: "))
    return Idle(Idleness.BUSY, record.busy) if record.busy else Idle(Idleness.IDLE, since=record.idle_since)
