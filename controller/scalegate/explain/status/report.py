"""Where each worker group stands, and how near its cluster is to being ended for idleness."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scalegate.contract import names
from scalegate.contract.gates import Gate
from scalegate.contract.times import format_time
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.look import look_at
from scalegate.explain.status.idleness import Idle, idle_json, idle_state
from scalegate.model.clusters import Group
from scalegate.policy.assessment import Assessment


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
    assessment = look_at(view, [each.cluster.uid for each in subjects], now)
    ordered = sorted(subjects, key=lambda each: (each.entry.namespace, each.entry.name))
    return [status_of(snapshot, each, assessment) for each in ordered]


def status_of(snapshot: Snapshot, subject: Subject, assessment: Assessment) -> Status:
    view, cluster = assessment.ledger.view, subject.cluster
    groups = []
    for each in assessment.clusters[cluster.uid].groups:
        local = view.local_queue_named.one((cluster.namespace, subject.local_queue or each.group.local_queue))
        gate = cluster.gates.get(each.group.name)
        groups.append(
            GroupStatus(each.group, local.cluster_queue if local else "", each.allocation.admitted, gate)
        )
    return Status(subject, groups, idle_state(view, cluster, assessment.now))
