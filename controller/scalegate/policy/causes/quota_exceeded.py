"""Kueue refuses the group, and the arithmetic agrees. Only room for one replica more ends that."""

from scalegate.contract.gates import QUOTA_EXCEEDED, Gate
from scalegate.policy.causes.limit import Cause, Ended, GroupFacts, Limit
from scalegate.policy.memory import PromisedRoom


def _assess(facts: GroupFacts, gate: Gate | None) -> Limit | Ended | None:
    allocation, timers = facts.allocation, facts.timers
    fitting, refused = allocation.fitting, allocation.short and allocation.refused
    if gate is None:
        return _limit(facts, fitting) if refused else None
    if refused and fitting < gate.allow and _less_has_lasted(facts, gate):
        return _limit(facts, fitting)

    if spare := facts.spare_room:
        # The first in line may not want the room. The others then get it after its turn.
        its_turn = spare.first_in_line and facts.lasted("first in line", timers.settle)
        if facts.lasted("spare room", timers.turn) or its_turn:
            group, until = allocation.group, facts.stopwatch.now + timers.turn
            uid, queue = facts.member.cluster.uid, allocation.queue
            promise = PromisedRoom(uid, group.name, group.replicas, queue, spare.usage, until, spare.pods)
            return Ended(f"ClusterQueue {queue} has room", promise)
        if spare.first_in_line:  # the gate is about to go, so a higher allowance is not worth a write
            return _limit(facts, gate.allow)
    more_fit = fitting > gate.allow and facts.lasted(("more fit", fitting), timers.settle)
    return _limit(facts, fitting if more_fit else gate.allow)


def _less_has_lasted(facts: GroupFacts, gate: Gate) -> bool:
    """A lower allowance sends work to the next group, so a dip that passes by itself must not cause one.

    A queue's status can count an admission before the Workload shows it. And in pod mode a withdrawn pod
    can hold quota until it is gone, which takes longer.
    """
    allocation, timers = facts.allocation, facts.timers
    own_pods_leaving = (allocation.granted + allocation.returning) // allocation.group.hosts >= gate.allow
    wait = timers.disagree_after if own_pods_leaving else timers.verdict_grace
    return facts.lasted(("fewer fit", own_pods_leaving), wait)


def _limit(facts: GroupFacts, allow: int) -> Limit:
    allocation = facts.allocation
    queue = f"ClusterQueue {allocation.queue}" if allocation.queue else "its ClusterQueue"
    shortages = " and ".join(map(str, allocation.shortages[:3]))
    return Limit(
        cause=QUOTA_EXCEEDED,
        allow=allow,
        evidence=f"in {queue} it {shortages}" if shortages else f"{queue} has no room",
        ends_when=f"{queue} has room for one more replica",
        waiting=allocation.refused or allocation.short,
        pod_cost=allocation.odd_cost,
    )


CAUSE = Cause(reason=QUOTA_EXCEEDED, assess=_assess)
