"""Which Workloads Kueue would preempt to make room for another. Fair sharing is left out."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from scalegate.model.queues import NEVER, ClusterQueue, Slot, Usage
from scalegate.model.workloads import Workload
from scalegate.quota.ledger import Ledger, Rank

# Kueue takes victims in this order of their queues.
_LENT_TO, _OTHER_QUEUE, _SAME_QUEUE = range(3)

Holders = Callable[[str], Iterable[Workload]]  # of a queue, in `victim_order`


@dataclass(frozen=True, slots=True)
class _Candidate:
    workload: Workload
    queue: ClusterQueue
    tier: int
    levels: int  # from its queue up to the nearest cohort that it shares with the preemptor
    even_to_borrow: bool  # it may be preempted even if the preemptor then borrows

    @property
    def order(self) -> tuple[object, ...]:
        evicted, *rest = victim_order(self.workload)
        return evicted, self.tier, *rest


def victim_order(each: Workload) -> tuple[bool, int, float, str]:
    """Within one queue."""
    return not each.eviction, each.priority, -(each.reserved_at or each.created), each.uid


def victims(
    ledger: Ledger, queue: ClusterQueue, rank: Rank, usage: Usage, holders: Holders | None = None
) -> list[Workload] | None:
    """None when `usage` does not fit even without every Workload in view that may be preempted.

    A caller with many preemptors passes `holders`, so that no queue is sorted again for each.
    """
    short = [slot for slot, amount in usage.items() if amount > ledger.available(queue, slot)]
    if not short:
        return []
    holders = holders or cache(lambda name: sorted(ledger.view.holders(name), key=victim_order))
    firsts = (next(each, None) for each in _candidates(ledger, queue, rank, usage, short, holders))
    tiers = {each.tier for each in firsts if each}
    only_reclaims = queue.policies.preempt_to_borrow == NEVER
    under_nominal = all(ledger.used(queue, slot) < queue.quotas[slot].nominal for slot in short)
    if tiers <= {_SAME_QUEUE} or (only_reclaims and not under_nominal):
        attempts = [True]
    else:
        attempts = [False, True] if only_reclaims and _LENT_TO not in tiers else [True, False]
    for may_borrow in attempts:
        by_queue = _candidates(ledger, queue, rank, usage, short, holders)
        candidates = heapq.merge(*by_queue, key=lambda each: each.order)
        if found := _fewest(ledger, queue, usage, short, candidates, may_borrow):
            return found
    return None


def _candidates(
    ledger: Ledger, queue: ClusterQueue, rank: Rank, usage: Usage, short: list[Slot], holders: Holders
) -> Iterator[Iterator[_Candidate]]:
    """Queue by queue. Few are needed, so each is looked at only when its turn comes."""
    view, policies = ledger.view, queue.policies

    def among(other: ClusterQueue, tier: int, levels: int, policy: str) -> Iterator[_Candidate]:
        for holder in holders(other.name):
            if _permits(policy, rank, holder) and any(slot in short for slot in holder.usage()):
                low = holder.priority < rank.priority and holder.priority <= policies.highest_victim
                even_to_borrow = tier != _OTHER_QUEUE or (policies.preempt_to_borrow != NEVER and low)
                yield _Candidate(holder, other, tier, levels, even_to_borrow)

    own_levels = {cohort.name: level for level, cohort in enumerate(view.ancestors(queue) or (), 1)}
    fits_at = max(ledger.borrowing_level(queue, slot, amount) for slot, amount in usage.items())
    for other in view.relatives(queue):
        tier, levels, policy = _SAME_QUEUE, 0, policies.within_queue
        if other.name != queue.name:
            above = enumerate(view.ancestors(other) or (), 1)
            levels, shared = next((level, each) for level, each in above if each.name in own_levels)
            tier, policy = _LENT_TO if fits_at < own_levels[shared.name] else _OTHER_QUEUE, policies.reclaim
        if policy != NEVER and _borrows(ledger, other, short, levels):
            yield among(other, tier, levels, policy)


def _permits(policy: str, rank: Rank, holder: Workload) -> bool:
    newer_equal = holder.priority == rank.priority and holder.queued > rank.queued
    return (
        policy == "Any"
        or holder.priority < rank.priority
        or (policy == "LowerOrNewerEqualPriority" and newer_equal)
    )


def _borrows(ledger: Ledger, queue: ClusterQueue, slots: list[Slot], levels: int) -> bool:
    """Whether the queue, and each cohort below the one so many levels up, uses more than it owns."""
    return any(ledger.borrowing_level(queue, slot, 0) >= levels for slot in slots)


def _fewest(
    ledger: Ledger,
    queue: ClusterQueue,
    usage: Usage,
    short: list[Slot],
    candidates: Iterable[_Candidate],
    may_borrow: bool,
) -> list[Workload]:
    """Takes candidates away until there is room, and then spares each that turns out not to be needed."""

    def fits() -> bool:
        return all(
            amount <= ledger.available(queue, slot)
            and (may_borrow or not ledger.borrowing_level(queue, slot, amount))
            for slot, amount in usage.items()
        )

    def count(candidate: _Candidate, sign: int) -> None:
        ledger.charge(candidate.queue, {slot: sign * n for slot, n in candidate.workload.usage().items()})

    taken: list[_Candidate] = []
    for each in candidates:
        if (each.even_to_borrow or not may_borrow) and _borrows(ledger, each.queue, short, each.levels):
            count(each, -1)
            taken.append(each)
            if fits():
                break
    enough, needed = fits(), []
    for each in reversed(taken):
        count(each, 1)
        if enough and not fits():
            count(each, -1)
            needed.append(each)
    for each in needed:
        count(each, 1)
    return [each.workload for each in reversed(needed)]
