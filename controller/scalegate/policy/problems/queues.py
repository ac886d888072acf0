"""Problems between a cluster and its queues."""

from collections.abc import Iterator
from dataclasses import replace

from scalegate.model.clusters import Cluster, Mode
from scalegate.model.parsing import Key
from scalegate.model.problem import Blocks, Problem, warning
from scalegate.model.queues import ClusterQueue
from scalegate.model.view import View
from scalegate.model.wording import listed
from scalegate.model.workloads import PodSet
from scalegate.policy.problems.eviction import eviction_risks
from scalegate.policy.problems.flavors import flavor_problems
from scalegate.quota.flavors import meets
from scalegate.quota.ledger import Ledger
from scalegate.quota.pod_sets import HEAD, pod_sets

_NAME_LABEL = "kubernetes.io/metadata.name"  # every namespace has it


def queue_problems(empty: Ledger, cluster: Cluster) -> Iterator[Problem]:
    view = empty.view
    if view.unseen & {"LocalQueue", "ClusterQueue"}:
        return
    for name, sets in _by_local_queue(cluster).items():
        key = cluster.namespace, name
        local, queue = view.local_queue_named.one(key), view.queue_behind(key)
        if {("LocalQueue", name), ("ClusterQueue", local.cluster_queue if local else "")} & view.unreadable:
            continue
        if problem := unavailable(view, key) or (queue and closed_to(view, queue, cluster.namespace)):
            # In pod mode the head may be in another queue, and start.
            if any(each.name == HEAD for each in sets):
                yield problem
            else:
                groups = (group.name for group in cluster.groups if group.local_queue == name)
                yield from (replace(problem, blocks=Blocks.GROUP, group=group) for group in groups)
        elif queue:
            yield from _in_queue(empty, queue, cluster, sets)


def _by_local_queue(cluster: Cluster) -> dict[str, list[PodSet]]:
    own = {HEAD: cluster.head.local_queue} | {group.pod_set: group.local_queue for group in cluster.groups}
    found: dict[str, list[PodSet]] = {}
    for pod_set in pod_sets(cluster):
        if name := cluster.local_queue or own.get(pod_set.name):
            found.setdefault(name, []).append(pod_set)
    return found


def _in_queue(empty: Ledger, queue: ClusterQueue, cluster: Cluster, sets: list[PodSet]) -> Iterator[Problem]:
    if "ResourceFlavor" not in empty.view.unseen:
        yield from flavor_problems(empty, queue, cluster, sets)
    if cluster.mode is Mode.ELASTIC:
        yield from eviction_risks(empty.view, queue)
    if queue.policies.strategy == "StrictFIFO" and len(cluster.groups) > 1:
        yield warning(
            "strict-fifo",
            f"ClusterQueue {queue.name}",
            f"ClusterQueue {queue.name} is StrictFIFO, so any refused Workload blocks those behind it, "
            "including the request for a fallback",
            "set its queueingStrategy to BestEffortFIFO",
        )


def closed_to(view: View, queue: ClusterQueue, namespace: str) -> Problem | None:
    """What a queue that looks active keeps from a namespace, or what Kueue has yet to find in a file."""
    subject = f"ClusterQueue {queue.name}"
    flavors = (name for group in queue.resource_groups for name in group.flavors)
    if "ResourceFlavor" not in view.unseen and (
        absent := [n for n in flavors if not view.flavor_named.one(n)]
    ):
        sentence = f"{subject} is inactive, since it has no ResourceFlavor {listed(absent)}"
        remedy = "create that, or correct the name"
        return Problem("queue-unavailable", subject, sentence, remedy, blocks=Blocks.CLUSTER)
    if queue.namespaces is None:
        sentence = f"{subject} has no namespaceSelector, and so takes no namespace"
        remedy = "add namespaceSelector: {}, which takes every one"
        return Problem("namespace-not-selected", subject, sentence, remedy, blocks=Blocks.CLUSTER)
    known = view.namespace_named.one(namespace)  # without it, only its name can be judged
    labels = {**(known.labels if known else {}), _NAME_LABEL: namespace}
    unmet = [
        each.key for each in queue.namespaces if (known or each.key in labels) and not meets(labels, each)
    ]
    if unmet:
        sentence = (
            f"The namespaceSelector of {subject} rejects namespace {namespace}, because of {listed(unmet)}"
        )
        remedy = "widen the selector" + ("" if _NAME_LABEL in unmet else ", or label the namespace")
        return Problem("namespace-not-selected", subject, sentence, remedy, blocks=Blocks.CLUSTER)
    return None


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
