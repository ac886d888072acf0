"""Whether Kueue would admit a set of pod sets, on which flavors, and how far it must be trimmed if not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scalegate.model.pods import PodShape
from scalegate.model.quantity import Resources, format_amount
from scalegate.model.queues import ClusterQueue, ResourceGroup, Usage
from scalegate.quota.flavors import is_eligible
from scalegate.quota.ledger import Ledger, Rank

Counts = dict[str, int]  # pods by pod set


@dataclass(frozen=True, slots=True)
class Ask:
    """A pod set. For a slice, `held` and `flavors` are those of the slice that it replaces."""

    name: str
    shape: PodShape
    cost: Resources
    held: int = 0
    flavors: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Shortage:
    flavor: str
    resource: str
    needed: int
    room: int

    def __str__(self) -> str:
        needed, room = (format_amount(self.resource, amount) for amount in (self.needed, self.room))
        return f"needs {needed} more {self.resource} of flavor {self.flavor}, which has room for {room}"


@dataclass(frozen=True, slots=True)
class Assignment:
    fits: bool
    usage: Usage  # on top of what is held; negative for a shrink
    flavors: dict[str, dict[str, str]]  # by pod set, then by resource
    shortages: tuple[Shortage, ...] = ()  # of the first pod set that does not fit, on each of its flavors


class Request:
    """The pod sets of one Workload, in their order, against one queue.

    Resources that the queue does not cover are left out of the sums.
    """

    def __init__(self, ledger: Ledger, queue: ClusterQueue, rank: Rank, asks: Sequence[Ask]) -> None:
        self.queue = queue
        self.rank = rank
        self.asks = {ask.name: ask for ask in asks}
        self._ledger = ledger
        self._parts = [
            (ask, cost, self._candidates(ask, group))
            for ask in asks
            for group in queue.resource_groups
            if (cost := {name: n for name, n in (ask.cost | {"pods": 1}).items() if name in group.resources})
        ]

    def _candidates(self, ask: Ask, group: ResourceGroup) -> list[str]:
        # A slice keeps the flavors of its predecessor, even for a pod set that was admitted with no pods.
        sticky = {flavor for resource, flavor in ask.flavors.items() if resource in group.resources}
        flavors = map(self._ledger.view.flavor_named.one, group.flavors)
        return [
            flavor.name
            for flavor in flavors
            if flavor and (not sticky or flavor.name in sticky) and is_eligible(ask.shape, flavor)
        ]

    def without_flavor(self) -> str | None:
        """A pod set that no flavor accepts. It blocks the Workload whatever its count, zero included."""
        return next((ask.name for ask, _, candidates in self._parts if not candidates), None)

    def assign(self, counts: Counts) -> Assignment:
        """Pod sets go in order, so a shrink makes room only for the ones after it."""
        usage: Usage = {}
        flavors: dict[str, dict[str, str]] = {name: {} for name in self.asks}
        for ask, cost, candidates in self._parts:
            growth = {name: amount * (counts[ask.name] - ask.held) for name, amount in cost.items()}
            flavor, shortages = self._choose(candidates, growth, usage)
            if flavor is None:
                return Assignment(False, {}, {}, shortages)
            for name, amount in growth.items():
                usage[flavor, name] = usage.get((flavor, name), 0) + amount
                flavors[ask.name][name] = flavor
        return Assignment(True, usage, flavors)

    def _choose(
        self, candidates: list[str], growth: Resources, usage: Usage
    ) -> tuple[str | None, tuple[Shortage, ...]]:
        queue, ledger, policies = self.queue, self._ledger, self.queue.policies
        shortages: list[Shortage] = []
        options: list[tuple[tuple[bool, bool], str]] = []
        for flavor in candidates:
            needs = {(flavor, name): usage.get((flavor, name), 0) + amount for name, amount in growth.items()}
            tight = {slot: need for slot, need in needs.items() if need > ledger.available(queue, slot)}
            rooms = {slot: ledger.room(queue, slot, self.rank) for slot in tight}
            if short := [
                Shortage(*slot, need, rooms[slot]) for slot, need in tight.items() if need > rooms[slot]
            ]:
                shortages += short
                continue
            preempts = bool(tight)
            borrows = any(ledger.borrows(queue, slot, need) for slot, need in needs.items())
            applying = (preempts and policies.when_can_preempt, borrows and policies.when_can_borrow)
            if "TryNextFlavor" not in applying:
                return flavor, ()
            by_borrowing = policies.preference == "PreemptionOverBorrowing"
            options.append(((borrows, preempts) if by_borrowing else (preempts, borrows), flavor))
        if options:
            return min(options, key=lambda option: option[0])[1], ()
        return None, tuple(shortages)

    def trim(self, wanted: Counts, steps: Mapping[str, int]) -> Counts | None:
        """The largest counts that fit, or None when not even the least do.

        `steps` names the pod sets that may be cut, the most preferred first, with their pods per replica.
        """
        counts = wanted | {name: min(wanted[name], self.asks[name].held) for name in steps}
        if not self.assign(counts).fits:
            return None
        for name, step in steps.items():
            low, high = counts[name] // step, wanted[name] // step
            while low < high:
                middle = (low + high + 1) // 2
                if self.assign(counts | {name: middle * step}).fits:
                    low, counts[name] = middle, middle * step
                else:
                    high = middle - 1
        return counts

    def charge(self, assignment: Assignment) -> None:
        """A shrink frees nothing yet: Kueue releases it only with the admission."""
        self._ledger.charge(self.queue, {slot: n for slot, n in assignment.usage.items() if n > 0})
