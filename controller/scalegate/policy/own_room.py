"""How many replicas fit in a queue's own, unused quota, for the clusters that return or borrow last.

Such a cluster acts on the answer without asking Kueue first. So quota that is borrowed, that could only be
had by preempting, or that a waiting Workload needs is no room, and no two groups are offered the same.
"""

from collections import Counter
from dataclasses import dataclass, replace

from scalegate.model.clusters import Cluster, Group
from scalegate.model.queues import ClusterQueue, Quota, Slot, Usage
from scalegate.policy.allocation import Allocation
from scalegate.policy.faults import Faults
from scalegate.policy.problems.queues import unavailable
from scalegate.policy.scope import Member
from scalegate.policy.waiting import WaitingWorkload
from scalegate.quota.assign import Request
from scalegate.quota.ledger import Ledger, Rank

_NO_PREEMPTING = Rank(-(2**31), float("inf"))


@dataclass(frozen=True, slots=True)
class OwnRoom:
    replicas: int  # in all. One less than the group has while its queue is over its nominal quota
    may_borrow: bool = False
    checked: bool = False  # see `Room.checked`


@dataclass(slots=True)
class _Share:
    cluster: Cluster
    allocation: Allocation
    queue: ClusterQueue
    replica: Usage  # what one more would take
    replicas: int  # in all, so far


def find_own_room(
    ledger: Ledger,
    allocations: list[tuple[Member, Allocation]],
    waiting: list[WaitingWorkload],
    faults: Faults,
) -> dict[tuple[str, str], OwnRoom]:
    """By cluster UID and group name. Call it once `predict_admission` has charged the ledger."""
    found: dict[tuple[str, str], OwnRoom] = {}
    shares = []
    for member, allocation in (each for each in allocations if _needs_room(each[0].cluster, each[1].group)):
        with faults.of(member.cluster):
            room, share = _starting_point(ledger, member, allocation)
            queue = ledger.view.queue_named.one(allocation.queue)
            checked = bool(member.slices and queue and queue.admission_checks)
            found[member.cluster.uid, allocation.group.name] = replace(room, checked=checked)
            shares += [share] if share else []
    if shares:
        with ledger.trying():
            for queue, usage in _still_needed(ledger, waiting):
                ledger.charge(queue, usage)
            _divide(ledger, sorted(shares, key=lambda each: (each.cluster.created, each.cluster.uid)))
    for share in shares:
        key = share.cluster.uid, share.allocation.group.name
        found[key] = replace(found[key], replicas=share.replicas)
    return found


def _needs_room(cluster: Cluster, group: Group) -> bool:
    """No worker moves back to the lowest group, and its quota is often the one that changes most."""
    if not cluster.uses_room:
        return False
    priorities = [each.priority for each in cluster.groups]
    return cluster.borrows_last or not min(priorities) == group.priority < max(priorities)


def _starting_point(ledger: Ledger, member: Member, allocation: Allocation) -> tuple[OwnRoom, _Share | None]:
    """What the group has, and its claim on more if it can have any."""
    group, cluster, has = allocation.group, member.cluster, allocation.fitting
    if not (member.slices or cluster.local_queue or group.local_queue or group.name in member.by_group):
        return OwnRoom(group.max_replicas), None  # Kueue does not count it
    queue = ledger.view.queue_named.one(allocation.queue)
    if queue is None or allocation.more is None or unavailable(ledger.view, member.local_queue(group)):
        return OwnRoom(has), None
    request = Request(ledger, queue, _NO_PREEMPTING, [allocation.more])
    one_more = {allocation.more.name: group.hosts}
    slots = request.could_take(one_more)
    may_borrow = bool(queue.parent) and any(_quota(queue, slot).borrowing_limit != 0 for slot in slots)
    # Kueue takes the first flavor that fits, on a loan if need be, so only that flavor's quota counts.
    assignment = request.assign(one_more)
    replica = {slot: amount for slot, amount in assignment.usage.items() if amount > 0}
    if any(ledger.used(queue, slot) > _quota(queue, slot).nominal for slot in replica or slots):
        return OwnRoom(max(0, has - 1), may_borrow), None
    return OwnRoom(has, may_borrow), _Share(
        cluster, allocation, queue, replica, has
    ) if assignment.fits else None


def _still_needed(ledger: Ledger, waiting: list[WaitingWorkload]) -> list[tuple[ClusterQueue, Usage]]:
    """What the Workloads that do not fit yet are waiting to see free, on any flavor that they could get."""
    needs = []
    for each in waiting:
        if (request := each.request) is None or (each.fits and each.assignment):
            continue
        shortages = request.assign(each.wanted).shortages
        if shortages and all(
            s.needed > ledger.ceiling(request.queue, (s.flavor, s.resource)) for s in shortages
        ):
            continue  # it will never fit, and must not keep others from their room for ever
        has = each.assignment.usage if each.assignment else {}
        needed = request.could_take(each.wanted)
        needs.append((request.queue, {slot: max(0, n - has.get(slot, 0)) for slot, n in needed.items()}))
    return needs


def _divide(ledger: Ledger, shares: list[_Share]) -> None:
    """First to groups that have a worker ready to move back. The rest evenly, preferred groups first."""
    for share in shares:
        wants = dict(share.cluster.autoscaler.wants) if share.cluster.autoscaler else {}
        _give(ledger, share, wants.get(share.allocation.group.name, 0) - share.replicas)

    def rank(share: _Share) -> int:
        return sum(group.priority > share.allocation.group.priority for group in share.cluster.groups)

    def rivals(share: _Share) -> object:
        return rank(share), share.queue.name, frozenset(share.replica)

    left = Counter(map(rivals, shares))
    for share in sorted(shares, key=rank):
        _give(ledger, share, -(-_fitting(ledger, share) // left[rivals(share)]))
        left[rivals(share)] -= 1


def _give(ledger: Ledger, share: _Share, replicas: int) -> None:
    replicas = min(replicas, share.allocation.group.max_replicas - share.replicas)
    if replicas > 0 and (replicas := min(replicas, _fitting(ledger, share))):
        share.replicas += replicas
        ledger.charge(share.queue, {slot: amount * replicas for slot, amount in share.replica.items()})


def _fitting(ledger: Ledger, share: _Share) -> int:
    def unused(slot: Slot) -> int:
        # What the queue has lent is not there to be had without preempting.
        own = _quota(share.queue, slot).nominal - ledger.used(share.queue, slot)
        return max(0, min(own, ledger.available(share.queue, slot)))

    most = share.allocation.group.max_replicas
    return min((unused(slot) // amount for slot, amount in share.replica.items()), default=most)


def _quota(queue: ClusterQueue, slot: Slot) -> Quota:
    return queue.quotas.get(slot, Quota())
