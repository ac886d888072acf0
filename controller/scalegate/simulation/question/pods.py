"""A trace's rows of the kind `pod`: work that is not Ray's, and shares its queues."""

from scalegate.contract.fields import shown
from scalegate.model.parsing import Key
from scalegate.model.quantity import NANO, to_units
from scalegate.model.queues import ClusterQueue
from scalegate.model.ray_resources import ray_name
from scalegate.model.view import View
from scalegate.model.wording import listed
from scalegate.simulation.load import Pods
from scalegate.traces.rows import BadCell, Row


class NeverAdmitted(BadCell):
    """Kueue would admit these pods under no quota. A recording can have such rows, so they stop nothing."""


def pods_of(view: View, row: Row) -> Pods:
    key = _local_queue(view, row.queue)
    queue = view.queue_behind(key)
    if not queue:
        raise NeverAdmitted("queue", f"the ClusterQueue of {'/'.join(key)} is not in the manifests")
    flavors = dict.fromkeys(flavor for flavor, _ in queue.quotas)
    if row.flavor and row.flavor not in flavors:
        problem = f"ClusterQueue {queue.name} has no flavor {shown(row.flavor)}"
        raise BadCell("flavor", f"{problem}; write one of {listed(flavors)}, or leave it empty")
    if not row.resources:
        raise NeverAdmitted("CPU", "the pods ask for no resource that a queue has")
    requests = {}
    for column, amount in sorted(row.resources.items()):
        resource = _resource(queue, column)
        requests[resource] = to_units(resource, round(amount * 10_000) * (NANO // 10_000))
    return Pods(
        queue=key, count=row.count, requests=requests, priority=row.priority, flavor=row.flavor or None
    )


def _local_queue(view: View, name: str) -> Key:
    """A ClusterQueue's name stands for the first of its LocalQueues."""
    namespace, _, bare = name.rpartition("/")
    if view.local_queue_named.one((namespace, bare)):
        return namespace, bare
    if feeding := [(each.namespace, each.name) for each in view.feeding[name]]:
        return min(feeding)
    every = sorted((each.namespace, each.name) for each in view.local_queues)
    found = [key for key in every if name in (key[1], "")]
    if len(found) == 1:
        return found[0]
    if not found:
        raise NeverAdmitted(
            "queue", f"the manifests have no LocalQueue {shown(name)}, and none that leads to it"
        )
    choices = listed("/".join(key) for key in found)
    raise BadCell("queue", f"{shown(name)} could be several LocalQueues; write one of {choices}")


def _resource(queue: ClusterQueue, column: str) -> str:
    """Kubernetes' name for a column that may have Ray's."""
    covered = sorted({resource for _, resource in queue.quotas})
    found = [column] if column in covered else [each for each in covered if ray_name(each) == column]
    if len(found) > 1:
        raise BadCell(
            column, f"could be {listed(found)} in {queue.name}; use a column with one of those names"
        )
    if not found:
        raise NeverAdmitted(column, f"ClusterQueue {queue.name} has no quota for it")
    return found[0]
