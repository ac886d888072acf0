"""Warnings that a queue can stop a whole elastic cluster, head included, for the sake of one replica."""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.model.problem import Problem, warning
from scalegate.model.queues import ClusterQueue, Slot
from scalegate.model.view import View
from scalegate.model.wording import listed

_POD_MODE = "use pod mode, where only that pod is affected"


def eviction_risks(view: View, queue: ClusterQueue) -> Iterator[Problem]:
    subject = f"ClusterQueue {queue.name}"
    if lender := _reclaiming_lender(view, queue):
        yield warning(
            "borrowing-preempts-cluster",
            subject,
            f"{subject} may borrow quota that ClusterQueue {lender.name} takes back by preemption. Once one "
            "replica is borrowed, Kueue may preempt the whole cluster, head included",
            f"annotate the cluster {names.BORROWING}: last, or set the borrowingLimits of {subject} to 0, so "
            f"that the next group takes over, or {_POD_MODE}",
        )
    if queue.admission_checks:
        yield warning(
            "admission-check-suspends-cluster",
            subject,
            f"If admission check {listed(queue.admission_checks)} of {subject} fails for one new replica, "
            "Kueue suspends the whole cluster, head included",
            f"keep the controller's --admission-check-after below the time in which it fails, or {_POD_MODE}",
        )


def _reclaiming_lender(view: View, queue: ClusterQueue) -> ClusterQueue | None:
    ancestors = view.ancestors(queue) if any(view.reclaiming_in) else None
    borrowed = [slot for slot, quota in queue.quotas.items() if quota.borrowing_limit != 0]
    cohorts = [ancestors[-1].name] if ancestors and borrowed else []
    for cohort in cohorts:
        for other in view.reclaiming_in[cohort]:
            if other.name != queue.name and any(_lends(other, slot) for slot in borrowed):
                return other
        cohorts += (child.name for child in view.cohorts_in[cohort])
    return None


def _lends(queue: ClusterQueue, slot: Slot) -> bool:
    quota = queue.quotas.get(slot)
    return quota is not None and quota.nominal > 0 and quota.lending_limit != 0
