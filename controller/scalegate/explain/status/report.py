"""Where each worker group stands, and what holds it back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import FieldError
from scalegate.contract.gates import Gate
from scalegate.contract.returns import DRAINING, STARTING, Return
from scalegate.contract.times import format_time
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.look import look_at
from scalegate.explain.status.conditions import conditions_of, unseen_quota
from scalegate.explain.status.idleness import Idle, idle_json, idle_state
from scalegate.explain.status.settings import settings_json
from scalegate.explain.wording import counted, sentence
from scalegate.model.clusters import Group
from scalegate.model.extension import expects_extension
from scalegate.model.fallbacks import Fallback
from scalegate.model.view import View
from scalegate.policy.assessment import Assessment, ClusterAssessment, GroupAssessment
from scalegate.policy.causes.limit import Limit
from scalegate.policy.notices import Notice
from scalegate.policy.returns import on_fallback, returns_of


@dataclass(frozen=True, slots=True)
class GroupStatus:
    """The counts are whole replicas, or None where the files or this user's rights do not tell."""

    group: Group
    queue: str
    running: int | None
    gate: Gate | None
    admitted: int | None = None
    scheduled: int | None = None
    limits: tuple[Limit, ...] = ()
    last_fallback: Fallback | None = None
    on_fallback: int | None = None  # of the running, those that stand in for a higher group's
    returns: tuple[Return, ...] = ()

    @property
    def other_gates(self) -> list[str]:
        return [name for name in self.group.scale_gate if name != names.QUOTA_GATE]

    def to_json(self) -> dict[str, Any]:
        group, gate, last = self.group, self.gate, self.last_fallback
        return {
            "priority": group.priority,
            "clusterQueue": self.queue or None,
            "minReplicas": group.min_replicas,
            "maxReplicas": group.max_replicas,
            "wanted": group.replicas,
            "admitted": self.admitted,
            "scheduled": self.scheduled,
            "running": self.running,
            "allowed": gate.allow if gate else None,
            "gate": gate
            and {
                "reason": gate.reason,
                "since": format_time(gate.since),
                "retryAt": format_time(gate.retry_at),
                "probe": gate.probe,
            },
            "otherGates": self.other_gates,
            "limits": [
                {
                    "reason": each.cause,
                    "allow": each.allow,
                    "evidence": each.evidence,
                    "endsWhen": each.ends_when,
                }
                for each in self.limits
            ],
            "lastFallback": last
            and {"at": format_time(last.at), "reason": last.reason, "allow": last.allow, "to": [*last.to]},
            "onFallback": self.on_fallback,
            "returns": [
                {
                    "pod": each.pod,
                    "state": each.state,
                    "to": each.to or None,
                    "detail": each.detail or None,
                    "at": each.at and format_time(each.at),
                }
                for each in self.returns
            ],
        }


@dataclass(frozen=True, slots=True)
class Status:
    subject: Subject
    groups: list[GroupStatus]
    idle: Idle
    conditions: Sequence[Notice] = ()
    has_extension: bool | None = None  # the webhook gives it to the head pod; None goes by the spec

    @property
    def fallback(self) -> str:
        cluster = self.subject.cluster
        if cluster.ignored:
            return f"off: {names.IGNORE} is set"
        # A record outlives a head that was replaced by one without the extension.
        if not (cluster.runs_extension if self.has_extension is None else self.has_extension):
            return "off: no extension"
        return (
            cluster.autoscaler.fallback if cluster.autoscaler else "unknown: the extension has not reported"
        )

    def to_json(self) -> dict[str, Any]:
        cluster = self.subject.cluster
        return {
            **self.subject.reference(),
            "rayCluster": cluster.name if self.subject.exists else None,
            "mode": self.subject.mode.value,
            "fallback": self.fallback,
            "conditions": [{"reason": each.reason, "message": each.note} for each in self.conditions],
            "groups": {each.group.name: each.to_json() for each in self.groups},
            "idle": idle_json(self.idle, cluster),
            "settings": settings_json(cluster),
        }

    def notes(self) -> Iterator[str]:
        """What the table has no room for."""
        yield from (sentence(each.note) for each in self.conditions)
        for each in self.groups:
            yield from (f"Group {each.group.name} {limit_sentences(limit)}" for limit in each.limits)
            if each.on_fallback:
                moving = sum(one.state in (STARTING, DRAINING) for one in each.returns)
                yield (
                    f"Fallback group {each.group.name} runs {counted(each.on_fallback)}"
                    + (f", with {moving} moving back." if moving else ".")
                )


def limit_sentences(limit: Limit) -> str:
    """Without their subject."""
    held = f"is held at {counted(limit.allow)} ({limit.cause}), because {limit.evidence}"
    return f"{held}. That ends when {limit.ends_when}."


def statuses(snapshot: Snapshot, subjects: Sequence[Subject], now: float) -> list[Status]:
    """Those that cannot be assessed are added to `snapshot.bad`."""
    view = snapshot.view(each.cluster for each in subjects)
    assessment = look_at(view, [each.cluster.uid for each in subjects], now)
    found = []
    for subject in sorted(subjects, key=lambda each: (each.entry.namespace, each.entry.name)):
        try:
            found.append(status_of(snapshot, subject, assessment))
        except FieldError as error:
            snapshot.bad.append((subject.entry, error))
    return found


def status_of(snapshot: Snapshot, subject: Subject, assessment: Assessment) -> Status:
    view, cluster, now = assessment.ledger.view, subject.cluster, assessment.now
    if fault := assessment.faults.get(cluster.uid):
        raise FieldError("spec", f"cannot be assessed ({fault.error!r})", "report this as a bug")
    assessed = assessment.clusters[cluster.uid]
    # Files may hold the pods of some clusters only.
    sees_pods = bool(assessed.member.pods) or (snapshot.live and "Pod" not in snapshot.hidden)
    groups = [_group(view, assessed, each, sees_pods) for each in assessed.groups]
    conditions = conditions_of(view, assessed, bool(unseen_quota(snapshot)), now)
    return Status(
        subject, groups, idle_state(view, cluster, now), conditions, expects_extension(view, cluster)
    )


def _group(view: View, whole: ClusterAssessment, assessed: GroupAssessment, sees_pods: bool) -> GroupStatus:
    cluster, group, allocation = whole.cluster, assessed.group, assessed.allocation
    local = view.local_queue_named.one((cluster.namespace, cluster.local_queue or group.local_queue))
    admitted: int | None = allocation.admitted
    if not (whole.member.slice or group.name in whole.member.by_group):  # in no queue, or out of sight
        admitted = (
            allocation.replicas_of(pod for pod in allocation.pods if not pod.gated) if sees_pods else None
        )
    returns = returns_of(cluster)
    return GroupStatus(
        group=group,
        queue=local.cluster_queue if local else "",
        admitted=admitted,
        scheduled=allocation.scheduled if sees_pods else None,
        running=allocation.running if sees_pods else None,
        gate=cluster.gates.get(group.name),
        limits=assessed.limits,
        last_fallback=whole.fallbacks.get(group.name),
        on_fallback=on_fallback(cluster, [allocation]).get(group.name, 0) if sees_pods else None,
        returns=tuple(each for each in (*returns.moves, *returns.waiting) if each.group == group.name),
    )
