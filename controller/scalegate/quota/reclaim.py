"""What a cohort tree would have free if its borrowers were preempted."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import replace

from scalegate.quota.accounts import Path, use


class Reclaimed:
    """A copy of one slot's accounts, in which a queue that borrows keeps only what cannot be preempted.

    It follows charges and changes of the preemptor's priority step by step. Working it out afresh for each
    waiting Workload would cost the number of queues times the number of Workloads.
    """

    def __init__(self, real: Mapping[str, Path], holders: Iterable[tuple[int, str, int]]) -> None:
        """`real` is by queue. A holder is a Workload's priority, its queue and its usage."""
        copies = {id(account): account for path in real.values() for account in path}
        copies = {key: replace(account) for key, account in copies.items()}
        self._real = real
        self._paths = {queue: [copies[id(account)] for account in path] for queue, path in real.items()}
        self._holders = sorted(holders)
        self._first_safe = len(self._holders)
        # Usage that is out of view may be of any priority, so it is never safe.
        self._safe = dict.fromkeys(real, 0)
        for queue in real:
            self.follow(queue)

    def path(self, queue: str, priority: float) -> Path:
        """A queue's accounts, once the Workloads below `priority` are gone from every queue that borrows."""
        old, new = self._first_safe, bisect_left(self._holders, (priority,))
        for _, name, amount in self._holders[min(old, new) : max(old, new)]:
            self._safe[name] += amount if new < old else -amount
            self.follow(name)
        self._first_safe = new
        return self._paths[queue]

    def follow(self, queue: str) -> None:
        """Call it when the queue's real usage has changed."""
        if queue in self._real:
            real, path = self._real[queue][0], self._paths[queue]
            use(path, (self._safe[queue] if real.used > real.total else real.used) - path[0].used)
