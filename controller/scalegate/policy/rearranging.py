"""`scalegate.dev/on-refusal: fall-back`: when the controller may write a cluster's replicas."""

from contextlib import suppress

from scalegate.contract import names
from scalegate.contract.times import parse_time
from scalegate.model.view import View
from scalegate.policy.assessment import ClusterAssessment
from scalegate.policy.memory import Stopwatch, Timers
from scalegate.policy.splits import Split, format_replicas


def split_to_write(
    view: View, assessed: ClusterAssessment, stopwatch: Stopwatch, timers: Timers
) -> Split | None:
    split, cluster = assessed.split, assessed.cluster
    if split is None or not split.applies or split.replicas == split.before:
        return None
    if cluster.deleting or view.has_pods(cluster) or is_undone(assessed):
        return None
    # Quota that is only changing hands, as during a preemption, must not reshape a cluster.
    steady = stopwatch.lasted(cluster.uid, ("split", *split.replicas.items()), timers.verdict_grace)
    return split if steady else None


def is_left_suspended(view: View, assessed: ClusterAssessment, stopwatch: Stopwatch, timers: Timers) -> bool:
    """Whether this is the suspended cluster of a RayService that we have rearranged.

    KubeRay copies `suspend` only when it makes a cluster, and then waits for that cluster's head pod before
    it does anything else. So the service that Kueue has admitted starts only once this cluster is resumed.
    """
    cluster = assessed.cluster
    return (
        any(problem.code == "service-suspended" for problem in assessed.problems)
        and not (cluster.ignored or cluster.deleting)
        and view.counted_by_kueue(cluster).mark(names.REPLICAS_BEFORE) is not None
        and stopwatch.lasted(cluster.uid, "left suspended", timers.settle)
    )


def replicas_before(assessed: ClusterAssessment) -> str | None:
    """The user's counts, if they have been replaced since Kueue last refused or evicted the cluster."""
    split, workload = assessed.split, assessed.member.pending
    if split and workload:
        refused_at = workload.eviction.time if workload.eviction else workload.created
        with suppress(ValueError):
            if parse_time(split.counted.mark(names.REARRANGED_AT)) >= refused_at:
                return split.counted.mark(names.REPLICAS_BEFORE)
    return None


def is_undone(assessed: ClusterAssessment) -> bool:
    """Somebody has put the old counts back, as GitOps does. Writing them again would start a fight."""
    return assessed.split is not None and replicas_before(assessed) == format_replicas(assessed.split.before)
