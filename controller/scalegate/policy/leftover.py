"""Which gated groups could have one more replica from the room that no waiting Workload took."""

from dataclasses import dataclass

from scalegate.contract.gates import KUEUE_DISAGREES
from scalegate.model.quantity import summed
from scalegate.model.queues import Usage
from scalegate.model.view import View
from scalegate.policy.memory import Promise
from scalegate.policy.scope import Member
from scalegate.policy.standing import Standing
from scalegate.policy.verdict import queue_problem
from scalegate.quota.assign import Request
from scalegate.quota.ledger import Ledger, Rank

_MOST_PODS = 1024  # that one look counts singly; more can only be missing while KubeRay catches up


@dataclass(frozen=True, slots=True)
class Opening:
    usage: Usage
    first_in_line: bool  # it still has the room after older gates have had theirs


def find_openings(
    ledger: Ledger, standings: list[tuple[Member, Standing]], promises: list[Promise], now: float
) -> dict[tuple[str, str], Opening]:
    """By cluster UID and group name. `promises` are those that have not run out."""
    probes = [probe for member, standing in standings if (probe := _Probe.of(ledger, member, standing, now))]
    roomy = [(probe, usage) for probe in probes if (usage := probe.look()) is not None]
    if not roomy:
        return {}
    for promise in promises:
        if (queue := ledger.view.queue_named.one(promise.queue)) and _is_unused(ledger.view, promise):
            ledger.charge(queue, promise.usage)
    roomy.sort(key=lambda each: each[0].place)
    return {probe.key: Opening(usage, probe.take() is not None) for probe, usage in roomy}


def _is_unused(view: View, promise: Promise) -> bool:
    cluster = view.clusters.get(promise.cluster_uid)
    groups = cluster.groups if cluster else ()
    return any((group.name, group.replicas) == (promise.group, promise.replicas) for group in groups)


@dataclass(frozen=True, slots=True)
class _Probe:
    key: tuple[str, str]
    place: tuple[float, ...]
    ledger: Ledger
    request: Request
    workloads: list[int]  # the pods in each Workload that it would take

    @classmethod
    def of(cls, ledger: Ledger, member: Member, standing: Standing, now: float) -> "_Probe | None":
        cluster, group = member.cluster, standing.group
        gate = cluster.gates.get(group.name)
        if gate is None or gate.reason == KUEUE_DISAGREES or standing.more is None or standing.short:
            return None
        local_queue = member.local_queue(group)
        queue = ledger.view.queue_behind(local_queue)
        if queue is None or queue_problem(ledger.view, local_queue):
            return None
        pods = max(0, (group.replicas + 1) * group.hosts - standing.granted)
        oldest = min(each.since for each in cluster.gates.values())
        return cls(
            key=(cluster.uid, group.name),
            place=(-standing.priority, oldest, cluster.created, -group.priority),
            ledger=ledger,
            request=Request(ledger, queue, Rank(standing.priority, now), [standing.more]),
            workloads=[pods] if member.slice else [1] * min(pods, _MOST_PODS),
        )

    def take(self) -> Usage | None:
        """Charges all of it, or nothing."""
        taken: Usage = {}
        for pods in self.workloads:
            assignment = self.request.assign(dict.fromkeys(self.request.asks, pods))
            if not assignment.fits:
                self._refund(taken)
                return None
            self.request.charge(assignment)
            taken = summed([taken, assignment.usage])
        return taken

    def look(self) -> Usage | None:
        taken = self.take()
        self._refund(taken or {})
        return taken

    def _refund(self, usage: Usage) -> None:
        self.ledger.charge(self.request.queue, {slot: -amount for slot, amount in usage.items()})
