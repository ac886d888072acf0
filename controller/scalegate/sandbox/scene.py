"""A scratch namespace with queues of its own, so that many can share one cluster."""

import contextlib
import functools
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, Self, TypeVar

import tenacity

from scalegate.autoscaler.pods import desired_pods
from scalegate.contract.fields import Json, dig, worker_groups
from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.kinds import Kind
from scalegate.sandbox import builders, names, waiting
from scalegate.sandbox.builders import Amounts, Group
from scalegate.sandbox.pools import SizedPools
from scalegate.sandbox.reader import Reader, is_enforced, is_gated, is_true
from scalegate.sandbox.shrinking import shrunk, shrunk_cpu

T = TypeVar("T")
ByPool = Mapping[str, Amounts]

QUOTAS = {"reserved": 2, "spot": 8}
GROUPS = (Group("reserved", priority=10), Group("spot", priority=1))
_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
_PRIORITY_CLASS = Kind(kinds.WORKLOAD.api_version, "WorkloadPriorityClass", "workloadpriorityclasses", False)

_on_conflict = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.status == 409),
    stop=tenacity.stop_after_attempt(20),
    reraise=True,
)


class Scene(Reader):
    """A context manager. Pools, queues and cohorts go by short names; `unique` gives the real ones."""

    def __init__(
        self, client: Client, ray_image: str, prefix: str = "scene", cpu_share: Decimal = Decimal(1)
    ) -> None:
        super().__init__(client, f"{prefix}-{secrets.token_hex(3)}", cpu_share)
        self.ray_image = ray_image
        self._served = functools.cache(client.served)
        self._pools = SizedPools(client, self.namespace)
        self._shared: dict[tuple[Kind, str], None] = {}  # what we made outside the namespace, in order

    def __enter__(self) -> Self:
        self.client.create(kinds.NAMESPACE, {"metadata": {"name": self.namespace}})
        waiting.wait_for(lambda: self.get(_ACCOUNT, "default"), "the namespace's ServiceAccount")
        return self

    def __exit__(self, *_: object) -> None:
        # The namespace controller takes five seconds to begin, and Ray should not run on meanwhile.
        self.client.delete(kinds.NAMESPACE, None, self.namespace)
        for kind in (kinds.RAY_JOB, kinds.RAY_SERVICE, kinds.RAY_CLUSTER, kinds.POD):
            self.client.request("DELETE", kind.path(self.namespace))
        for kind, name in reversed(self._shared):
            with contextlib.suppress(ApiError):
                self.client.delete(kind, None, name)
        with contextlib.suppress(ApiError):
            self._pools.close()

    def apply(self, obj: Json) -> Object:
        """Creates the object, in this namespace if it needs one, or merges it into the existing one."""
        kind, name = self._served(obj["apiVersion"])[obj["kind"]], obj["metadata"]["name"]
        obj = shrunk(self._pools.placed(obj), self._cpu_share)
        if kind.namespaced:
            obj = builders.merged(obj, {"metadata": {"namespace": self.namespace}})
        try:
            created = self.client.create(kind, obj)
        except ApiError as error:
            if error.status != 409:
                raise
            return self.client.patch(kind, self.namespace, name, obj)
        if not kind.namespaced:
            self._shared[kind, name] = None
        return created

    def patch(self, kind: Kind, name: str, patch: Any) -> Object:
        return self.client.patch(kind, self.namespace, name if kind.namespaced else self.unique(name), patch)

    def delete(self, kind: Kind, name: str) -> None:
        self.client.delete(kind, self.namespace, name if kind.namespaced else self.unique(name))

    def _resource_group(self, quotas: ByPool, *limits: ByPool | None) -> Object:
        for pool in quotas:
            if (kinds.FLAVOR, self.unique(pool)) not in self._shared:
                self.apply(builders.flavor(self.unique(pool), pool))
        named = [
            {self.unique(pool): value for pool, value in (each or {}).items()} for each in (quotas, *limits)
        ]
        return builders.resource_group(*named)

    def queue(
        self,
        quotas: ByPool = QUOTAS,
        name: str = "main",
        *,
        cohort: str | None = None,
        borrowing: ByPool | None = None,
        lending: ByPool | None = None,
        **spec: Any,
    ) -> None:
        """Creates flavors, a ClusterQueue with ample room for heads, and a LocalQueue called `name`.

        `spec` is more of the ClusterQueue's: `queueingStrategy="StrictFIFO"`, `preemption={...}`.
        """
        group = self._resource_group({builders.HEAD_POOL: 100, **quotas}, borrowing, lending)
        spec = {"cohortName": cohort and self.unique(cohort), **spec}
        self.apply(builders.cluster_queue(self.unique(name), group, **spec))
        self.apply(builders.manifest(kinds.LOCAL_QUEUE, name, {"clusterQueue": self.unique(name)}))
        if spec.get("stopPolicy", "None") == "None" and "admissionChecksStrategy" not in spec:
            self.wait_for(lambda: is_true(self.get(kinds.LOCAL_QUEUE, name) or {}, "Active"), f"queue {name}")

    def cohort(
        self,
        name: str,
        quotas: ByPool | None = None,
        *,
        parent: str | None = None,
        borrowing: ByPool | None = None,
        lending: ByPool | None = None,
    ) -> None:
        groups = [self._resource_group(quotas, borrowing, lending)] if quotas else None
        spec = {"parentName": parent and self.unique(parent), "resourceGroups": groups}
        self.apply(builders.manifest(kinds.COHORT, self.unique(name), spec))

    def priority_class(self, value: int) -> str:
        name = self.unique(f"priority{value}")
        self.apply(
            builders.merged(builders.manifest(_PRIORITY_CLASS, name, {}), {"spec": None, "value": value})
        )
        return name

    def set_quota(
        self, pool: str, amount: builders.Amount, queue: str = "main", resource: str = "cpu"
    ) -> None:
        value = shrunk_cpu(amount, self._cpu_share) if resource == "cpu" else str(amount)
        for g, group in enumerate(dig(self.get(kinds.CLUSTER_QUEUE, queue), "spec", "resourceGroups") or []):
            for f, flavor in enumerate(group["flavors"]):
                for r, each in enumerate(flavor["resources"]):
                    if (flavor["name"], each["name"]) == (self.unique(pool), resource):
                        path = f"/spec/resourceGroups/{g}/flavors/{f}/resources/{r}/nominalQuota"
                        change = {"op": "replace", "path": path, "value": value}
                        self.patch(kinds.CLUSTER_QUEUE, queue, [change])
                        return
        raise UserError(f"queue {queue} has no quota of {resource} in pool {pool}; give it one at its start")

    def nodes(
        self,
        pool: str,
        count: int,
        size: Amounts = 1,
        *,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[Json] = (),
    ) -> list[str]:
        """Adds or removes Nodes until the pool has `count`, and returns their names.

        The first call makes the pool this scene's own, so it comes before the pool's queue and pods. `size`,
        `labels` and `taints` are those of new Nodes. Empty Nodes go first; the others take their pods along.
        """
        if pool not in self._pools and (kinds.FLAVOR, self.unique(pool)) in self._shared:
            raise UserError(f"pool {pool} has roomy Nodes already; give it Nodes before it gets a queue")
        return self._pools.resize(pool, count, size, labels or {}, taints)

    def resource_quota(self, hard: Mapping[str, builders.Amount], name: str = "limit", **spec: Any) -> None:
        """Creates or changes a ResourceQuota, and returns once the API server enforces it."""
        spec = {"hard": builders.by_resource(hard), **spec}
        self.apply(builders.manifest(kinds.RESOURCE_QUOTA, name, spec))
        self.wait_for(
            lambda: is_enforced(self.get(kinds.RESOURCE_QUOTA, name) or {}), f"ResourceQuota {name}"
        )

    def finish_starting(self, group: str | None = None, cluster: str | None = None) -> None:
        """Lets the workers start that `Group(pods=names.PENDING)` holds now. Later ones are held again."""
        for pod in self.pods(cluster, group):
            if pod["metadata"]["annotations"].get(names.PODS) == names.PENDING:
                marked = {"metadata": {"annotations": {names.PODS: names.MARK}}}
                self.patch(kinds.POD, pod["metadata"]["name"], marked)

    def neighbour(
        self, pool: str, size: Amounts, *, name: str = "neighbour", queue: str = "main", priority: int = 0
    ) -> None:
        """Takes quota, and returns once it has it. `delete(POD, name)` gives it back."""
        priority_class = self.priority_class(priority) if priority else None
        labels = {builders.QUEUE_LABEL: queue, builders.PRIORITY_LABEL: priority_class}
        pod = self.apply(builders.neighbour(name, self.ray_image, pool, size, labels))
        self.wait_for(lambda: not is_gated(self.get(kinds.POD, name) or pod), f"the admission of {name}")

    def ray_cluster(self, *groups: Group, name: str = "ray", **options: Any) -> Object:
        """A manifest for `apply` or `start`, like the next two. The options are `builders.ray_object`'s."""
        return builders.ray_object(kinds.RAY_CLUSTER, name, groups or GROUPS, self.ray_image, **options)

    def ray_job(self, *groups: Group, name: str = "job", **options: Any) -> Object:
        return builders.ray_object(kinds.RAY_JOB, name, groups or GROUPS, self.ray_image, **options)

    def ray_service(self, *groups: Group, name: str = "service", **options: Any) -> Object:
        return builders.ray_object(kinds.RAY_SERVICE, name, groups or GROUPS, self.ray_image, **options)

    def start(self, obj: Json, timeout: float = 180) -> str:
        """Applies a Ray object and waits until all its pods are ready. Returns its RayCluster's name."""
        uid = self.apply(obj)["metadata"]["uid"]

        def ready() -> str | None:
            for cluster in self.client.list(kinds.RAY_CLUSTER, self.namespace):
                meta = cluster["metadata"]
                ours = uid in [each["uid"] for each in [meta, *meta.get("ownerReferences", [])]]
                if ours and dig(cluster, "status", "state") == "ready":
                    return str(meta["name"])
                if ours and obj["kind"] == kinds.RAY_SERVICE.name and cluster["spec"].get("suspend"):
                    self._remake_once_admitted(obj["metadata"]["name"], meta["name"])
            return None

        return self.wait_for(ready, f"{obj['kind']} {obj['metadata']['name']} to be ready", timeout)

    def _remake_once_admitted(self, service: str, cluster: str) -> None:
        """A cluster that KubeRay 1.8 makes before Kueue has admitted its RayService stays suspended.

        Deleted, it is made again at once. Resumed, it would linger beside its replacement.
        """
        if dig(self.get(kinds.RAY_SERVICE, service), "spec", "rayClusterConfig", "suspend") is False:
            self.delete(kinds.RAY_CLUSTER, cluster)

    def head(self, cluster: str | None = None, timeout: float = 180) -> str:
        """The name of the head pod, once it is ready."""

        def ready() -> list[str]:
            pods = self.pods(cluster, role="head")
            return [pod["metadata"]["name"] for pod in pods if is_true(pod, "Ready")]

        return self.wait_for(ready, "a ready head pod", timeout)[0]

    @_on_conflict
    def scale(self, replicas: Mapping[str, int], cluster: str | None = None) -> None:
        """Plays Ray's autoscaler, in one request. A shrink names its pods, gated ones first.

        Unlike stock Ray it leaves `scaleGate` in place.
        """
        # Ray would name a late pod in its next loop. Nobody does so here, and KubeRay would leave it.
        try:
            found = waiting.wait_for(lambda: self._ready_to_scale(replicas, cluster), "KubeRay's pods", 10)
        except waiting.Unmet:
            found = self.cluster(cluster)
        name, groups = found["metadata"]["name"], worker_groups(found)
        version = found["metadata"]["resourceVersion"]
        changes = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
        for group_name, count in replicas.items():
            index = [group["groupName"] for group in groups].index(group_name)
            group, path = groups[index], f"/spec/workerGroupSpecs/{index}"
            strategy = group.get("scaleStrategy", {})
            doomed = _surplus(self.pods(name, group_name), count, strategy.get("workersToDelete") or [])
            strategy = builders.merged(strategy, {"workersToDelete": doomed or None})
            changes.append({"op": "add", "path": f"{path}/replicas", "value": count})
            changes.append({"op": "add", "path": f"{path}/scaleStrategy", "value": strategy})
        self.patch(kinds.RAY_CLUSTER, name, changes)

    def _ready_to_scale(self, replicas: Mapping[str, int], cluster: str | None) -> Object | None:
        """The RayCluster, unless KubeRay is still making the pods of a group that is to shrink."""
        found = self.cluster(cluster)
        if found["spec"].get("suspend") or is_true(found, "ReplicaFailure"):
            return found
        lacks_pods = any(
            len(self.pods(found["metadata"]["name"], group["groupName"])) < desired_pods(group)
            for group in worker_groups(found)
            if group["groupName"] in replicas and replicas[group["groupName"]] < group["replicas"]
        )
        return None if lacks_pods else found

    def wait_for(self, condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
        with self._explained():
            return waiting.wait_for(condition, what, timeout)

    def holds(self, condition: Callable[[], object], seconds: float, what: str = "the condition") -> None:
        with self._explained():
            waiting.holds(condition, seconds, what)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except waiting.Unmet as error:
            with contextlib.suppress(ApiError):
                error.add_note(self.describe())
            raise


def _surplus(pods: list[Object], keep: int, already: list[str]) -> list[str]:
    """The pods of whole replicas above `keep`, and those that KubeRay has yet to delete."""
    replicas: dict[str, list[Object]] = {}
    for pod in pods:
        meta = pod["metadata"]
        replicas.setdefault(meta["labels"].get("ray.io/worker-group-replica-name", meta["name"]), []).append(
            pod
        )

    def named(replica: list[Object]) -> bool:
        return any(pod["metadata"]["name"] in already for pod in replica)

    ranked = sorted(replicas.values(), key=lambda replica: (named(replica), any(map(is_gated, replica))))
    doomed = [replica for rank, replica in enumerate(ranked) if rank >= keep or named(replica)]
    return [pod["metadata"]["name"] for replica in doomed for pod in replica]
