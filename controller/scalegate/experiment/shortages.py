"""A variant's shortages other than Kueue's quota: too few nodes, and ResourceQuotas."""

from collections import defaultdict
from collections.abc import Sequence

from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, dig
from scalegate.contract.gates import NO_CAPACITY, format_gates, parse_gates
from scalegate.experiment.isolation import Copies
from scalegate.experiment.nodes import Scheduler
from scalegate.experiment.scenario import Nodes, ResourceQuota
from scalegate.experiment.scratch import Scratch
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Object
from scalegate.sandbox.reader import is_enforced
from scalegate.sandbox.waiting import wait_for


class Shortages:
    def __init__(self, scratch: Scratch, copies: Copies) -> None:
        self._scratch = scratch
        self._client = scratch.client
        self._copies = copies
        self._scheduler = Scheduler(copies.flavors_of)
        # By flavor, the namespace, cluster and group of the pods that found no node in it.
        self._starved: dict[str, set[tuple[str, str, str]]] = defaultdict(set)

    def set_resource_quota(self, quota: ResourceQuota) -> None:
        """Returns once the API server enforces it."""
        obj = self._copies.resource_quota(quota)
        where = kinds.RESOURCE_QUOTA, obj["metadata"]["namespace"], obj["metadata"]["name"]
        self._scratch.create(obj)
        self._client.patch(*where, {"spec": obj["spec"]})
        wait_for(lambda: is_enforced(self._client.get(*where) or {}), f"ResourceQuota {quota.name} to count")

    def set_nodes(self, nodes: Nodes) -> None:
        if self._scheduler.set_nodes(nodes):
            for group in self._starved.pop(nodes.flavor, ()):
                wait_for(lambda: self._end_gate(*group), "a gate to clear")  # noqa: B023 - called at once

    def play_nodes(self, pods: Sequence[Object]) -> list[Object]:
        """Takes all of the variant's pods, and gives them back with their new status."""
        homeless = self._scheduler.without_node(pods)
        for pod in pods:
            if (flavor := homeless.get(pod["metadata"]["uid"])) and (
                cluster := _label(pod, "ray.io/cluster")
            ):
                self._starved[flavor].add(
                    (pod["metadata"]["namespace"], cluster, _label(pod, "ray.io/group"))
                )
        return self._scratch.play_kubelet(pods, homeless)

    def _end_gate(self, namespace: str, name: str, group: str) -> bool:
        """On a cluster the controller ends it when it sees the new Node. We make none, so it falls to us."""
        cluster = self._client.get(kinds.RAY_CLUSTER, namespace, name) or {}
        gates = parse_gates(annotations(cluster).get(names.GATES))
        if group not in gates or NO_CAPACITY not in gates.pop(group).reasons:
            return True
        marks = {names.GATES: format_gates(gates)}
        metadata = {"resourceVersion": cluster["metadata"]["resourceVersion"], "annotations": marks}
        try:
            self._client.patch(kinds.RAY_CLUSTER, namespace, name, {"metadata": metadata})
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True


def _label(pod: Json, key: str) -> str:
    return dig(pod, "metadata", "labels", key) or ""
