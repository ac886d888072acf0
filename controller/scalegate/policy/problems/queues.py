"""Problems between a cluster and its queues."""

from collections.abc import Iterator

from scalegate.model.clusters import Cluster
from scalegate.model.parsing import Key
from scalegate.model.problem import Blocks, Problem, warning
from scalegate.model.view import View
from scalegate.policy.problems.flavors import flavor_problems
from scalegate.quota.ledger import Ledger
from scalegate.quota.pod_sets import HEAD, pod_sets


def queue_problems(empty: Ledger, cluster: Cluster) -> Iterator[Problem]:
    view = empty.view
    if view.unseen & {"LocalQueue", "ClusterQueue"}:
        return
    local = {HEAD: cluster.head.local_queue} | {group.pod_set: group.local_queue for group in cluster.groups}
    for pod_set in pod_sets(cluster):
        key = cluster.namespace, cluster.local_queue or local.get(pod_set.name, "")
        known = view.local_queue_named.one(key)
        names = {("LocalQueue", key[1]), ("ClusterQueue", known.cluster_queue if known else "")}
        if not key[1] or names & view.unreadable:
            continue
        if problem := unavailable(view, key):
            yield problem
        elif queue := view.queue_behind(key):
            if "ResourceFlavor" not in view.unseen:
                yield from flavor_problems(empty, queue, cluster, pod_set)
            if queue.policies.strategy == "StrictFIFO" and len(cluster.groups) > 1:
                yield warning(
                    "strict-fifo",
                    f"ClusterQueue {queue.name}",
                    f"ClusterQueue {queue.name} is StrictFIFO: one refused Workload, anybody's, blocks all "
                    "behind it, and a fallback with them",
                    "set its queueingStrategy to BestEffortFIFO",
                )


def unavailable(view: View, local_queue: Key) -> Problem | None:
    """Why nothing can be admitted through this LocalQueue."""

    def problem(subject: str, state: str, remedy: str) -> Problem:
        return Problem("queue-unavailable", subject, f"{subject} {state}", remedy, blocks=Blocks.CLUSTER)

    title, local = f"LocalQueue {local_queue[1]}", view.local_queue_named.one(local_queue)
    if local is None:
        return problem(title, "does not exist", "create it, or correct the queue-name label")
    if local.stop != "None":
        return problem(title, "is stopped", "set its stopPolicy to None")
    subject, queue = f"ClusterQueue {local.cluster_queue}", view.queue_named.one(local.cluster_queue)
    if queue is None:
        return problem(subject, "does not exist", f"create it, or correct {title}")
    if queue.policies.stop != "None":
        return problem(subject, "is stopped", "set its stopPolicy to None")
    if queue.inactive:
        return problem(subject, f"is inactive: {queue.inactive}", "mend what Kueue names")
    if view.ancestors(queue) is None:
        return problem(f"the cohorts above {subject}", "form a cycle", "correct their parentName")
    return None
