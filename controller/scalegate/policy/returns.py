"""What the controller makes of workers in lower groups: how many there are, and the Events of their moves."""

from collections.abc import Iterable, Iterator

from scalegate.contract import returns as states
from scalegate.contract.fallback import ACCELERATORS
from scalegate.contract.returns import Return, Returns
from scalegate.contract.times import format_duration, format_time
from scalegate.model.clusters import Cluster, Group
from scalegate.policy import notices
from scalegate.policy.allocation import Allocation
from scalegate.policy.memory import Stopwatch
from scalegate.policy.notices import Notice

STUCK_AFTER = 600.0


def returns_of(cluster: Cluster) -> Returns:
    """Nothing from a record that was copied from another cluster, or that outlives its head."""
    record = cluster.autoscaler
    current = record and record.uid == cluster.uid and not (cluster.ignored or cluster.suspended)
    return record.returns if record and current else Returns()


def is_fallback(cluster: Cluster, group: Group) -> bool:
    """Whether the cluster has a group with a higher priority and the same kinds of accelerator."""
    return any(
        other.priority > group.priority and _accelerators(other) == _accelerators(group)
        for other in cluster.groups
    )


def _accelerators(group: Group) -> set[str]:
    return {name for name, _ in group.offers if name in ACCELERATORS}


def on_fallback(cluster: Cluster, allocations: Iterable[Allocation]) -> dict[str, int]:
    """By fallback group, the running replicas above minReplicas."""
    return {
        each.group.name: each.running - each.group.min_replicas
        for each in allocations
        if each.running > each.group.min_replicas and is_fallback(cluster, each.group)
    }


def is_stuck(move: Return, now: float) -> bool:
    return move.state == states.DRAINING and move.at is not None and now >= move.at + STUCK_AFTER


def what_keeps(move: Return) -> str:
    return move.detail or "a task still runs on it, or an object that it stores is still in use"


def return_notices(cluster: Cluster, stopwatch: Stopwatch) -> Iterator[Notice]:
    for move in returns_of(cluster).moves:
        worker, at = f"worker {move.pod} of group {move.group}", move.at or 0
        if move.state == states.STARTING:
            note = f"A replacement for {worker} has been starting in {move.to} since {format_time(at)}"
            yield Notice(notices.RETURN_STARTED, note, move.pod)
        elif move.state == states.MOVED:
            note = f"The work of {worker} has moved back to {move.to}"
            yield Notice(notices.RETURNED, note, move.pod)
        elif move.state == states.GIVEN_UP:
            note = f"The move of {worker} to {move.to} was given up at {format_time(at)}: {move.detail}"
            yield Notice(notices.RETURN_GIVEN_UP, note, f"{move.pod} {at}")
        elif move.state == states.DRAINING and stopwatch.reached(cluster.uid, at + STUCK_AFTER):
            note = (
                f"The drain of {worker} has taken {format_duration(STUCK_AFTER)}, because "
                f"{what_keeps(move)}. The worker "
                "takes no new work, holds its quota and delays other moves until that work ends"
            )
            yield Notice(notices.RETURN_STUCK, note, move.pod)
