"""How much of each flavor and resource a queue can still get, through its cohort tree."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from scalegate.model.queues import NEVER, ClusterQueue, Cohort, Quota, Slot, Usage
from scalegate.model.view import View
from scalegate.quota.accounts import Account, Path, available, use, with_usage
from scalegate.quota.reclaim import Reclaimed

_NO_QUOTA = Quota()


@dataclass(frozen=True, slots=True)
class Rank:
    """What Kueue's preemption policies compare."""

    priority: int
    queued: float


class Ledger:
    """The view's usage, plus whatever has been charged since. Cohorts in a cycle count as none."""

    def __init__(self, view: View, empty: bool = False) -> None:
        self.view = view
        self._empty = empty  # as if nothing ran: a fault of the set-up does not come and go with the load
        self.charges = 0  # answers stay the same for as long as this does
        self.answers: dict[Hashable, Any] = {}  # what has been worked out since the last charge
        self._to_refund: list[tuple[ClusterQueue, Usage]] | None = None
        self._accounts: dict[tuple[bool, str, Slot], Account] = {}
        self._paths: dict[tuple[str, Slot], Path] = {}
        # By queue and slot: its Workloads' ranks, the lowest first, and the running total of their usage.
        self._ranked: dict[tuple[str, Slot], tuple[list[tuple[int, float]], list[int]]] = {}
        # By the identity of a root's account. The inner key is a fixed priority, or None for a moving one.
        self._reclaimed: dict[int, dict[float | None, Reclaimed]] = {}

    def used(self, queue: ClusterQueue, slot: Slot) -> int:
        return self._path(queue, slot)[0].used

    def borrowing_level(self, queue: ClusterQueue, slot: Slot, amount: int) -> int:
        """How many cohorts up the nearest node is whose own quota holds `amount` more; 0 for the queue."""
        path = self._path(queue, slot)
        for level, account in enumerate(path):
            if account.used + amount <= account.total:
                return level
            amount -= max(0, account.kept - account.used)
        return len(path) - 1

    def seeks_victims(self, queue: ClusterQueue, slot: Slot, amount: int) -> bool:
        """Whether Kueue would consider preempting for `amount`, rather than call it hopeless at once."""
        path = self._path(queue, slot)
        if amount > self.ceiling(queue, slot):
            return False
        return (
            amount <= path[0].total
            or self.borrowing_level(queue, slot, amount) < len(path) - 1
            or queue.policies.preempt_to_borrow != NEVER
        )

    def ceiling(self, queue: ClusterQueue, slot: Slot) -> int:
        """What would be available if nothing ran anywhere."""
        return available([Account(a.total, a.kept, a.borrowing_limit, 0) for a in self._path(queue, slot)])

    def available(self, queue: ClusterQueue, slot: Slot) -> int:
        """What Kueue would admit without preempting anything."""
        return max(0, available(self._path(queue, slot)))

    def overdrawn(self, queue: ClusterQueue, slot: Slot) -> int:
        """What must be given back before anything is available, as after a cut in quota."""
        return max(0, -available(self._path(queue, slot)))

    def room(self, queue: ClusterQueue, slot: Slot, rank: Rank) -> int:
        """`available`, plus an upper bound on what Kueue could take back for a Workload of this rank."""
        key = queue.name, slot, rank
        if key not in self.answers:
            self.answers[key] = max(0, self._room(queue, slot, rank))
        room: int = self.answers[key]
        return room

    def _room(self, queue: ClusterQueue, slot: Slot, rank: Rank) -> int:
        path, policies = self._path(queue, slot), queue.policies
        if self._empty:
            return available(path)
        used = path[0].used - self._preemptible_within(queue, slot, rank)
        own = path if used == path[0].used else with_usage(path, used)
        room = available(own)
        if len(path) == 1:
            return room

        def after_preempting(below: float) -> int:
            # Waiting Workloads come by falling priority, so one copy serves all that go by their own.
            reclaimed = self._reclaimed_in(queue, slot, None if below == rank.priority else below)
            return available(with_usage(reclaimed.path(queue.name, below), used))

        if policies.reclaim != NEVER:
            # Quota is reclaimed for the queue, or for a cohort above it that has lent to one outside.
            unused = max(available(own[:level]) for level in range(1, len(own)))
            if unused > room:
                room = min(unused, after_preempting(math.inf if policies.reclaim == "Any" else rank.priority))
        if policies.preempt_to_borrow != NEVER:
            room = max(room, after_preempting(min(rank.priority, policies.highest_victim + 1)))
        return room

    @contextmanager
    def trying(self) -> Iterator[None]:
        """What is charged inside is given back at the end."""
        outer, charged = self._to_refund, list[tuple[ClusterQueue, Usage]]()
        self._to_refund = charged
        try:
            yield
        finally:
            self._to_refund = None
            for queue, usage in charged:
                self.charge(queue, {slot: -amount for slot, amount in usage.items()})
            self._to_refund = outer

    def charge(self, queue: ClusterQueue, usage: Usage) -> None:
        if self._to_refund is not None:
            self._to_refund.append((queue, usage))
        if usage:
            self.charges += 1
            self.answers = {}
        for slot, amount in usage.items():
            if not amount:
                continue
            path = self._path(queue, slot)
            use(path, amount)
            for reclaimed in self._reclaimed.get(id(path[-1]), {}).values() if self._reclaimed else ():
                reclaimed.follow(queue.name)

    def catch_up(self, queue: ClusterQueue, change: Usage) -> None:
        """For a ledger that outlives a decision: the queue's usage in the view has changed by this much."""
        self.charges += 1
        self.answers, self._ranked, self._reclaimed = {}, {}, {}
        for slot, amount in change.items():
            # An account that does not exist yet is read from the view later.
            if amount and (True, queue.name, slot) in self._accounts:
                use(self._path(queue, slot), amount)

    def _reclaimed_in(self, queue: ClusterQueue, slot: Slot, key: float | None) -> Reclaimed:
        known = self._reclaimed.setdefault(id(self._path(queue, slot)[-1]), {})
        if key not in known:
            paths = {each.name: self._path(each, slot) for each in (*self.view.relatives(queue), queue)}
            # Any priority may be preempted under the key `inf`, so no holder is safe.
            holders = (
                (holder.priority, name, holder.usage().get(slot, 0))
                for name in (paths if key != math.inf else ())
                for holder in self.view.holders(name)
            )
            known[key] = Reclaimed(paths, holders)
        return known[key]

    def _preemptible_within(self, queue: ClusterQueue, slot: Slot, rank: Rank) -> int:
        policy = queue.policies.within_queue
        if policy == NEVER:
            return 0
        if (queue.name, slot) not in self._ranked:
            holders = sorted(self.view.holders(queue.name), key=lambda each: (each.priority, -each.queued))
            totals = accumulate((each.usage().get(slot, 0) for each in holders), initial=0)
            self._ranked[queue.name, slot] = [(each.priority, -each.queued) for each in holders], [*totals]
        ranks, totals_below = self._ranked[queue.name, slot]
        queued = rank.queued if policy == "LowerOrNewerEqualPriority" else math.inf
        return totals_below[bisect_left(ranks, (rank.priority, -queued))]

    def _path(self, queue: ClusterQueue, slot: Slot) -> Path:
        path = self._paths.get((queue.name, slot))
        if path is None:
            nodes = [queue, *(self.view.ancestors(queue) or [])]
            path = self._paths[queue.name, slot] = [self._account(node, slot) for node in nodes]
        return path

    def _account(self, node: Cohort, slot: Slot) -> Account:
        key = isinstance(node, ClusterQueue), node.name, slot
        if key not in self._accounts:
            quota = node.quotas.get(slot, _NO_QUOTA)
            total = quota.nominal
            if isinstance(node, ClusterQueue) and self._empty:
                used = 0
            elif isinstance(node, ClusterQueue):
                # The status lags, and the view may lack other namespaces; neither understates for long.
                used = max(node.reserved.get(slot, 0), self.view.usage(node.name).get(slot, 0))
            else:
                members = [*self.view.queues_in[node.name], *self.view.cohorts_in[node.name]]
                children = [self._account(member, slot) for member in members]
                total += sum(child.total - child.kept for child in children)
                used = sum(max(0, child.used - child.kept) for child in children)
            kept = 0 if quota.lending_limit is None else max(0, total - quota.lending_limit)
            self._accounts[key] = Account(total, kept, quota.borrowing_limit, used)
        return self._accounts[key]
