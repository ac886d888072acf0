"""Whether Kueue would admit a set of pod sets, on which flavors, and how far it must be trimmed if not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scalegate.model.pods import PodShape
from scalegate.model.quantity import Resources, format_amount, summed
from scalegate.model.queues import ClusterQueue, ResourceGroup, Usage
from scalegate.quota.flavors import is_eligible
from scalegate.quota.ledger import Ledger, Rank

Counts = dict[str, int]  # pods by pod set

_MOST_ATTEMPTS = 64


@dataclass(frozen=True, slots=True)
class Ask:
    """A pod set. For a slice, `held`, `flavors` and `held_cost` are those of the slice that it replaces."""

    name: str
    shape: PodShape
    cost: Resources
    held: int = 0
    flavors: Mapping[str, str] = field(default_factory=dict)
    held_cost: Resources | None = None  # by default `cost`

    def growth(self, resource: str, count: int) -> int:
        """Kueue takes the old total from the new one, so an edited template costs the held pods too."""
        if resource == "pods":
            return count - self.held
        before = self.cost if self.held_cost is None else self.held_cost
        return self.cost[resource] * count - before.get(resource, 0) * self.held


@dataclass(frozen=True, slots=True)
class Shortage:
    flavor: str
    resource: str
    needed: int
    room: int

    def __str__(self) -> str:
        needed, room = (format_amount(self.resource, amount) for amount in (self.needed, self.room))
        return f"asks for {needed} more {self.resource} of flavor {self.flavor}, which has room for {room}"


@dataclass(frozen=True, slots=True)
class Assignment:
    fits: bool
    usage: Usage  # on top of what is held; negative for a shrink
    flavors: dict[str, dict[str, str]]  # by pod set, then by resource
    shortages: tuple[Shortage, ...] = ()  # of the first pod set that does not fit, on each of its flavors


@dataclass(frozen=True, slots=True)
class _Part:
    """What one pod set needs of one resource group."""

    resources: list[str]
    flavors: tuple[str, ...]
    eligible: list[int]  # positions in `flavors`


@dataclass(frozen=True, slots=True)
class _Choice:
    flavor: str | None  # with shortages, the one that Kueue would preempt in if it had victims
    shortages: tuple[Shortage, ...] = ()
    resume: int = 0  # the position at which Kueue's next attempt starts


_Resume = dict[tuple[str, int], int]  # by pod set and part


class Request:
    """The pod sets of one Workload, in their order, against one queue.

    Resources that the queue does not cover are left out of the sums.
    """

    def __init__(self, ledger: Ledger, queue: ClusterQueue, rank: Rank, asks: Sequence[Ask]) -> None:
        self.queue = queue
        self.rank = rank
        self.asks = {ask.name: ask for ask in asks}
        self._ledger = ledger
        self._parts = {ask.name: self._parts_of(ask) for ask in asks}
        self._has_choice = any(len(part.eligible) > 1 for parts in self._parts.values() for part in parts)

    def _parts_of(self, ask: Ask) -> list[_Part]:
        return [
            _Part(resources, group.flavors, self._eligible(ask, group))
            for group in self.queue.resource_groups
            if (resources := [name for name in ask.cost | {"pods": 1} if name in group.resources])
        ]

    def _eligible(self, ask: Ask, group: ResourceGroup) -> list[int]:
        # A slice keeps the flavors of its predecessor, even for a pod set that was admitted with no pods.
        sticky = {flavor for resource, flavor in ask.flavors.items() if resource in group.resources}
        flavors = map(self._ledger.view.flavor_named.one, group.flavors)
        return [
            position
            for position, flavor in enumerate(flavors)
            if flavor and (not sticky or flavor.name in sticky) and is_eligible(ask.shape, flavor)
        ]

    def without_flavor(self) -> str | None:
        """A pod set that no flavor accepts. It blocks the Workload whatever its count, zero included."""
        return next((name for name, parts in self._parts.items() if not all(p.eligible for p in parts)), None)

    def assign(self, counts: Counts) -> Assignment:
        answers, question = self._ledger.answers, (self, *map(counts.__getitem__, self.asks))
        if question not in answers:
            answers[question] = self._assign(counts)
        answer: Assignment = answers[question]
        return answer

    def _assign(self, counts: Counts) -> Assignment:
        """After a failure Kueue tries again at once, each pod set going on from the flavor that it took."""
        first, resume = self._attempt(counts, {})
        if not first.fits and self._has_choice:
            tried: list[_Resume] = []
            while resume and resume not in tried and len(tried) < _MOST_ATTEMPTS:
                tried.append(resume)
                again, resume = self._attempt(counts, resume)
                if again.fits:
                    return again
        return first

    def _attempt(self, counts: Counts, starts: _Resume) -> tuple[Assignment, _Resume]:
        """Pod sets go in order, so a shrink makes room only for the ones after it."""
        usage: Usage = {}
        flavors: dict[str, dict[str, str]] = {name: {} for name in self.asks}
        resume: _Resume = {}
        failure: _Choice | None = None
        for name, parts in self._parts.items():
            growths = [{r: self.asks[name].growth(r, counts[name]) for r in part.resources} for part in parts]
            choices = [
                self._choose(part, starts.get((name, index), 0), growths[index], usage)
                for index, part in enumerate(parts)
            ]
            failure = failure or next((each for each in choices if each.shortages or not each.flavor), None)
            if not all(choice.flavor for choice in choices):
                break
            resume |= {(name, index): choice.resume for index, choice in enumerate(choices) if choice.resume}
            for choice, growth in zip(choices, growths, strict=True):
                for resource, amount in growth.items():
                    flavor = flavors[name][resource] = str(choice.flavor)
                    usage[flavor, resource] = usage.get((flavor, resource), 0) + amount
        if failure:
            return Assignment(False, {}, {}, failure.shortages), resume
        return Assignment(True, usage, flavors), {}

    def _choose(self, part: _Part, start: int, growth: Resources, usage: Usage) -> _Choice:
        queue, ledger, policies = self.queue, self._ledger, self.queue.policies
        shortages: list[Shortage] = []
        options: list[tuple[tuple[int, ...], int]] = []
        for position in (each for each in part.eligible if each >= start):
            flavor = part.flavors[position]
            needs = {(flavor, name): usage.get((flavor, name), 0) + amount for name, amount in growth.items()}
            tight = {
                slot: need
                for slot, need in needs.items()
                if need > 0 and need > ledger.available(queue, slot)
            }
            if not (tight or self._has_choice):
                return _Choice(flavor)
            rooms = {slot: ledger.room(queue, slot, self.rank) for slot in tight}
            short = [Shortage(*slot, need, rooms[slot]) for slot, need in tight.items() if need > rooms[slot]]
            if not self._has_choice:  # the rest only ranks flavors
                return _Choice(None, tuple(short)) if short else _Choice(flavor)
            shortages += short
            if not all(ledger.seeks_victims(queue, (flavor, each.resource), each.needed) for each in short):
                continue
            preempts = bool(tight)
            # Victims give up what is missing, so only the rest can be a loan.
            loans = needs | {slot: ledger.available(queue, slot) for slot in tight if not short}
            level = max(ledger.borrowing_level(queue, slot, loan) for slot, loan in loans.items())
            applying = (preempts and policies.when_can_preempt, level and policies.when_can_borrow)
            if not short and "TryNextFlavor" not in applying:
                return _Choice(flavor, resume=(position + 1) % len(part.flavors))
            order = (
                (level, preempts) if policies.preference == "PreemptionOverBorrowing" else (preempts, level)
            )
            options.append(((bool(short), *order), position))
        if not options:
            return _Choice(None, tuple(shortages))
        (falls_short, *_), best = min(options)
        return _Choice(part.flavors[best], tuple(shortages) if falls_short else ())

    def trim(self, wanted: Counts, steps: Mapping[str, int], least: Counts | None = None) -> Counts | None:
        """The largest counts that fit, or None when not even the least do.

        `steps` names the pod sets that may be cut, the most preferred first, with their pods per replica.
        None is cut below `least`, which by default is what it holds.
        """
        counts = wanted | {
            name: min(wanted[name], least[name] if least else self.asks[name].held) for name in steps
        }
        if not self.assign(counts).fits:
            return None
        while True:
            before = dict(counts)
            for name, step in steps.items():
                counts[name] = self._most(counts, name, step, wanted[name])
            # A pod set that outgrows a flavor moves to the next, which can make room for an earlier one.
            if counts == before or not self._has_choice:
                return counts

    def _most(self, counts: Counts, name: str, step: int, wanted: int) -> int:
        most, low, high = counts[name], counts[name] // step, wanted // step
        while low < high:
            middle = (low + high + 1) // 2
            if self.assign(counts | {name: middle * step}).fits:
                low, most = middle, middle * step
            else:
                high = middle - 1
        return most

    def could_take(self, counts: Counts) -> Usage:
        """The growth to these counts, counted on every flavor that might have to hold it."""
        return summed(
            {(part.flavors[position], resource): max(0, self.asks[name].growth(resource, counts[name]))}
            for name, parts in self._parts.items()
            for part in parts
            for position in part.eligible
            for resource in part.resources
        )

    def borrows(self, counts: Counts) -> bool:
        """Whether these counts fit, but only with a loan from the cohort."""
        usage = self.assign(counts).usage
        return any(self._ledger.borrowing_level(self.queue, slot, n) for slot, n in usage.items() if n > 0)

    def charge(self, assignment: Assignment) -> None:
        """A shrink frees nothing yet: Kueue releases it only with the admission."""
        self._ledger.charge(self.queue, {slot: n for slot, n in assignment.usage.items() if n > 0})
