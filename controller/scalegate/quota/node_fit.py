"""Whether a Node has a place for a pod, as far as labels, taints and the Ray pods on it tell."""

from scalegate.model.nodes import Node
from scalegate.model.pods import PodShape
from scalegate.model.quantity import Resources, summed, to_units
from scalegate.model.view import View
from scalegate.quota.flavors import matches_node
from scalegate.quota.resource_quota import pod_usage


def would_hold(view: View, node: Node, namespace: str, shape: PodShape) -> bool:
    """Other pods than Ray's are out of view, so this can say yes to a node that they have filled."""
    if not matches_node(shape, node):
        return False
    wanted = _requests(view, namespace, shape)
    taken = summed(_requests_on(view, node))
    return all(n + taken.get(name, 0) <= node.allocatable.get(name, 0) for name, n in wanted.items() if n)


def _requests(view: View, namespace: str, shape: PodShape) -> Resources:
    """As the API server fills them in, without what Kueue's configuration would add or leave out."""
    amounts = pod_usage(view, namespace, shape).amounts.items()
    requests = {name.removeprefix("requests."): n for name, n in amounts if name.startswith("requests.")}
    return {name: to_units(name, nanos) for name, nanos in requests.items()}


def _requests_on(view: View, node: Node) -> list[Resources]:
    found = []
    for pod in view.pods_on[node.name]:
        cluster = view.cluster_named.one((pod.namespace, pod.cluster))
        shapes = [group.shape for group in cluster.groups if group.name == pod.group] if cluster else []
        found += [_requests(view, pod.namespace, shape) for shape in shapes]
    return found
