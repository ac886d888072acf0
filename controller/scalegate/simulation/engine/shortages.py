"""What stands between a pod and its start besides Kueue: ResourceQuotas, and too few nodes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count

from scalegate.contract.fields import Json
from scalegate.experiment.nodes import Scheduler
from scalegate.experiment.scenario import Nodes
from scalegate.model.nodes import Node
from scalegate.model.parsing import Condition
from scalegate.model.pods import PodShape
from scalegate.model.quantity import NANO, format_amount, parse_quantity, to_units
from scalegate.model.resource_quotas import ResourceQuota
from scalegate.model.view import View
from scalegate.quota.cost import pod_cost
from scalegate.quota.resource_quota import NamespaceQuotas, PodUsage, applies_to
from scalegate.simulation.load import SetNodes, SetResourceQuota

_PLENTY = 2**62


class ResourceQuotas:
    """Counts pods against the ResourceQuotas of the View, as the API server does."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._pods: dict[str, dict[str, PodUsage]] = {}  # by namespace, then by UID
        self.changed: dict[str, None] = {}  # the namespaces whose room has changed since somebody looked

    def set(self, change: SetResourceQuota) -> None:
        namespace, name = change.quota
        old = (each for each in self._view.resource_quotas_in[namespace] if each.name == name)
        quota = next(old, ResourceQuota(name=name, namespace=namespace))
        hard = dict(quota.hard) | {
            resource: parse_quantity(amount) for resource, amount in change.hard.items()
        }
        quota = replace(quota, hard=tuple(sorted(hard.items())), used=())
        for pod in self._pods.get(namespace, {}).values():
            quota = _with(quota, pod, 1)
        self._put(quota)

    def create(self, namespace: str, uid: str, name: str, pod: PodUsage) -> Condition | None:
        """Returns KubeRay's complaint if the pod is refused."""
        if quotas := self._view.resource_quotas_in[namespace]:
            room = NamespaceQuotas(quotas).room(pod)
            if room and not room.pods:
                amount = f"{room.resource}={room.per_pod}n"
                words = f'pods "{name}" is forbidden: exceeded quota: {room.quota}, requested: {amount}, used'
                return Condition(
                    type="ReplicaFailure", status="True", reason="FailedCreateWorkerPod", message=words
                )
            self._count(namespace, pod, 1)
        self._pods.setdefault(namespace, {})[uid] = pod
        return None

    def delete(self, namespace: str, uid: str) -> None:
        if pod := self._pods.get(namespace, {}).pop(uid, None):
            self._count(namespace, pod, -1)

    def _count(self, namespace: str, pod: PodUsage, sign: int) -> None:
        for quota in list(self._view.resource_quotas_in[namespace]):
            self._put(_with(quota, pod, sign))

    def _put(self, quota: ResourceQuota) -> None:
        self._view.put("ResourceQuota", f"{quota.namespace}/{quota.name}", quota)
        self.changed[quota.namespace] = None


def _with(quota: ResourceQuota, pod: PodUsage, sign: int) -> ResourceQuota:
    if not applies_to(quota, pod):
        return quota
    used = dict(quota.used)
    return replace(
        quota,
        used=tuple((name, used.get(name, 0) + sign * pod.amounts.get(name, 0)) for name, _ in quota.hard),
    )


@dataclass(slots=True)
class _Tenant:
    pod: Json  # as the experiment's scheduler reads it
    namespace: str
    shape: PodShape
    tell: Callable[[bool], object]  # that it has got a node, or has lost it
    has_node: bool = False


class NodePools:
    """Gives admitted pods their nodes as an experiment does. A flavor has plenty until it is set."""

    def __init__(self, view: View, limited: Collection[str]) -> None:
        """`limited` has the flavors that will be set at some time."""
        self._view = view
        self._limited = limited
        self._scheduler = Scheduler(lambda pod: pod["flavors"])
        self._tenants: dict[str, _Tenant] = {}
        self._starved: dict[str, dict[tuple[str, PodShape], None]] = {}  # by flavor
        self._serials = count()
        self.stale = False

    def set(self, change: SetNodes, now: float) -> None:
        size = {name: format_amount(name, amount) for name, amount in (change.allocatable or {}).items()}
        self.stale = True
        nodes = Nodes.model_construct(flavor=change.flavor, count=change.count, allocatable=size)
        flavor = self._view.flavor_named.one(change.flavor)
        if self._scheduler.set_nodes(nodes) and flavor:
            # The controller ends a gate when it sees a new Node that would hold one of its pods.
            for namespace, shape in self._starved.pop(change.flavor, ()):
                name, labels = f"node-{next(self._serials)}", (*shape.node_selector, *flavor.node_labels)
                plenty = dict.fromkeys(pod_cost(self._view, namespace, shape, as_pod=True), _PLENTY)
                node = Node(name=name, labels=labels, taints=(), allocatable=plenty, ready_since=now)
                self._view.put("Node", name, node)

    def add(
        self,
        uid: str,
        namespace: str,
        shape: PodShape,
        flavors: Sequence[str],
        tell: Callable[[bool], object] = bool,
    ) -> None:
        flavors = [each for each in flavors or self._selected_by(shape) if each in self._limited]
        if not flavors:
            tell(True)
            return
        cost = pod_cost(self._view, namespace, shape, as_pod=True)
        requests = {name: f"{amount * NANO // to_units(name, NANO)}n" for name, amount in cost.items()}
        pod = {
            "metadata": {"uid": uid, "creationTimestamp": next(self._serials)},
            "spec": {"containers": [{"resources": {"requests": requests}}]},
            "status": {"phase": "Pending"},
            "flavors": flavors,
        }
        self._tenants[uid] = _Tenant(pod, namespace, shape, tell)
        self.stale = True

    def remove(self, uid: str) -> None:
        if self._tenants.pop(uid, None):
            self.stale = True

    def schedule(self) -> None:
        self.stale = False
        homeless = self._scheduler.without_node(each.pod for each in self._tenants.values())
        for uid, tenant in list(self._tenants.items()):
            if uid in homeless:
                self._starved.setdefault(homeless[uid], {})[tenant.namespace, tenant.shape] = None
            if tenant.has_node == (uid in homeless):
                tenant.has_node = not tenant.has_node
                tenant.pod["status"]["phase"] = "Running" if tenant.has_node else "Pending"
                tenant.tell(tenant.has_node)

    def _selected_by(self, shape: PodShape) -> list[str]:
        """For a pod outside Kueue. A flavor's last label is the simulation's own."""
        flavors = (each for name in self._view.flavor_named for each in self._view.flavor_named[name])
        selector = set(shape.node_selector)
        return [each.name for each in flavors if (own := each.node_labels[:-1]) and selector.issuperset(own)]
