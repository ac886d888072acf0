"""Which gated groups could have one more replica from the room that no waiting Workload took."""

from dataclasses import dataclass

from scalegate.contract.gates import QUOTA_EXCEEDED
from scalegate.model.quantity import summed
from scalegate.model.queues import ClusterQueue, Usage
from scalegate.model.view import View
from scalegate.policy.allocation import Allocation
from scalegate.policy.faults import Faults
from scalegate.policy.memory import PromisedRoom
from scalegate.policy.problems.queues import unavailable
from scalegate.policy.scope import Member
from scalegate.quota.assign import Request
from scalegate.quota.ledger import Ledger, Rank

_MOST_PODS = 1024  # that one look counts singly; more can only be missing while KubeRay catches up


@dataclass(frozen=True, slots=True)
class SpareRoom:
    usage: Usage  # of the one more replica
    first_in_line: bool  # it still has the room after older gates have had theirs


def find_spare_room(
    ledger: Ledger,
    allocations: list[tuple[Member, Allocation]],
    promises: list[PromisedRoom],
    now: float,
    faults: Faults | None = None,
) -> dict[tuple[str, str], SpareRoom]:
    """By cluster UID and group name. `promises` are those that have not run out."""
    faults = faults or Faults(raising=True)
    gated = [(member, each) for member, each in allocations if each.group.name in member.cluster.gates]
    roomy = []
    for member, allocation in sorted(gated, key=lambda pair: _place_in_line(*pair)):
        with faults.of(member.cluster):
            growth = _Growth.of(ledger, member, allocation, now)
            if growth and (usage := growth.take()) is not None:
                _refund(ledger, growth.request.queue, usage)
                roomy.append(((member.cluster.uid, allocation.group.name), growth, usage))
    if not roomy:
        return {}

    with ledger.trying():
        for promise in promises:
            if (queue := ledger.view.queue_named.one(promise.queue)) and _is_unused(ledger.view, promise):
                ledger.charge(queue, promise.usage)
        return {
            key: SpareRoom(usage, first_in_line=growth.take() is not None) for key, growth, usage in roomy
        }


def _place_in_line(member: Member, allocation: Allocation) -> tuple[float, ...]:
    oldest = min(gate.since for gate in member.cluster.gates.values())
    return -allocation.priority, oldest, member.cluster.created, -allocation.group.priority


def _is_unused(view: View, promise: PromisedRoom) -> bool:
    cluster = view.clusters.get(promise.cluster_uid)
    groups = cluster.groups if cluster else ()
    return any((group.name, group.replicas) == (promise.group, promise.replicas) for group in groups)


def _refund(ledger: Ledger, queue: ClusterQueue, usage: Usage) -> None:
    ledger.charge(queue, {slot: -amount for slot, amount in usage.items()})


@dataclass(frozen=True, slots=True)
class _Growth:
    """A group's request for one replica more than it has."""

    ledger: Ledger
    request: Request
    workloads: list[int]  # the pods in each Workload that it would take

    @classmethod
    def of(cls, ledger: Ledger, member: Member, allocation: Allocation, now: float) -> "_Growth | None":
        group = allocation.group
        gated_for_quota = QUOTA_EXCEEDED in member.cluster.gates[group.name].reasons
        if not gated_for_quota or allocation.more is None or allocation.short:
            return None
        local_queue = member.local_queue(group)
        queue = ledger.view.queue_behind(local_queue)
        if queue is None or unavailable(ledger.view, local_queue):
            return None
        pods = max(0, (group.replicas + 1) * group.hosts - allocation.granted)
        request = Request(ledger, queue, Rank(allocation.priority, now), [allocation.more])
        return cls(ledger, request, [pods] if member.slice else [1] * min(pods, _MOST_PODS))

    def take(self) -> Usage | None:
        """Charges all of it, or nothing."""
        taken: Usage = {}
        for pods in self.workloads:
            assignment = self.request.assign(dict.fromkeys(self.request.asks, pods))
            if not assignment.fits:
                _refund(self.ledger, self.request.queue, taken)
                return None
            self.request.charge(assignment)
            taken = summed([taken, assignment.usage])
        return taken
