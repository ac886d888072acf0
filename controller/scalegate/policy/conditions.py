"""The conditions that a cluster's owner should hear of. Each is one Event for as long as it lasts."""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.times import format_time
from scalegate.model.view import View
from scalegate.policy import notices
from scalegate.policy.assessment import ClusterAssessment
from scalegate.policy.memory import Stopwatch, Timers
from scalegate.policy.notices import Notice
from scalegate.policy.problems import Level
from scalegate.policy.rearranging import is_undone
from scalegate.policy.returns import return_notices
from scalegate.policy.splits import format_replicas

_BAD_VALUES = ("invalid-value", "two-idle-mechanisms")


def lasting_notices(
    view: View, assessed: ClusterAssessment, stopwatch: Stopwatch, timers: Timers
) -> list[Notice]:
    told = [
        Notice(notices.INVALID_VALUE, str(each))
        for each in assessed.problems
        if each.code in _BAD_VALUES and each.level is Level.ERROR
    ]
    by_reason: dict[str, Notice] = {}
    for notice in _conditions(view, assessed):
        by_reason.setdefault(notice.reason, notice)  # in pod mode every pod has the same to say
    for reason, notice in by_reason.items():
        # Objects that change together reach the view one by one, so most conditions must last a moment.
        grace = timers.verdict_grace
        if reason in (notices.PREEMPTING, notices.CLUSTER_PREEMPTED, notices.CLUSTER_REFUSED):
            grace = 0  # these may be over by then
        elif reason in (notices.WITHOUT_QUOTA, notices.STRANDED):
            grace = timers.disagree_after  # KubeRay may be about to delete the pods
        if stopwatch.lasted(assessed.cluster.uid, reason, grace):
            told.append(notice)
    return [*told, *return_notices(assessed.cluster, stopwatch)]


def _conditions(view: View, assessed: ClusterAssessment) -> Iterator[Notice]:
    causes = [each.cause for each in assessed.waiting if each.cause]
    yield from causes
    # A problem of the set-up that has reached a Workload is among the causes, in Kueue's own words.
    if not any(each.reason in notices.OF_THE_SET_UP for each in causes):
        blocking = (each for each in assessed.problems if each.stops_pods and each.code not in _BAD_VALUES)
        yield from (Notice(notices.MISCONFIGURED, str(each)) for each in blocking)
    if (eviction := assessed.eviction) and eviction.reason == "Preempted":
        winner = view.preemptor(eviction) or "another Workload"
        note = f"Kueue preempted the cluster at {format_time(eviction.time)} to make room for {winner}"
        yield Notice(notices.CLUSTER_PREEMPTED, note)
    if count := assessed.pods_without_quota:
        yield Notice(
            notices.WITHOUT_QUOTA,
            f"Kueue charges no quota for {count} of its running workers, as happens when a cluster is "
            "preempted while it waits to grow. It cannot grow until the whole cluster fits again",
        )
    for group in assessed.stranded_pods:
        yield Notice(
            notices.STRANDED,
            f"Group {group} is no longer in the spec, but KubeRay leaves its pods, which hold or wait for "
            f"quota; delete the cluster's pods that have the label ray.io/group={group}",
        )
    if assessed.refused_whole:
        yield Notice(notices.CLUSTER_REFUSED, refusal_note(assessed))
    if is_undone(assessed):
        yield Notice(
            notices.REARRANGING_UNDONE,
            "Somebody has put the old replicas back, so the controller leaves them, and the cluster waits "
            "for quota. Have your GitOps tool ignore the replicas of the worker groups",
        )
    for workload in assessed.member.workloads():
        if workload.pending_checks:
            checks = ", ".join(workload.pending_checks)
            yield Notice(
                notices.CHECK_PENDING, f"Quota is reserved, and the admission check {checks} is pending"
            )


def refusal_note(assessed: ClusterAssessment) -> str:
    refused, split = "Kueue refuses the cluster as a whole", assessed.split
    note = f"{refused}. It has no autoscaler yet, so it cannot fall back"
    if split is None:
        return f"{note}, and no smaller request would be admitted now; wait for quota, or lower minReplicas"
    admitted = f"It would be admitted with the replicas {format_replicas(split.replicas)}"
    if split.applies:
        return f"{refused}. {admitted}"
    automatic = f", or set {names.ON_REFUSAL} to fall-back" if split.counted.autoscaler_spec.enabled else ""
    return f"{note}. {admitted}. Write those into its spec{automatic}"
