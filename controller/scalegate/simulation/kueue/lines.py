"""The order in which one ClusterQueue offers its waiting Workloads to the scheduler."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import attrgetter

from scalegate.model.queues import ClusterQueue
from scalegate.simulation.kueue.claims import Claim

_ORDER = attrgetter("order")


@dataclass(slots=True, eq=False)
class Line:
    """Workloads that are alike are set aside and brought back together, so they are kept together."""

    queue: ClusterQueue
    tree: "Tree"
    heights: tuple[int, ...]  # of the queue and of each cohort above it, in the cohort tree
    priorities: Counter[int] = field(default_factory=Counter)  # of the Workloads that hold quota
    preemptor: Claim | None = None  # it stays first until it has what it preempted for
    _ready: dict[Hashable, list[Claim]] = field(default_factory=dict)
    _set_aside: dict[Hashable, list[Claim]] = field(default_factory=dict)

    @property
    def is_strict(self) -> bool:
        return self.queue.policies.strategy == "StrictFIFO"

    def add(self, claim: Claim) -> None:
        alike = self._set_aside.get(claim.likeness)
        if alike is None:
            alike = self._ready.setdefault(claim.likeness, [])
            self.tree.ready[self] = None
        insort(alike, claim, key=_ORDER)

    def remove(self, claim: Claim) -> None:
        alike = self._ready.get(claim.likeness) or self._set_aside[claim.likeness]
        del alike[bisect_left(alike, claim.order, key=_ORDER)]
        if not alike and self._ready.pop(claim.likeness, None) is not None:
            self._leave_if_empty()
        if self.preemptor is claim:
            self.preemptor = None

    def head(self) -> Claim:
        if self.preemptor and self.preemptor.likeness in self._ready:
            return self.preemptor
        return min((alike[0] for alike in self._ready.values()), key=_ORDER)

    def set_aside(self, claim: Claim) -> None:
        """Until quota is freed. Those that come later and are like it are not looked at either."""
        self._set_aside[claim.likeness] = self._ready.pop(claim.likeness)
        self.tree.with_set_aside[self] = None
        self._leave_if_empty()

    def bring_back(self) -> None:
        self._ready |= {likeness: alike for likeness, alike in self._set_aside.items() if alike}
        self._set_aside = {}
        if self._ready:
            self.tree.ready[self] = None

    def _leave_if_empty(self) -> None:
        if not self._ready:
            del self.tree.ready[self]


@dataclass(slots=True, eq=False)
class Tree:
    """The queues that share quota. Nothing in one tree bears on another. The dicts are ordered sets."""

    ready: dict[Line, None] = field(default_factory=dict)
    with_set_aside: dict[Line, None] = field(default_factory=dict)
    freed: bool = False

    def bring_back(self) -> None:
        lines, self.with_set_aside, self.freed = self.with_set_aside, {}, False
        for line in lines:
            line.bring_back()
