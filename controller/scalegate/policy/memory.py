"""Timers, and the little that is remembered between decisions. Losing it only ever delays a step."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, fields

from scalegate.model.queues import Usage


@dataclass(frozen=True, slots=True)
class Timers:
    """In seconds."""

    verdict_grace: float = 2  # how long a Workload may have no verdict before the arithmetic decides
    disagree_after: float = 15  # how long Kueue may refuse what fits
    retry_after: float = 60  # a gate's first retryAt
    idle_grace: float = 30
    settle: float = 0.5  # how long room must last before it counts
    turn: float = 8  # how long the first in line has freed room to itself: one loop of Ray's, and a margin
    unschedulable_after: float = 120  # how long an admitted pod may have no node
    node_wait: float = 900  # the same, while a node autoscaler says that one is coming
    admission_check_after: float = 600  # how long an admission check may be pending
    causes: tuple[str, ...] | None = None  # the reasons that may gate; None for the default
    idle_warning: float = 600  # from `IdleSoon` to expiry, but at most half the threshold
    steady_room: float = 15  # how long own, unused quota must last before it is offered

    @property
    def longest_retry(self) -> float:
        return 10 * self.retry_after

    @property
    def room_lasts(self) -> float:
        """How long `scalegate.dev/room` holds. It is renewed when a third of that is left."""
        return 3 * self.retry_after

    # For the causes whose retry takes minutes to fail: by default 5 min, doubling to 30.

    @property
    def slow_retry_after(self) -> float:
        return 5 * self.retry_after

    @property
    def longest_slow_retry(self) -> float:
        return 30 * self.retry_after

    @property
    def forget_slow_after(self) -> float:
        """How long such a gate stays while no work wants to retry it."""
        return 6 * self.longest_slow_retry


@dataclass(frozen=True, slots=True)
class Backoff:
    interval: float
    allow: int
    until: float  # a refusal after this is a new one, not a failed retry


@dataclass(frozen=True, slots=True)
class PromisedRoom:
    """Room that cleared a gate. It is not offered again until that group has had its turn."""

    cluster_uid: str
    group: str
    replicas: int
    queue: str
    usage: Usage
    until: float
    pods: int = 0  # that `usage` is for


Clocks = dict[str, dict[Hashable, float]]  # by object, when each of its conditions was first seen


@dataclass(slots=True)
class Memory:
    """An assessment takes one and returns another. The inner mappings and sets are never edited."""

    gate_clocks: Clocks = field(default_factory=dict)
    idle_clocks: Clocks = field(default_factory=dict)
    backoffs: dict[str, dict[str, Backoff]] = field(default_factory=dict)  # by cluster and group
    promises: list[PromisedRoom] = field(default_factory=list)
    listeners: dict[str, set[str]] = field(default_factory=dict)  # by queue, the clusters gated on it
    _listening: dict[str, set[str]] = field(default_factory=dict)
    decision_clocks: Clocks = field(default_factory=dict)
    # By cluster and gated group, the replicas that it asked for before its autoscaler withdrew them.
    refused: dict[str, dict[str, int]] = field(default_factory=dict)

    def copy(self) -> "Memory":
        return Memory(*(getattr(self, each.name).copy() for each in fields(self)))

    def become(self, other: "Memory") -> None:
        for each in fields(self):
            setattr(self, each.name, getattr(other, each.name))

    def listen(self, cluster_uid: str, queues: set[str]) -> None:
        if queues == self._listening.get(cluster_uid, set()):
            return
        for queue in self._listening.pop(cluster_uid, ()):
            self.listeners[queue] = self.listeners[queue] - {cluster_uid}
            if not self.listeners[queue]:
                del self.listeners[queue]
        for queue in queues:
            self.listeners[queue] = self.listeners.get(queue, set()) | {cluster_uid}
            self._listening[cluster_uid] = queues

    def forget(self, uid: str) -> None:
        self.listen(uid, set())
        for each in self.gate_clocks, self.idle_clocks, self.decision_clocks, self.backoffs, self.refused:
            each.pop(uid, None)


class Stopwatch:
    """Times conditions over successive decisions. One that a decision does not ask about starts over."""

    def __init__(self, clocks: Clocks, now: float) -> None:
        self.now = now
        self.wake_at: dict[str, float] = {}  # by object, when an answer changes with nothing else changing
        self._clocks = clocks
        self._asked: Clocks = {}

    def since(self, uid: str, condition: Hashable) -> float:
        since = min(self.now, self._clocks.get(uid, {}).get(condition, self.now))
        self._asked.setdefault(uid, {})[condition] = since
        return since

    def lasted(self, uid: str, condition: Hashable, seconds: float) -> bool:
        return self.reached(uid, self.since(uid, condition) + seconds)

    def reached(self, uid: str, moment: float) -> bool:
        if self.now < moment:
            self.wake_at[uid] = min(moment, self.wake_at.get(uid, math.inf))
        return self.now >= moment

    def keep(self, uid: str, topic: str) -> None:
        """Lets the conditions that begin with `topic` run on, though this decision does not look at them."""
        for condition in self._clocks.get(uid, ()):
            if isinstance(condition, tuple) and condition[0] == topic:
                self.since(uid, condition)

    def stop(self, uids: Iterable[str]) -> None:
        """Ends the decision that looked at these objects."""
        for uid in uids:
            self._clocks.pop(uid, None)
        self._clocks.update(self._asked)
