"""The work in one Ray cluster: what waits, what runs on which host, and when it ends."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial

from scalegate.simulation.engine.agenda import Agenda, Phase
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.books import Books
from scalegate.simulation.engine.node_types import Bundle, NodeType
from scalegate.simulation.history import NeverRan, Run
from scalegate.simulation.load import Items


class State(IntEnum):
    NO_POD = 0  # a ResourceQuota refuses it
    HELD = 1  # by Kueue
    NO_NODE = 2
    STARTING = 3
    RUNNING = 4


@dataclass(slots=True, eq=False)
class Host:
    """A pod, and the Ray node in it."""

    uid: str  # they sort by age
    type: NodeType
    replica: str
    free: list[int]
    created: float
    state: State = State.NO_POD
    queue: str = ""
    flavors: tuple[str, ...] = ()  # that of its scarcest resource first
    since: float = 0.0  # when Ray started on it, or will
    idle_since: float = 0.0
    running: list["Running"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Lot:
    """Bundles of one row that wait, and have the same past."""

    order: int
    row: int
    items: Items
    bundle: Bundle
    count: int
    submitted: float
    since: float
    left: float  # seconds to run
    counted: bool  # False for a driver, whose wait is nobody's
    name: str = ""  # of the standing demand that it belongs to
    waited: float = 0.0  # before `since`

    @property
    def is_gang(self) -> bool:
        return self.items.gang is not None

    @property
    def one_a_host(self) -> bool:
        return self.items.gang == "STRICT_SPREAD"


@dataclass(slots=True, eq=False)
class Running:
    lot: Lot
    start: float
    hosts: dict[Host, int]  # with the bundles on each


class Work:
    """Places by first fit: the oldest work on the hosts that joined first. `changed` hears of ends."""

    def __init__(
        self, blueprint: Blueprint, agenda: Agenda, books: Books, changed: Callable[[], None]
    ) -> None:
        self._blueprint = blueprint
        self._agenda = agenda
        self._books = books
        self._changed = changed
        self.waiting: list[Lot] = []
        self.running: dict[Running, None] = {}
        self.hosts: list[Host] = []  # those that Ray runs on, the head first. None while there is no head

    def __bool__(self) -> bool:
        return bool(self.waiting or self.running)

    def add(self, lot: Lot) -> None:
        insort(self.waiting, lot, key=lambda each: each.order)
        self._count_waiting(lot, lot.count)

    def place(self) -> None:
        if not (self.waiting and self.hosts):
            return
        now = self._agenda.now
        full: set[Bundle] = set()
        for lot in self.waiting:
            if lot.bundle in full:
                continue
            found = self._hosts_for(lot)
            placed = sum(found.values())
            if placed < lot.count and not lot.is_gang:
                full.add(lot.bundle)
            if placed == lot.count or (placed and not lot.is_gang):
                running = Running(lot, now, found)
                for host, count in found.items():
                    host.running.append(running)
                    for position, amount in lot.bundle.amounts:
                        host.free[position] -= amount * count
                lot.count -= placed
                self._count_waiting(lot, -placed)
                self.running[running] = None
                self._agenda.add(now + lot.left, Phase.ENDS, partial(self._end, running))
        self.waiting = [lot for lot in self.waiting if lot.count]

    def interrupt(self, hosts: Iterable[Host]) -> int:
        """What runs on them waits again, with the time that it has left. Returns how many items that is."""
        now, hit, items = self._agenda.now, set(hosts), 0
        for running in [each for each in self.running if not hit.isdisjoint(each.hosts)]:
            lot = running.lot
            lost = {host: n for host, n in running.hosts.items() if lot.is_gang or host in hit}
            self._release(running, lost, interrupted=True)
            count, waited = sum(lost.values()), lot.waited + running.start - lot.since
            left = max(0.0, running.start + lot.left - now)
            self.add(replace(lot, count=count, since=now, left=left, waited=waited))
            items += count * lot.bundle.items * lot.counted
        return items

    def stand(self, wanted: Lot) -> None:
        """Resizes the standing demand of this name. What waits goes first, then the newest."""
        lots = [lot for lot in self.waiting if lot.name == wanted.name]
        runs = [each for each in self.running if each.lot.name == wanted.name]
        has = sum(lot.count for lot in lots) + sum(sum(each.hosts.values()) for each in runs)
        alike = all(
            not lot.is_gang and replace(lot.items, count=0) == replace(wanted.items, count=0)
            for lot in (*lots, *(each.lot for each in runs))
        )
        keep = min(has, wanted.count) if alike else 0
        surplus = has - keep
        for lot in reversed(lots):
            gone = min(surplus, lot.count)
            lot.count, surplus = lot.count - gone, surplus - gone
            self._count_waiting(lot, -gone)
        self.waiting = [lot for lot in self.waiting if lot.count]
        for running in reversed(runs):
            leaving = {}
            for host, count in reversed(running.hosts.items()):
                if surplus:
                    leaving[host] = min(surplus, count)
                    surplus -= leaving[host]
            self._release(running, leaving, interrupted=False)
        if wanted.count > keep:
            self.add(replace(wanted, count=wanted.count - keep))

    def close(self, reason: Callable[[Lot], str]) -> None:
        """The simulation is over."""
        for running in list(self.running):
            self._release(running, dict(running.hosts), interrupted=False)
        for lot in self.waiting:
            self.give_up(lot, reason(lot))

    def give_up(self, lot: Lot, reason: str) -> None:
        if lot.counted:
            cluster, queue, count = self._blueprint.title, self._blueprint.queue, lot.count * lot.bundle.items
            self._books.never_ran.append(
                NeverRan(
                    row=lot.row,
                    cluster=cluster,
                    queue=queue,
                    count=count,
                    submitted=lot.submitted,
                    reason=reason,
                )
            )

    def will_end(self) -> bool:
        return any(each.lot.left < math.inf for each in self.running)

    def _hosts_for(self, lot: Lot) -> dict[Host, int]:
        bundle, missing, found = lot.bundle, lot.count, {}
        most = 1 if lot.one_a_host else missing
        for host in self.hosts:
            if host.type in bundle.node_types and (times := bundle.times_in(host.free)):
                found[host] = count = min(times, missing, most)
                missing -= count
                if not missing:
                    break
        return found

    def _end(self, running: Running) -> None:
        if running.hosts:
            self._release(running, dict(running.hosts), interrupted=False)
            self.place()
            self._changed()

    def _release(self, running: Running, leaving: dict[Host, int], interrupted: bool) -> None:
        lot, now = running.lot, self._agenda.now
        places = Counter[tuple[NodeType, str, tuple[str, ...]]]()
        for host, count in leaving.items():
            places[host.type, host.queue, host.flavors] += count
            for position, amount in lot.bundle.amounts:
                host.free[position] += amount * count
            running.hosts[host] -= count
            if not running.hosts[host]:
                del running.hosts[host]
                host.running.remove(running)
                host.idle_since = now
        if not running.hosts:
            del self.running[running]
        for (node_type, queue, flavors), count in places.items() if lot.counted else ():
            priority = node_type.pool.priority
            self._books.runs.append(
                Run(
                    row=lot.row,
                    cluster=self._blueprint.title,
                    queue=queue,
                    flavor=flavors[0] if flavors else "",
                    group=node_type.name,
                    fallback=node_type.is_fallback
                    and any(each.name and each.pool.priority > priority for each in lot.bundle.node_types),
                    count=count * lot.bundle.items,
                    start=running.start,
                    end=now,
                    waited=lot.waited + running.start - lot.since,
                    interrupted=interrupted,
                )
            )

    def _count_waiting(self, lot: Lot, bundles: int) -> None:
        if lot.counted:
            self._books.count_waiting(self._blueprint.queue, bundles * lot.bundle.items, self._agenda.now)
