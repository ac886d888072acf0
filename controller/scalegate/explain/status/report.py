"""Where each worker group stands, and how near its cluster is to being ended for idleness."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scalegate.contract import names
from scalegate.contract.gates import Gate
from scalegate.contract.times import format_time
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.status.idleness import Idle, idle_json, idle_state
from scalegate.model.clusters import Group
from scalegate.model.view import View
from scalegate.policy.scope import Member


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
            "idle": idle_json(idle, cluster),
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
        found.append(Status(subject, groups, idle_state(view, cluster, now)))
    return found


def _running(snapshot: Snapshot, view: View, member: Member, group: Group) -> int | None:
    pods = view.pods_of(member.cluster)
    if pods or (snapshot.live and "Pod" not in snapshot.hidden):
        return sum(pod.group == group.name and not pod.gated for pod in pods) // group.hosts
    holding = member.admitted.holdings.get(group.pod_set) if member.admitted else None
    return holding.count // group.hosts if holding else None
