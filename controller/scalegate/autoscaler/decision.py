"""Caps, and what to withdraw. Pure: records in, records out, and no Ray.

One loop takes three steps. `cap` splits each group at its gate. Ray's scheduler places the demand as if
the surplus did not exist, which gives a `Need`. `withdrawals` then names the replicas that should go.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

MOVED = "their demand is gone or has moved to another group"
BLOCKING = "their pending slice holds up the rest of the cluster"
PARTIAL = "there is no room for a whole replica"
UNSENT = "the group is gated"


class Stage(IntEnum):
    """How far a worker has come."""

    QUEUED = 0  # known to the autoscaler only
    REQUESTED = 1  # counted in `replicas`, but without a pod
    HELD = 2  # its pod has a scheduling gate
    STARTING = 3
    IDLE = 4
    DRAINING = 5  # asked to stop, which it refuses if it has work by then
    BUSY = 6


@dataclass(frozen=True, slots=True)
class Worker:
    id: str
    stage: Stage
    replica: str = ""  # the name that the hosts of one replica share
    overdue: bool = False  # held for longer than an admission takes


@dataclass(frozen=True, slots=True)
class Replica:
    workers: tuple[Worker, ...]

    @property
    def admitted(self) -> bool:
        return all(worker.stage > Stage.HELD for worker in self.workers)

    @property
    def untouchable(self) -> bool:
        return self.admitted or self.has(Stage.BUSY) or self.has(Stage.DRAINING)

    def has(self, stage: Stage) -> bool:
        return any(worker.stage is stage for worker in self.workers)


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    workers: tuple[Worker, ...] = ()  # oldest first
    allow: int | None = None  # None without a gate
    min_replicas: int = 0
    hosts: int = 1


@dataclass(frozen=True, slots=True)
class Cap:
    group: Group
    replicas: int | None  # None without a gate
    settled: tuple[Replica, ...]  # admitted, or with work on one of their hosts
    pending: tuple[Replica, ...]  # not admitted, but under the cap
    surplus: tuple[Replica, ...]

    @property
    def hidden(self) -> frozenset[str]:
        """The workers that demand must not count on."""
        ids = {worker.id for replica in self.surplus for worker in replica.workers}
        if self.group.allow is not None:
            # A host with work keeps its replica alive, but there is no room for the other hosts.
            for replica in self.settled[self.group.allow :]:
                if not replica.admitted:
                    ids.update(worker.id for worker in replica.workers if worker.stage is not Stage.BUSY)
        return frozenset(ids)

    @property
    def undecided(self) -> bool:
        """Pod by pod, Kueue is about to admit some of the held replicas, and they may be any of them."""
        held = [one for each in self.pending for one in each.workers if one.stage is Stage.HELD]
        room = (self.group.allow or 0) > len(self.settled)
        return room and bool(self.surplus) and any(not one.overdue for one in held)

    def working(self, pausing: Container[str]) -> frozenset[str]:
        """All hosts of the replicas with work, or with a host that is only `pausing` between tasks.

        Ray scales idle hosts down one by one, and KubeRay then deletes their whole replica. Fallback leaves
        idle hosts beside busy ones: it rounds up, and a host can be admitted after its demand has moved.
        """
        return frozenset(
            worker.id
            for replica in self.settled
            if any(one.stage is Stage.BUSY or one.id in pausing for one in replica.workers)
            for worker in replica.workers
        )

    @property
    def max_workers(self) -> int | None:
        """The limit on the workers that are not hidden. It is never below their number."""
        if self.replicas is None:
            return None
        kept = sum(len(replica.workers) for replica in self.settled + self.pending)
        allowed = max(self.group.allow or 0, self.group.min_replicas) * self.group.hosts
        return len(self.group.workers) - len(self.hidden) + max(0, allowed - kept)

    def whole_launch(self, workers: int, max_workers: int) -> int:
        """Rounds a launch up to whole replicas. Ray's provider rounds down, and then waits for the rest."""
        limit = max_workers if self.max_workers is None else min(max_workers, self.max_workers)
        room = limit - len(self.group.workers) + len(self.hidden)
        return max(workers, min(room, workers + -workers % self.group.hosts))


@dataclass(frozen=True, slots=True)
class Need:
    """Where Ray's scheduler put the demand."""

    useful: frozenset[str] = frozenset()  # workers with demand that can run under the caps
    launches: bool = False
    waiting: Mapping[str, int] = field(default_factory=dict)  # by group: surplus workers with demand
    gang_waits: frozenset[str] = frozenset()  # groups needed by a gang that does not fit under the caps


@dataclass(frozen=True, slots=True)
class Withdrawal:
    group: str
    replica: Replica
    reason: str

    @property
    def now(self) -> tuple[Worker, ...]:
        """The workers to end in this loop. The others follow in a later one."""
        replica = self.replica
        if replica.has(Stage.REQUESTED):  # Ray's state machine has no way out of REQUESTED
            return tuple(worker for worker in replica.workers if worker.stage is Stage.QUEUED)
        if replica.has(Stage.IDLE):  # KubeRay deletes all hosts at once, and one may just have got work
            return tuple(worker for worker in replica.workers if worker.stage is Stage.IDLE)
        return replica.workers


def cap(group: Group) -> Cap:
    replicas = _replicas(group)
    settled = sorted((each for each in replicas if each.untouchable), key=lambda each: not each.admitted)
    others = [each for each in replicas if not each.untouchable]
    if group.allow is None:
        return Cap(group, None, tuple(settled), tuple(others), ())
    limit = max(group.allow, group.min_replicas, len(settled))
    room = limit - len(settled)
    return Cap(group, limit, tuple(settled), tuple(others[:room]), tuple(others[room:]))


def _replicas(group: Group) -> list[Replica]:
    """Whole replicas, the furthest along first. Workers without a replica's name fill the gaps."""
    named: dict[str, list[Worker]] = defaultdict(list)
    loose: list[Worker] = []
    for worker in sorted(group.workers, key=lambda worker: -worker.stage):
        (named[worker.replica] if worker.replica and group.hosts > 1 else loose).append(worker)
    replicas = list(named.values())
    for hosts in replicas:
        while len(hosts) < group.hosts and loose and loose[0].stage is Stage.REQUESTED:
            hosts.append(loose.pop(0))
    replicas += [loose[start : start + group.hosts] for start in range(0, len(loose), group.hosts)]
    replicas.sort(key=lambda hosts: -sum(min(worker.stage, Stage.STARTING) for worker in hosts))
    return [Replica(tuple(hosts)) for hosts in replicas]


def withdrawals(caps: Sequence[Cap], need: Need, *, elastic: bool, shrunk: bool) -> list[Withdrawal]:
    """The replicas whose withdrawal gains something. All others keep their place in Kueue's queue.

    `elastic` says that Kueue admits all held pods together or none. `shrunk` says that a group has shrunk
    since they were asked for: its quota stays taken for as long as they are pending.
    """
    growing = need.launches or any(len(_unneeded(each, need)) < len(each.pending) for each in caps)
    blocking = elastic and (growing or shrunk)
    # Trimming a gang to the caps would get a part admitted that cannot run.
    # The slice counts a replica from its request on, and Kueue can refuse it before it has a pod.
    whole = not blocking and any(
        replica.has(Stage.HELD) or replica.has(Stage.REQUESTED) for each in caps for replica in each.surplus
    )
    return [
        Withdrawal(each.group.name, replica, reason)
        for each in caps
        for replica, reason in (*_above_cap(each, need, elastic, blocking), *_below_cap(each, need, whole))
    ]


def _above_cap(capped: Cap, need: Need, elastic: bool, blocking: bool) -> Iterator[tuple[Replica, str]]:
    group = capped.group
    # Kueue would hand the odd pod's quota to the next replica in its queue, so all of them go.
    partial = any(each.has(Stage.STARTING) or each.has(Stage.IDLE) for each in capped.surplus)
    wanted = math.ceil(need.waiting.get(group.name, 0) / group.hosts)
    too_early = not elastic and capped.undecided and len(_unneeded(capped, need)) < len(capped.pending)
    for place, replica in enumerate(capped.surplus):
        if replica.has(Stage.QUEUED):
            yield replica, UNSENT
        elif too_early:
            continue
        elif place >= wanted and group.name not in need.gang_waits:
            yield replica, MOVED
        elif blocking or partial:
            yield replica, BLOCKING if blocking else PARTIAL


def _below_cap(capped: Cap, need: Need, whole: bool) -> Iterator[tuple[Replica, str]]:
    for_gang = capped.group.name in need.gang_waits
    for replica in _unneeded(capped, need):
        if for_gang:
            if not whole or replica.has(Stage.QUEUED):
                yield replica, "their placement group does not fit under the gates"
        elif capped.replicas is not None or any(worker.overdue for worker in replica.workers):
            yield replica, MOVED


def _unneeded(capped: Cap, need: Need) -> list[Replica]:
    useful = [any(worker.id in need.useful for worker in each.workers) for each in capped.pending]
    idle = [each for each, used in zip(capped.pending, useful, strict=True) if not used]
    for_minimum = capped.group.min_replicas - len(capped.settled) - sum(useful)
    return idle[max(0, for_minimum) :]
