"""What to withdraw. Pure: records in, records out, and no Ray.

One loop takes three steps. `cap` splits each group at its gate. Ray's scheduler places the demand as if
the surplus did not exist, which gives a `Need`. `withdrawals` then names the replicas that should go.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scalegate.autoscaler.caps import Cap, Replica, Stage, Worker

MOVED = "their demand is gone or has moved to another group"
BLOCKING = "their pending slice holds up the rest of the cluster"
PARTIAL = "there is no room for a whole replica"
UNSENT = "the group is gated"
NO_POD = "KubeRay has made no pod for them"
REJECTED = "their admission check has failed, and a new pod tries again"


@dataclass(frozen=True, slots=True)
class Need:
    """Where Ray's scheduler put the demand."""

    useful: frozenset[str] = frozenset()  # workers with demand that can run under the caps
    launches: bool = False
    waiting: Mapping[str, int] = field(default_factory=dict)  # by group: surplus workers with demand
    gang_waits: frozenset[str] = frozenset()  # groups needed by a gang that does not fit under the caps
    held_back: frozenset[str] = frozenset()  # gated groups with demand that no other group can take


@dataclass(frozen=True, slots=True)
class Withdrawal:
    group: str
    replica: Replica
    reason: str

    @property
    def now(self) -> tuple[Worker, ...]:
        """The workers to end in this loop. The others follow in a later one."""
        replica = self.replica
        if replica.has(Stage.REQUESTED):  # Ray cannot terminate an instance that has no pod yet
            return tuple(worker for worker in replica.workers if worker.stage is Stage.QUEUED)
        if replica.has(Stage.IDLE):  # KubeRay deletes all hosts at once, and one may just have got work
            return tuple(worker for worker in replica.workers if worker.stage is Stage.IDLE)
        if not replica.admitted and any(worker.about_to_start for worker in replica.workers):
            return ()  # only a drain ends that host safely, so Ray has to run there first
        return replica.workers

    @property
    def podless(self) -> tuple[Worker, ...]:
        """The REQUESTED workers whose pod is not waited for. Their launch has to be reported as failed."""
        requested = tuple(worker for worker in self.replica.workers if worker.stage is Stage.REQUESTED)
        return requested if self.reason == NO_POD else ()


def growing(caps: Sequence[Cap], need: Need) -> bool:
    """Whether some demand is about to need an admission, or waits for one that no gate rules out."""
    return need.launches or any(
        sum(not one.admitted for one in each.pending) > sum(not one.admitted for one in _unneeded(each, need))
        for each in caps
    )


def withdrawals(
    caps: Sequence[Cap], need: Need, *, elastic: bool, shrunk: bool, probing: bool = False
) -> list[Withdrawal]:
    """The replicas whose withdrawal gains something. All others keep waiting for their quota or their node.

    `elastic` says that Kueue admits all held pods together or none. `shrunk` says that a group has shrunk
    since they were asked for: its quota stays taken for as long as they are pending. `probing` says that
    this loop launches a probe.
    """
    demand_waits = elastic and growing(caps, need)
    blocking = demand_waits or (elastic and (shrunk or probing))
    # Trimming a gang to the caps would get a part admitted that cannot run.
    # The slice counts a replica from its request on, and Kueue can refuse it before it has a pod.
    surplus = (worker for each in caps for replica in each.surplus for worker in replica.workers)
    whole = not blocking and any(one.stage is not Stage.QUEUED and not one.has_node for one in surplus)
    return [
        Withdrawal(each.group.name, replica, reason)
        for each in caps
        for replica, reason in (
            *_above_cap(each, need, elastic, blocking),
            *_held_probe(each, need, demand_waits),
            *_below_cap(each, need, whole),
        )
    ]


def sparing_replacements(
    withdrawn: Sequence[Withdrawal], wanted: Mapping[str, int], caps: Sequence[Cap], elastic: bool
) -> list[Withdrawal]:
    """No demand needs a replacement. `wanted` has the replicas that each group must keep for a move."""
    spared = [
        replica
        for each in caps
        for replica in each.pending[: max(0, wanted.get(each.group.name, 0) - len(each.settled))]
        # A slice that stays pending holds up the whole cluster.
        if not (elastic and any(worker.overdue for worker in replica.workers))
    ]
    return [each for each in withdrawn if each.reason != MOVED or each.replica not in spared]


def _above_cap(capped: Cap, need: Need, elastic: bool, blocking: bool) -> Iterator[tuple[Replica, str]]:
    group = capped.group
    # Kueue would hand the odd pod's quota to the next replica in its queue, so all of them go.
    partial = any(worker.has_node for each in capped.surplus for worker in each.workers)
    wanted = math.ceil(need.waiting.get(group.name, 0) / group.hosts)
    too_early = not elastic and capped.undecided and len(_unneeded(capped, need)) < len(capped.pending)
    for place, replica in enumerate(capped.surplus[capped.spare :], capped.spare):
        if group.other_cause and replica.has(Stage.REQUESTED):
            # It has no place in any queue, Kueue charges for it, and KubeRay 1.7 serves no later group.
            yield replica, NO_POD
        elif replica.has(Stage.QUEUED):
            yield replica, UNSENT
        elif replica.rejected:
            yield replica, REJECTED
        elif too_early:
            continue
        elif place >= wanted and group.name not in need.gang_waits:
            yield replica, MOVED
        elif (blocking or partial) and not replica.admitted:
            yield replica, BLOCKING if blocking else PARTIAL


def _held_probe(capped: Cap, need: Need, demand_waits: bool) -> Iterator[tuple[Replica, str]]:
    group = capped.group
    needless_risk = group.probe_is_risky and group.name not in need.held_back
    for_minimum = max(0, group.min_replicas - len(capped.settled) - len(capped.pending))
    for replica in capped.surplus[for_minimum : capped.spare]:
        if replica.has(Stage.HELD) and (demand_waits or needless_risk):
            yield replica, BLOCKING if demand_waits else MOVED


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
