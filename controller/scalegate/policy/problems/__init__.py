"""What is wrong with the set-up of a Ray cluster and its queues, as values.

The controller asks on every decision, so the answer is remembered. The view forgets it when a queue, a flavor
or the like changes. Whatever else a check reads must be listed in `_inputs`.
"""

from dataclasses import replace

from scalegate.model.clusters import Cluster
from scalegate.model.extension import head_pod_of
from scalegate.model.problem import Blocks, Level, Problem
from scalegate.model.versions import Version, version_of
from scalegate.model.view import View
from scalegate.policy.problems.autoscaler import autoscaler_problems
from scalegate.policy.problems.extension import is_running_job
from scalegate.policy.problems.modes import mode_problems
from scalegate.policy.problems.namespace_limits import namespace_problems
from scalegate.policy.problems.queues import queue_problems
from scalegate.policy.problems.settings import setting_problems
from scalegate.quota.cost import pod_cost
from scalegate.quota.ledger import Ledger
from scalegate.quota.pod_sets import pod_sets

__all__ = ["Blocks", "Level", "Problem", "problems_of"]


def problems_of(view: View, cluster: Cluster, empty: Ledger | None = None) -> tuple[Problem, ...]:
    """`empty` is the quota as if nothing ran. Pass one for many clusters, so that a cohort is summed once."""
    inputs, known = _inputs(view, cluster), view.problems.get(cluster.uid)
    if known is None or known[0] != inputs:
        known = view.problems[cluster.uid] = inputs, _find(view, cluster, empty)
    return known[1]


def _inputs(view: View, cluster: Cluster) -> object:
    namespace = cluster.namespace
    return (
        cluster,
        head_pod_of(view, cluster),
        cluster.parent and view.services.get(cluster.parent.uid),
        [each.holdings for each in view.slices_of(cluster) if each.reserved_in],
        # Under a LimitRange, the namespace's Workloads show which of two costs Kueue charges.
        [pod_cost(view, namespace, each.shape) for each in pod_sets(cluster)]
        if view.limit_ranges_in[namespace]
        else None,
        (view.config, view.kueue_version, view.kuberay_version, {*view.unseen}, {*view.unreadable}),
    )


def _find(view: View, cluster: Cluster, empty: Ledger | None) -> tuple[Problem, ...]:
    found = [*setting_problems(view, cluster)]
    if not cluster.ignored:
        found += cluster.invalid.always
        if cluster.invalid.on_kuberay_1_7 and _kuberay_version(view, cluster) < (1, 8):
            found += cluster.invalid.on_kuberay_1_7
        found += autoscaler_problems(view, cluster)
        found += mode_problems(view, cluster)
        found += queue_problems(empty or Ledger(view, empty=True), cluster)
        found += namespace_problems(view, cluster)
    return tuple(_for_running_job(cluster, each) for each in dict.fromkeys(found))


def _kuberay_version(view: View, cluster: Cluster) -> Version:
    """The installed one, or else the one that made the head pod. Unknown counts as new."""
    head = head_pod_of(view, cluster)
    return view.kuberay_version or version_of(head and head.kuberay_version) or (1, 8)


def _for_running_job(cluster: Cluster, problem: Problem) -> Problem:
    """KubeRay reads a RayJob's cluster once, so a change to the RayJob does nothing for the present run."""
    if not is_running_job(cluster) or problem.code == "extension-missing":  # its remedy says so itself
        return problem
    if problem.subject.startswith(cluster.spec_path):
        return replace(
            problem, remedy=f"{problem.remedy}, and submit the RayJob again: a running one keeps its spec"
        )
    if problem.subject.startswith("scalegate.dev/"):
        where = (
            f"for this run do that on RayCluster {cluster.name}, since a RayJob's annotations are copied once"
        )
        return replace(problem, remedy=f"{problem.remedy}; {where}")
    return problem
