"""Simulated time: what happens next, in an order that depends on nothing but the load."""

import math
from collections.abc import Callable
from enum import IntEnum
from heapq import heapify, heappop, heappush
from itertools import count

_Entry = tuple[float, int, int, int, Callable[[], object]]


class Phase(IntEnum):
    """The order of what happens at one instant."""

    ENDS = 0
    PODS = 1
    ARRIVALS = 2
    LOOPS = 3
    DECISIONS = 4


class Agenda:
    """All autoscalers loop at the same ticks, `interval` apart, in the order of their numbers."""

    def __init__(self, interval: float) -> None:
        self.now = 0.0
        self.interval = interval
        self._heap: list[_Entry] = []
        self._put_aside: list[_Entry] = []
        self._serials = count()
        self._reached = 0.0, -1, 0  # the furthest that it has got. Something new may be due before that

    @property
    def next_at(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def add(self, at: float, phase: Phase, action: Callable[[], object], number: int = 0) -> None:
        if at < math.inf:
            heappush(self._heap, (at, phase, number, next(self._serials), action))

    def take_next(self) -> Callable[[], object]:
        self.now, phase, number, _, action = heappop(self._heap)
        self._reached = max(self._reached, (self.now, phase, number))
        return action

    def pass_to(self, moment: float) -> None:
        """Everything up to `moment` must have happened."""
        self.now = max(self.now, moment)
        self._reached = self.now, len(Phase), 0

    def start_over(self) -> None:
        """Puts aside what is due, and goes back to 0 for a part of the world that is independent of it."""
        self._put_aside += self._heap
        self._heap, self.now, self._reached = [], 0.0, (0.0, -1, 0)

    def take_up_again(self) -> None:
        """Once all parts have been played until now."""
        self._heap, self._put_aside = [*self._heap, *self._put_aside], []
        heapify(self._heap)

    def tick(self, number: int, not_before: float) -> float:
        """The first tick from then on at which this autoscaler has not had its turn."""
        if not_before == math.inf:
            return math.inf
        moment, interval = max(not_before, self.now), self.interval
        ticks = int(moment // interval)
        while ticks * interval < moment or (ticks * interval, Phase.LOOPS, number) <= self._reached:
            ticks += 1
        return ticks * interval
