"""The quota seems to suffice, but Kueue goes on refusing, as it does for topology and fair sharing.

A slice is admitted whole or not at all. So the allowance goes down in steps, until a part is admitted.
"""

from scalegate.contract.gates import KUEUE_DISAGREES, Gate
from scalegate.policy.allocation import is_blamed
from scalegate.policy.causes.limit import Cause, Ended, GroupFacts, Limit
from scalegate.policy.verdict import is_for_topology, is_fresh, pods_too_many


def _assess(facts: GroupFacts, gate: Gate | None) -> Limit | Ended | None:
    allocation, timers = facts.allocation, facts.timers
    if gate is None:
        return _limit(facts, _next_try(facts, allocation.wanted)) if allocation.disagreed else None
    if allocation.held // allocation.group.hosts > gate.allow:
        return Ended("Kueue admitted its pods")
    if allocation.short and allocation.refused and not allocation.disagreed:
        return Ended("the quota no longer suffices either")

    if allocation.refused and allocation.wanted <= gate.allow and _is_refused_for_this_group(facts):
        lower = facts.lasted(("refused when trimmed", allocation.asked), timers.verdict_grace)
    else:
        lower = allocation.disagreed and facts.lasted(("refused at", gate.allow), timers.disagree_after)
    return _limit(facts, _next_try(facts, min(allocation.wanted, gate.allow)) if lower else gate.allow)


def _is_refused_for_this_group(facts: GroupFacts) -> bool:
    """The demand that was trimmed away grows another group of the slice, which may be the one at fault."""
    return any(
        each.fits and is_fresh(each.workload) and is_blamed(each, facts.allocation.group.pod_set)
        for each in facts.waiting
        if each.workload is facts.member.pending
    )


def _next_try(facts: GroupFacts, refused: int) -> int:
    """The replicas to ask for, now that `refused` were too many: Kueue's number, or half of the growth."""
    allocation, cluster = facts.allocation, facts.member.cluster
    hosts, name = allocation.group.hosts, allocation.group.pod_set
    has = allocation.held // hosts
    waiting = next((each for each in facts.waiting if each.workload is facts.member.pending), None)
    if waiting is None or waiting.request is None or cluster.suspended:
        return has  # in pod mode the part that fits starts by itself, and nothing trims a suspended cluster
    excess = pods_too_many(waiting.workload, name, waiting.request.asks[name].cost)
    if excess is not None:
        fitting = (waiting.wanted[name] - excess) // hosts
        # Kueue's number for quota leaves out what fair sharing would preempt for a smaller request.
        if fitting < refused and (fitting > has or is_for_topology(waiting.workload)):
            return max(has, fitting)
    return has + max(0, refused - has) // 2


def _limit(facts: GroupFacts, allow: int) -> Limit:
    allocation = facts.allocation
    topology = any(is_for_topology(each.workload) for each in facts.waiting)
    because = ": its topology has no place for more pods" if topology else ""
    return Limit(
        cause=KUEUE_DISAGREES,
        allow=allow,
        evidence=f"ClusterQueue {allocation.queue} seems to have room, but Kueue goes on refusing{because}",
        ends_when="Kueue admits more of its pods, or at the next retry",
        waiting=allocation.refused or allocation.short,
        pod_cost=allocation.odd_cost,
    )


CAUSE = Cause(reason=KUEUE_DISAGREES, assess=_assess)
