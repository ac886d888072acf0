"""A group's workers as replicas, split at its gate. Pure: records in, records out, and no Ray."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum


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
    rejected: bool = False  # held by an admission check that has failed for good
    unscheduled: bool = False  # STARTING, but without a node. Under Kueue's gates alone nobody asks
    about_to_start: bool = False  # STARTING in a container that runs, so Ray can take work at any moment

    @property
    def has_node(self) -> bool:
        return self.stage > Stage.HELD and not self.unscheduled


@dataclass(frozen=True, slots=True)
class Replica:
    workers: tuple[Worker, ...]

    @property
    def admitted(self) -> bool:
        return all(worker.stage > Stage.HELD for worker in self.workers)

    @property
    def scheduled(self) -> bool:
        return all(worker.has_node for worker in self.workers)

    @property
    def rejected(self) -> bool:
        return any(worker.rejected for worker in self.workers)

    @property
    def untouchable(self) -> bool:
        return self.scheduled or self.has(Stage.BUSY) or self.has(Stage.DRAINING)

    def has(self, stage: Stage) -> bool:
        return any(worker.stage is stage for worker in self.workers)


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    workers: tuple[Worker, ...] = ()  # oldest first
    allow: int | None = None  # None without a gate
    min_replicas: int = 0
    hosts: int = 1
    other_cause: bool = (
        False  # more than Kueue's quota gates it: nodes, a ResourceQuota or an admission check
    )
    probe: bool = False  # the gate lets it try one replica above `allow`
    probe_is_risky: bool = False  # if it fails, Kueue suspends the whole cluster


@dataclass(frozen=True, slots=True)
class Cap:
    group: Group
    replicas: int | None  # None without a gate
    settled: tuple[Replica, ...]  # never withdrawn: see `_is_settled`
    pending: tuple[Replica, ...]  # still to come, and counted on
    surplus: tuple[Replica, ...]
    spare: int = 0  # the first of the surplus, which stay for minReplicas or as the probe

    @property
    def hidden(self) -> frozenset[str]:
        """The workers that demand must not count on."""
        ids = {worker.id for replica in self.surplus for worker in replica.workers}
        if self.group.allow is not None:
            # A host with work keeps its replica alive, but there is no room for the other hosts. So does one
            # with a node under the other causes, and Ray must see it to scale it down when it is idle.
            for replica in self.settled[self.group.allow :]:
                if not replica.scheduled:
                    ids.update(one.id for one in replica.workers if not self._keeps_replica(one))
        return frozenset(ids)

    def _keeps_replica(self, host: Worker) -> bool:
        return host.has_node if self.group.other_cause else host.stage is Stage.BUSY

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
        # A settled replica keeps the pods of hosts that have stopped, so nothing can take their place.
        kept = len(self.settled) * self.group.hosts
        kept += sum(len(replica.workers) for replica in self.pending + self.surplus[: self.spare])
        allowed = max(self.group.allow or 0, self.group.min_replicas) * self.group.hosts
        return len(self.group.workers) - len(self.hidden) + max(0, allowed - kept)

    def whole_launch(self, workers: int, max_workers: int) -> int:
        """Rounds a launch up to whole replicas. Ray's provider rounds down, and then waits for the rest."""
        limit = max_workers if self.max_workers is None else min(max_workers, self.max_workers)
        room = limit - len(self.group.workers) + len(self.hidden)
        return max(workers, min(room, workers + -workers % self.group.hosts))


def cap(group: Group) -> Cap:
    replicas = _replicas(group)
    settled = sorted(
        (each for each in replicas if _is_settled(each, group)), key=lambda each: not each.scheduled
    )
    others = [each for each in replicas if not _is_settled(each, group)]
    if group.allow is None:
        return Cap(group, None, tuple(settled), tuple(others), ())
    limit = max(group.allow, group.min_replicas, len(settled))
    if not group.other_cause:
        room = limit - len(settled)
        return Cap(group, limit, tuple(settled), tuple(others[:room]), tuple(others[room:]))

    # A node or a pod may never come, so demand counts on nothing above `allow`, not even on minReplicas.
    hopeful = [each for each in others if not each.rejected]
    room = max(0, group.allow - len(settled))
    kept = hopeful[: max(limit, group.allow + group.probe) - len(settled)]
    surplus = *hopeful[room:], *(each for each in others if each.rejected)
    return Cap(group, limit, tuple(settled), tuple(hopeful[:room]), surplus, len(kept[room:]))


def within_room(caps: Iterable[Cap], room: Mapping[str, int]) -> list[Cap]:
    """The caps as they would be if the groups in `room` could have no more replicas than that."""
    return [_within(each, room[each.group.name]) if each.group.name in room else each for each in caps]


def _within(capped: Cap, room: int) -> Cap:
    """What the group has been given already is not taken back."""
    allow = max(room, len(capped.settled) + len(capped.pending))
    gate = capped.group.allow
    return capped if gate is not None and gate <= allow else cap(replace(capped.group, allow=allow))


def within_maximum(group: Group, max_workers: int) -> Group:
    """With maxReplicas as a gate if a replica lacks hosts. Ray would take those for room, and wait for it."""
    if group.hosts == 1 or all(
        len(one.workers) == group.hosts or not one.scheduled for one in _replicas(group)
    ):
        return group
    most = max_workers // group.hosts
    return replace(group, allow=most if group.allow is None else min(most, group.allow))


def _is_settled(replica: Replica, group: Group) -> bool:
    """KubeRay deletes all hosts of a replica at once, so one host can keep the others."""
    has_node = any(worker.has_node for worker in replica.workers)
    return replica.untouchable or (group.other_cause and has_node)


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
