"""`scalegate.dev/on-refusal: fall-back`: when the controller may write a cluster's replicas."""

from scalegate.contract import names
from scalegate.model.view import View
from scalegate.policy.assessment import ClusterAssessment
from scalegate.policy.memory import Stopwatch, Timers
from scalegate.policy.splits import Split


def split_to_write(
    view: View, assessed: ClusterAssessment, stopwatch: Stopwatch, timers: Timers
) -> Split | None:
    split, cluster = assessed.split, assessed.cluster
    if split is None or not split.applies or split.replicas == split.before:
        return None
    # A RayService's cluster stays suspended after Kueue has admitted the service.
    if cluster.deleting or view.has_pods(cluster) or split.undone or not split.counted.suspended:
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


def is_undone(assessed: ClusterAssessment) -> bool:
    return assessed.split is not None and assessed.split.undone
