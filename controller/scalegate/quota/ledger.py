"""How much of each flavor and resource a queue can still get, through its cohort tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from scalegate.model.quantity import summed
from scalegate.model.queues import NEVER, ClusterQueue, Cohort, Quota, Slot, Usage
from scalegate.model.view import View

_NO_QUOTA = Quota()


@dataclass(frozen=True, slots=True)
class Rank:
    """What Kueue's preemption policies compare."""

    priority: int
    queued: float


@dataclass(slots=True)
class _Account:
    """One slot at one node of the tree."""

    total: int  # its own quota, and what its children lend
    kept: int  # the part that it does not lend
    borrowing_limit: int | None
    used: int  # for a cohort, what its children use beyond what they keep


_Victims = tuple[list[_Account], int]  # a queue's path, and how much could be preempted in it


class Ledger:
    """The view's usage, plus whatever has been charged since. Cohorts in a cycle count as none."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.charges = 0  # answers stay the same for as long as this does
        self._accounts: dict[tuple[bool, str, Slot], _Account] = {}
        self._paths: dict[tuple[str, Slot], list[_Account]] = {}
        self._victims: dict[tuple[str, str, Rank], Usage] = {}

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
        if amount > _available([replace(account, used=0) for account in path]):
            return False
        return (
            amount <= path[0].total
            or self.borrowing_level(queue, slot, amount) < len(path) - 1
            or queue.policies.preempt_to_borrow != NEVER
        )

    def available(self, queue: ClusterQueue, slot: Slot) -> int:
        """What Kueue would admit without preempting anything."""
        return max(0, _available(self._path(queue, slot)))

    def overdrawn(self, queue: ClusterQueue, slot: Slot) -> int:
        """What must be given back before anything is available, as after a cut in quota."""
        return max(0, -_available(self._path(queue, slot)))

    def room(self, queue: ClusterQueue, slot: Slot, rank: Rank) -> int:
        """`available`, plus an upper bound on what Kueue could take back for a Workload of this rank."""
        path, policies = self._path(queue, slot), queue.policies
        own = [(path, self._preemptible(queue, policies.within_queue, rank).get(slot, 0))]
        with _freed(own):
            room = _available(path)
            # Quota is reclaimed for the queue, or for a cohort above it that has lent to one outside.
            unused = max((_available(path[:level]) for level in range(1, len(path))), default=0)
        if unused > room and policies.reclaim != NEVER:
            with _freed(own + self._borrowers(queue, slot, policies.reclaim, rank)):
                room = min(unused, _available(path))
        if policies.preempt_to_borrow != NEVER:
            below = Rank(min(rank.priority, policies.highest_victim + 1), rank.queued)
            with _freed(own + self._borrowers(queue, slot, policies.preempt_to_borrow, below)):
                room = max(room, _available(path))
        return max(0, room)

    def charge(self, queue: ClusterQueue, usage: Usage) -> None:
        self.charges += bool(usage)
        for slot, amount in usage.items():
            _use(self._path(queue, slot), amount)

    def _borrowers(self, queue: ClusterQueue, slot: Slot, policy: str, rank: Rank) -> list[_Victims]:
        found = []
        for other in self.view.relatives(queue):
            path = self._path(other, slot)
            if other is not queue and path[0].used > path[0].total:
                # Usage that is out of view may be of any priority.
                unseen = path[0].used - self.view.usage(other.name).get(slot, 0)
                found.append((path, unseen + self._preemptible(other, policy, rank).get(slot, 0)))
        return found

    def _preemptible(self, queue: ClusterQueue, policy: str, rank: Rank) -> Usage:
        if policy == NEVER:
            return {}
        if policy != "LowerOrNewerEqualPriority":
            rank = Rank(rank.priority, float("inf"))
        if (queue.name, policy, rank) not in self._victims:
            self._victims[queue.name, policy, rank] = summed(
                holder.usage()
                for holder in self.view.holders(queue.name)
                if policy == "Any" or (holder.priority, -holder.queued) < (rank.priority, -rank.queued)
            )
        return self._victims[queue.name, policy, rank]

    def _path(self, queue: ClusterQueue, slot: Slot) -> list[_Account]:
        """The accounts from the queue up to its root."""
        if (queue.name, slot) not in self._paths:
            nodes = [queue, *(self.view.ancestors(queue) or [])]
            self._paths[queue.name, slot] = [self._account(node, slot) for node in nodes]
        return self._paths[queue.name, slot]

    def _account(self, node: Cohort, slot: Slot) -> _Account:
        key = isinstance(node, ClusterQueue), node.name, slot
        if key not in self._accounts:
            quota = node.quotas.get(slot, _NO_QUOTA)
            total = quota.nominal
            if isinstance(node, ClusterQueue):
                # The status lags, and the view may lack other namespaces; neither understates for long.
                used = max(node.reserved.get(slot, 0), self.view.usage(node.name).get(slot, 0))
            else:
                members = [*self.view.queues_in[node.name], *self.view.cohorts_in[node.name]]
                children = [self._account(member, slot) for member in members]
                total += sum(child.total - child.kept for child in children)
                used = sum(max(0, child.used - child.kept) for child in children)
            kept = 0 if quota.lending_limit is None else max(0, total - quota.lending_limit)
            self._accounts[key] = _Account(total, kept, quota.borrowing_limit, used)
        return self._accounts[key]


def _available(path: list[_Account]) -> int:
    """Negative when more is used than there is, as after a cut in quota."""
    available = path[-1].total - path[-1].used
    for account in reversed(path[:-1]):
        if account.borrowing_limit is not None:
            from_parent = max(0, account.used - account.kept)
            available = min(available, account.total - account.kept - from_parent + account.borrowing_limit)
        available += max(0, account.kept - account.used)
    return available


def _use(path: list[_Account], amount: int) -> None:
    for account in path:
        before = max(0, account.used - account.kept)
        account.used += amount
        amount = max(0, account.used - account.kept) - before


@contextmanager
def _freed(victims: list[_Victims]) -> Iterator[None]:
    for path, amount in victims:
        _use(path, -amount)
    yield
    for path, amount in victims:
        _use(path, amount)
