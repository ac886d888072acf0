"""Turns a cluster's worker pods into demand, which can pass through several pods and is still one row."""

from collections.abc import Iterator
from math import inf

from scalegate.recording.items import alike, items_of, size_of
from scalegate.recording.state import Cluster, Move, Worker
from scalegate.traces.rows import Kind, Row

# Each kind has its own watch, so the events that explain a pod's end can come a little after it.
SETTLING = 10.0
# Ray asks for the next group within a loop or two of giving up on a pod, and sometimes just before.
HANDOVER = 30.0
# Ray's autoscaler loops every 5 s, so it notices new demand or an idle timeout half a loop late.
NOTICING = 2.5
# It stops an idle node in one loop, and removes the pod in the next.
REMOVAL = NOTICING + 5

OPEN = "open"
UNSERVED = "got no worker"


def settle(uid: str, cluster: Cluster, now: float) -> Iterator[Row]:
    """Takes the workers whose story has ended out of the cluster, and yields their rows."""
    for name, move in list(cluster.moves.items()):
        if move.ended is not None and now >= move.ended + SETTLING:
            _apply_move(cluster, name, cluster.moves.pop(name))
    for key, worker, ended in _ended(cluster):
        if now < ended + SETTLING or (worker.name in cluster.moves and cluster.ended is None):
            continue
        if _is_interrupted(cluster, worker):
            worker.awaited_until = max(worker.awaited_until, ended + HANDOVER)
            _hand_on(cluster, worker, ended)
            if cluster.ended is None and _has_nowhere_to_go(cluster, worker):
                worker.awaited_until = now + HANDOVER
            if not worker.handed_on and cluster.ended is None and now < worker.awaited_until:
                continue
        del cluster.workers[key]
        yield from _row(uid, cluster, worker, ended)


def open_rows(uid: str, cluster: Cluster, now: float) -> Iterator[Row]:
    """The rows of all its workers if the recording ended now. It changes the cluster, so pass a copy."""
    for name, move in cluster.moves.items():
        _apply_move(cluster, name, move)
    for _, worker, ended in _ended(cluster):
        if _is_interrupted(cluster, worker):
            worker.awaited_until = max(worker.awaited_until, ended + HANDOVER)
            _hand_on(cluster, worker, ended)
    for worker in cluster.workers.values():
        yield from _row(uid, cluster, worker, now if worker.ended is None else worker.ended)


def _ended(cluster: Cluster) -> list[tuple[str, Worker, float]]:
    """In order, so that demand is handed along a chain of pods from its first."""
    ended = [(key, each, each.ended) for key, each in cluster.workers.items() if each.ended is not None]
    return sorted(ended, key=lambda entry: (entry[2], entry[1].submitted))


def _is_interrupted(cluster: Cluster, worker: Worker) -> bool:
    """Withdrawn before it started, or lost at work, as in a preemption. Its demand may come again."""
    if worker.group not in cluster.groups or worker.handed_on:
        return False
    return not worker.speculative if worker.ready is None else not worker.scaled_down


def _has_nowhere_to_go(cluster: Cluster, worker: Worker) -> bool:
    """Ray then makes no pod for the demand, however long it waits."""
    groups = alike(cluster, cluster.groups[worker.group]).values()
    return not cluster.put_aside and (cluster.suspended or all(each.held_back for each in groups))


def _hand_on(cluster: Cluster, old: Worker, ended: float) -> None:
    """Gives its demand to the pods that came in its place, which may be larger or smaller."""
    groups = alike(cluster, cluster.groups[old.group])
    wanted = size_of(groups[old.group])
    successors = [
        each
        for each in cluster.workers.values()
        if each.group in groups and not each.handed_on
        # A pod that came during a gap is dated only to the second.
        if each.created > old.created - (0 if each.group == old.group else 1)
        if each.created <= old.awaited_until
        if each.created >= ended - SETTLING or (old.ready is None and old.group in each.stands_in_for)
        if each.ended is None or each.ended > ended
    ]
    if successors and old.ready is None:
        _go_last(cluster, old, ended)
    for new in sorted(successors, key=lambda each: (each.created < ended - 1, abs(each.created - ended))):
        if share := min(wanted - old.handed_on, size_of(groups[new.group]) - new.taken_over):
            _take_over(new, old, share, _ran(old, ended))


def _go_last(cluster: Cluster, old: Worker, ended: float) -> None:
    """Ray serves demand in order, so whichever waiting pod it withdraws, the newest demand loses its pod."""
    for each in cluster.workers.values():
        waited_too = each.created < ended and min(each.ready or inf, each.ended or inf) > ended
        if each.group == old.group and waited_too and not (each.taken_over or each.speculative):
            each.submitted, old.submitted = sorted((each.submitted, old.submitted))


def _take_over(new: Worker, old: Worker, share: int, ran: float) -> None:
    old.handed_on += share
    new.taken_over += share
    new.submitted = min(new.submitted, old.submitted)
    new.ran_before = max(new.ran_before, ran)
    new.stands_in_for = sorted({*new.stands_in_for, *old.stands_in_for, old.group})
    new.moved |= old.moved
    new.speculative = False


def _apply_move(cluster: Cluster, name: str, move: Move) -> None:
    """The replacement is no new demand. From the drain on, it carries that of the old worker."""
    first = next((each for each in cluster.workers.values() if each.name == name), None)
    if first is None or not {first.group, move.to} <= cluster.groups.keys():
        return
    hosts = [each for each in cluster.workers.values() if each.replica == first.replica]
    candidates = [
        each
        for each in cluster.workers.values()
        if each.group == move.to
        and each.created >= move.began - 1
        and not (each.taken_over or each.speculative)
    ]
    drained = move.ended is not None and not move.given_up
    candidates.sort(key=lambda each: (drained and each.ready is None, each.created))
    for old, new in zip(hosts, candidates, strict=False):
        if drained and new.ready is not None:
            _take_over(new, old, size_of(cluster.groups[new.group]), _ran(old, new.ready))
            new.moved = True
        else:
            new.speculative = True


def _ran(worker: Worker, until: float) -> float:
    return worker.ran_before + (0 if worker.ready is None else max(0, until - worker.ready))


def _row(uid: str, cluster: Cluster, worker: Worker, ended: float) -> Iterator[Row]:
    group = cluster.groups.get(worker.group)
    if not (group and group.offers and cluster.manifest) or worker.handed_on:
        return
    unserved = worker.ready is None and not worker.ran_before
    if cluster.of_job and (cluster.head_ready is None or (unserved and cluster.ended is not None)):
        return  # a replay would keep the job waiting for a worker that it did without
    # Ray removes a worker one idle timeout after its work has ended, and a replay waits for that again.
    duration = _ran(worker, ended - group.idle_timeout - REMOVAL if worker.scaled_down else ended)
    if worker.speculative and duration < SETTLING:
        return
    items = items_of(cluster, worker)
    yield Row(
        submitted=worker.submitted,
        duration=round(duration, 3),
        cluster=cluster.manifest,
        count=items.count,
        resources=items.resources,
        labels=items.labels,
        kind=Kind.TASK if worker.moved else Kind.ACTOR,
        job=uid if cluster.of_job else "",
        after=round(max(0, worker.submitted - (cluster.head_ready or 0)), 3) if cluster.of_job else 0,
        note=UNSERVED if unserved else "",
    )
