"""Reading what Kueue, KubeRay and scalegate have made of one namespace."""

from collections import Counter
from decimal import Decimal

from kubernetes.utils.quantity import parse_quantity

from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, dig, worker_groups
from scalegate.contract.gates import Gate, gate_names, parse_gates
from scalegate.kube.client import Client, Object
from scalegate.kube.kinds import CLUSTER_QUEUE, EVENT, POD, RAY_CLUSTER, WORKLOAD, Kind


def condition(obj: Json, name: str) -> Object:
    """Empty when the object has no such condition."""
    return next((each for each in dig(obj, "status", "conditions") or [] if each["type"] == name), {})


def is_true(obj: Json, name: str) -> bool:
    return condition(obj, name).get("status") == "True"


def is_gated(pod: Json) -> bool:
    return bool(pod["spec"].get("schedulingGates"))


def is_unschedulable(pod: Json) -> bool:
    return condition(pod, "PodScheduled").get("reason") == "Unschedulable"


def is_starting(pod: Json) -> bool:
    """It has a node, and its containers do not run yet."""
    return bool(pod["spec"].get("nodeName")) and pod["status"]["phase"] == "Pending"


def is_enforced(resource_quota: Json) -> bool:
    """The API server goes by the status, which follows the spec a moment later."""
    hard, status = dig(resource_quota, "spec", "hard"), resource_quota.get("status") or {}
    return bool(hard and status.get("hard") == hard and status.get("used", {}).keys() == hard.keys())


def _state(pod: Json) -> str:
    if is_gated(pod):
        return "gated"
    if is_unschedulable(pod):
        return f"unschedulable ({condition(pod, 'PodScheduled').get('message')})"
    return "starting" if is_starting(pod) else "ready" if is_true(pod, "Ready") else pod["status"]["phase"]


def _count(pods: list[Object]) -> dict[str, int]:
    return dict(Counter(pod["metadata"]["labels"]["ray.io/group"] for pod in pods))


class Reader:
    """`cluster` is the name of a RayCluster, and may be left out where the namespace has only one."""

    def __init__(self, client: Client, namespace: str, cpu_share: Decimal = Decimal(1)) -> None:
        self.client = client
        self._cpu_share = cpu_share
        self.namespace = namespace

    def unique(self, name: str) -> str:
        """The real name of one of this namespace's ClusterQueues, flavors or cohorts."""
        return f"{self.namespace}-{name}"

    def get(self, kind: Kind, name: str) -> Object | None:
        return self.client.get(kind, self.namespace, name if kind.namespaced else self.unique(name))

    def cluster(self, cluster: str | None = None) -> Object:
        """Empty while there is none."""
        if cluster:
            return self.get(RAY_CLUSTER, cluster) or {}
        found = self.client.list(RAY_CLUSTER, self.namespace)
        if len(found) > 1:
            raise ValueError(f"{self.namespace} has {len(found)} RayClusters; say which")
        return found[0] if found else {}

    def pods(
        self, cluster: str | None = None, group: str | None = None, role: str = "worker"
    ) -> list[Object]:
        """Those that are not being deleted, by name."""
        wanted = {"ray.io/node-type": role, "ray.io/cluster": cluster, "ray.io/group": group}
        selector = ",".join(f"{key}={value}" for key, value in wanted.items() if value)
        pods = self.client.list(POD, self.namespace, selector)
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def admitted(self, cluster: str | None = None) -> dict[str, int]:
        """Worker pods by group, like the next four. A group with none is left out."""
        return _count([pod for pod in self.pods(cluster) if not is_gated(pod)])

    def gated(self, cluster: str | None = None) -> dict[str, int]:
        return _count([pod for pod in self.pods(cluster) if is_gated(pod)])

    def unschedulable(self, cluster: str | None = None) -> dict[str, int]:
        return _count([pod for pod in self.pods(cluster) if is_unschedulable(pod)])

    def starting(self, cluster: str | None = None) -> dict[str, int]:
        return _count([pod for pod in self.pods(cluster) if is_starting(pod)])

    def ready(self, cluster: str | None = None) -> dict[str, int]:
        return _count([pod for pod in self.pods(cluster) if is_true(pod, "Ready")])

    def replicas(self, cluster: str | None = None) -> dict[str, int]:
        return {group["groupName"]: group["replicas"] for group in worker_groups(self.cluster(cluster))}

    def gates(self, cluster: str | None = None) -> dict[str, Gate]:
        return parse_gates(annotations(self.cluster(cluster)).get(names.GATES))

    def allowances(self, cluster: str | None = None) -> dict[str, int]:
        return {group: gate.allow for group, gate in self.gates(cluster).items()}

    def scale_gates(self, cluster: str | None = None) -> dict[str, tuple[str, ...]]:
        """The entries of the `scaleGate` field, for the groups that have any."""
        groups = worker_groups(self.cluster(cluster))
        return {group["groupName"]: gate_names(group) for group in groups if gate_names(group)}

    def workloads(self) -> list[Object]:
        """The unfinished ones."""
        return [each for each in self.client.list(WORKLOAD, self.namespace) if not is_true(each, "Finished")]

    def refused(self) -> list[Object]:
        return [
            each for each in self.workloads() if condition(each, "QuotaReserved").get("status") == "False"
        ]

    def reservation(self, queue: str = "main", resource: str = "cpu") -> dict[str, float]:
        """By pool, from the ClusterQueue's status. A pool with none is left out."""
        unit = self._cpu_share if resource == "cpu" else 1
        totals = {
            flavor["name"].removeprefix(self.unique("")): float(parse_quantity(each["total"]) / unit)
            for flavor in dig(self.get(CLUSTER_QUEUE, queue), "status", "flavorsReservation") or []
            for each in flavor["resources"]
            if each["name"] == resource
        }
        return {pool: total for pool, total in totals.items() if total}

    def events(self, reason: str | None = None, about: str | None = None) -> list[Object]:
        return [
            event
            for event in self.client.list(EVENT, self.namespace)
            if reason in (None, event.get("reason")) and about in (None, dig(event, "regarding", "name"))
        ]

    def describe(self) -> str:
        """What somebody would look at first when a wait has failed."""
        lines = []
        for cluster in self.client.list(RAY_CLUSTER, self.namespace):
            name = cluster["metadata"]["name"]
            lines.append(f"RayCluster {name}: {self.replicas(name)}, scaleGate {self.scale_gates(name)}")
            lines += [f"  {key}: {value}" for key, value in annotations(cluster).items()]
        for pod in self.client.list(POD, self.namespace):
            lines.append(f"Pod {pod['metadata']['name']}: {_state(pod)}")
        for workload in self.workloads():
            counts = {each["name"]: each["count"] for each in workload["spec"]["podSets"]}
            verdict = condition(workload, "QuotaReserved").get("message", "no verdict")
            lines.append(f"Workload {workload['metadata']['name']}: {counts}: {verdict}")
        events = sorted(self.events(), key=lambda event: int(event["metadata"]["resourceVersion"]))
        lines += [f"Event {event.get('reason')}: {event.get('note', '')[:300]}" for event in events[-15:]]
        return "\n".join(lines)
