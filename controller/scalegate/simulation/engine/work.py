"""The work in one Ray cluster: what waits, what runs on which host, and when it ends."""

import math
from bisect import insort
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from operator import attrgetter

from scalegate.simulation.engine.agenda import Agenda, Phase
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.books import Books
from scalegate.simulation.engine.node_types import Bundle, NodeType
from scalegate.simulation.engine.records import Host, Line, Lot, Running
from scalegate.simulation.history import NeverRan, Run

_order = attrgetter("order")


class Work:
    """Places by first fit: the oldest work on the hosts that joined first. `changed` hears of ends."""

    def __init__(
        self, blueprint: Blueprint, agenda: Agenda, books: Books, changed: Callable[[], None]
    ) -> None:
        self._blueprint = blueprint
        self._agenda = agenda
        self._books = books
        self._changed = changed
        self.waiting: dict[tuple[Bundle, int, bool], Line] = {}
        self.running: dict[Running, None] = {}
        self.hosts: list[Host] = []  # those that Ray runs on, the head first. None while there is no head

    def __bool__(self) -> bool:
        return bool(self.waiting or self.running)

    def lots(self) -> list[Lot]:
        """Those that wait, the oldest first."""
        return sorted((lot for line in self.waiting.values() for lot in line.lots), key=_order)

    def add(self, lot: Lot) -> None:
        key = lot.bundle, lot.count * lot.is_gang, lot.one_a_host
        line = self.waiting.get(key) or self.waiting.setdefault(key, Line(*key))
        insort(line.lots, lot, key=_order)
        line.bundles += lot.count
        self._count_waiting(lot, lot.count)

    def place(self) -> None:
        lines = list(self.waiting.values()) if self.hosts else []
        while lines:
            line = min(lines, key=lambda each: each.lots[0].order)
            lot = line.lots[0]
            found = self._hosts_for(lot)
            placed = sum(found.values())
            is_full = placed < lot.count
            if placed and not (is_full and lot.is_gang):
                self._take(line, lot, placed)
                self._start(lot, found)
            if is_full or not line.lots:
                lines.remove(line)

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
        lots = {lot: line for line in self.waiting.values() for lot in line.lots if lot.name == wanted.name}
        runs = [each for each in self.running if each.lot.name == wanted.name]
        has = sum(lot.count for lot in lots) + sum(sum(each.hosts.values()) for each in runs)
        alike = all(
            not lot.is_gang and replace(lot.items, count=0) == replace(wanted.items, count=0)
            for lot in (*lots, *(each.lot for each in runs))
        )
        keep = min(has, wanted.count) if alike else 0
        surplus = has - keep
        for lot, line in reversed(lots.items()):
            if gone := min(surplus, lot.count):
                self.give_up(replace(lot, count=gone), "a later step took it back while it still waited")
                self._take(line, lot, gone)
                surplus -= gone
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
        for lot in self.lots():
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

    def _take(self, line: Line, lot: Lot, bundles: int) -> None:
        lot.count -= bundles
        line.bundles -= bundles
        self._count_waiting(lot, -bundles)
        if not lot.count:
            line.lots.remove(lot)
        if not line.lots:
            del self.waiting[line.bundle, line.gang_size, line.one_a_host]

    def _start(self, lot: Lot, hosts: dict[Host, int]) -> None:
        running = Running(lot, self._agenda.now, hosts)
        for host, count in hosts.items():
            host.running.append(running)
            for position, amount in lot.bundle.amounts:
                host.free[position] -= amount * count
        self.running[running] = None
        self._agenda.add(running.start + lot.left, Phase.ENDS, partial(self._end, running))

    def _end(self, running: Running) -> None:
        if running.hosts:
            self._release(running, dict(running.hosts), interrupted=False)
            self.place()
            self._changed()

    def _release(self, running: Running, leaving: dict[Host, int], interrupted: bool) -> None:
        lot, now = running.lot, self._agenda.now
        places: dict[tuple[NodeType, str, tuple[str, ...]], int] = {}
        for host, count in leaving.items():
            place = host.type, host.queue, host.flavors
            places[place] = places.get(place, 0) + count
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
