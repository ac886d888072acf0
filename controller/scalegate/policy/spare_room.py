"""Which gated groups could have one more replica from the room that no waiting Workload took."""

from collections.abc import Mapping
from dataclasses import dataclass

from scalegate.contract.gates import QUOTA_EXCEEDED
from scalegate.model.clusters import Group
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
    usage: Usage  # of one more replica or, for the first in line, of as many as it is expected to ask for
    first_in_line: bool  # it still has the room after older gates have had theirs
    pods: int = 0  # that `usage` is for


def find_spare_room(
    ledger: Ledger,
    allocations: list[tuple[Member, Allocation]],
    promises: list[PromisedRoom],
    now: float,
    faults: Faults | None = None,
    refused: Mapping[str, Mapping[str, int]] | None = None,
) -> dict[tuple[str, str], SpareRoom]:
    """By cluster UID and group name. `promises` are those that have not run out.

    A cleared group may ask again for all that it was `refused`, so it takes that much in the line.
    """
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

    found = {}
    with ledger.trying():
        for promise in promises:
            if queue := ledger.view.queue_named.one(promise.queue):
                ledger.charge(queue, _still_promised(ledger.view, promise))
        for (uid, group), growth, usage in roomy:
            wanted = (refused or {}).get(uid, {}).get(group, 0)
            found[uid, group] = growth.take_its_turn(wanted) or SpareRoom(usage, False, sum(growth.workloads))
    return found


def _place_in_line(member: Member, allocation: Allocation) -> tuple[float, ...]:
    oldest = min(gate.since for gate in member.cluster.gates.values())
    return -allocation.priority, oldest, member.cluster.created, -allocation.group.priority


def _still_promised(view: View, promise: PromisedRoom) -> Usage:
    """All of it until the group has asked, and then what Kueue has no Workload for yet."""
    cluster = view.clusters.get(promise.cluster_uid)
    group = cluster and next((each for each in cluster.groups if each.name == promise.group), None)
    if not cluster or not group:
        return {}
    if group.replicas == promise.replicas:
        return promise.usage
    member = Member.of(view, cluster)
    in_slice = (
        (each.count for each in member.slice.pod_sets if each.name == group.pod_set) if member.slice else ()
    )
    unseen = group.replicas * group.hosts - sum(in_slice) - len(member.by_group.get(group.name, ()))
    pods = min(unseen, promise.pods)
    return {slot: amount * pods // promise.pods for slot, amount in promise.usage.items() if pods > 0}


def _refund(ledger: Ledger, queue: ClusterQueue, usage: Usage) -> None:
    ledger.charge(queue, {slot: -amount for slot, amount in usage.items()})


@dataclass(frozen=True, slots=True)
class _Growth:
    """A group's request for one replica more than it has."""

    ledger: Ledger
    request: Request
    group: Group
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
        return cls(ledger, request, group, [pods] if member.slice else [1] * min(pods, _MOST_PODS))

    def take_its_turn(self, wanted: int) -> SpareRoom | None:
        """Charges the one replica, and as many more as fit of `wanted` in all."""
        if (usage := self.take()) is None:
            return None
        pods, hosts = sum(self.workloads), self.group.hosts
        left = step = min(wanted, self.group.max_replicas) - self.group.replicas - 1
        while (step := min(step, left)) > 0:
            if (more := self.take([step * hosts])) is None:
                step //= 2
            else:
                usage, pods, left = summed([usage, more]), pods + step * hosts, left - step
        return SpareRoom(usage, True, pods)

    def take(self, workloads: list[int] | None = None) -> Usage | None:
        """Charges all of it, or nothing."""
        taken: Usage = {}
        for pods in workloads or self.workloads:
            assignment = self.request.assign(dict.fromkeys(self.request.asks, pods))
            if not assignment.fits:
                _refund(self.ledger, self.request.queue, taken)
                return None
            self.request.charge(assignment)
            taken = summed([taken, assignment.usage])
        return taken
