"""Whom Kueue preempts for the Workloads that one decision admits."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from scalegate.explain.plan.made_up import is_made_up
from scalegate.explain.plan.outcome import Victim
from scalegate.model.quantity import summed
from scalegate.model.queues import Usage
from scalegate.model.view import View
from scalegate.model.workloads import Workload
from scalegate.policy.waiting import WaitingWorkload
from scalegate.quota.assign import Request
from scalegate.quota.ledger import Ledger
from scalegate.quota.victims import victim_order, victims


def preemptions(
    view: View, admitted: Sequence[WaitingWorkload], evict: Callable[[Workload], None]
) -> Iterator[tuple[str, list[Victim] | None]]:
    """For each preemptor, the UID of its cluster and its victims. None where those in view are too few."""
    ledger = Ledger(view)

    @cache
    def holders(queue: str) -> dict[str, Workload]:
        return {each.uid: each for each in sorted(view.holders(queue), key=victim_order)}

    def borrows(batch: tuple[WaitingWorkload, Request, Usage]) -> bool:
        return any(ledger.borrowing_level(batch[1].queue, slot, n) for slot, n in batch[2].items())

    for first, request, usage in sorted(_batches(admitted), key=borrows):  # Kueue serves borrowers last
        if is_orphaned(view, first):
            continue
        found = victims(ledger, request.queue, request.rank, usage, lambda name: holders(name).values())
        yield cluster_uid_of(first), None if found is None else [_victim(view, each, first) for each in found]
        for each in found or ():
            if queue := view.queue_named.one(each.reserved_in):
                ledger.charge(queue, {slot: -amount for slot, amount in each.usage().items()})
            del holders(each.reserved_in)[each.uid]
            evict(each)
        ledger.charge(request.queue, usage)


def cluster_uid_of(waiting: WaitingWorkload) -> str:
    return waiting.member.cluster.uid if waiting.member else ""


def is_orphaned(view: View, waiting: WaitingWorkload) -> bool:
    """Whether the slice that it would replace has been preempted since the assessment."""
    old = waiting.member.admitted if waiting.member else None
    return old is not None and view.workloads.get(old.uid) is None


def _batches(admitted: Sequence[WaitingWorkload]) -> Iterator[tuple[WaitingWorkload, Request, Usage]]:
    """In pod mode Kueue preempts for each pod in turn. Here a cluster does so once for each priority."""
    batches: dict[tuple[str, str, int], tuple[WaitingWorkload, Request, list[Usage]]] = {}
    for each in admitted:
        if (request := each.request) and each.assignment:
            key = cluster_uid_of(each) or each.workload.uid, request.queue.name, request.rank.priority
            batches.setdefault(key, (each, request, []))[2].append(each.assignment.usage)
    for first, request, usages in batches.values():
        yield first, request, {slot: amount for slot, amount in summed(usages).items() if amount > 0}


def _victim(view: View, workload: Workload, preemptor: WaitingWorkload) -> Victim:
    cluster = view.cluster_of(workload)
    return Victim(
        owner=view.title_of(workload),
        workload=None if is_made_up(workload) else workload.name,
        queue=workload.reserved_in,
        whole_cluster=cluster is not None and not view.pods.get(workload.owner_uid),
        by=view.title_of(preemptor.workload),
        usage={slot: amount for slot, amount in workload.usage().items() if amount},
        cluster_uid=cluster.uid if cluster else "",
        by_cluster_uid=cluster_uid_of(preemptor),
    )
