"""Manifests with valid defaults. A pool is a kind of node: pods pick one by node selector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from scalegate.contract import names as contract
from scalegate.contract.fields import Json
from scalegate.kube.kinds import CLUSTER_QUEUE, FLAVOR, POD, RAY_CLUSTER, RAY_JOB, RAY_SERVICE, Kind
from scalegate.manifests.reading import Object
from scalegate.sandbox import names

POOL = "pool"
HEAD_POOL = "system"
POOLS = (HEAD_POOL, "reserved", "spot")  # every backend has a Node for each of these
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
# As in KubeRay's samples. The dashboard, Serve and the drivers all run in the head.
_HEAD_MEMORY = "5Gi"

Mode = Literal["elastic", "pod"] | None  # None: without Kueue
Amount = int | float | str
Amounts = Amount | Mapping[str, Amount]  # by resource; a bare amount is CPU


@dataclass(frozen=True)
class Group:
    name: str
    priority: int = 0
    replicas: int = 0
    min: int = 0
    max: int = 10
    hosts: int = 1
    size: Amounts = 1  # of one pod
    pool: str | None = None  # by default the one of its own name
    pods: str | None = None  # names.PENDING for a slow start; by default as the cluster's
    spec: Json = field(default_factory=dict)  # merged into the worker group last


def merged(base: Json, changes: Json) -> Object:
    """As a JSON merge patch: mappings merge, None removes, anything else replaces."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            old = result.get(key)
            result[key] = merged(old if isinstance(old, Mapping) else {}, value)
        else:
            result[key] = value
    return result


def manifest(kind: Kind, name: str, spec: Json, **metadata: Any) -> Object:
    head = {"apiVersion": kind.api_version, "kind": kind.name}
    return merged(head, {"metadata": {"name": name, **metadata}, "spec": spec})


def by_resource(amounts: Amounts) -> dict[str, str]:
    pairs = amounts.items() if isinstance(amounts, Mapping) else [("cpu", amounts)]
    return {resource: str(amount) for resource, amount in pairs}


def flavor(name: str, pool: str) -> Object:
    return manifest(FLAVOR, name, {"nodeLabels": {POOL: pool}})


def resource_group(
    quotas: Mapping[str, Amounts],
    borrowing: Mapping[str, Amounts] | None = None,
    lending: Mapping[str, Amounts] | None = None,
) -> Object:
    """All three by flavor. Memory is plentiful unless given; any other resource that is left out is 0."""
    nominal = {name: {"memory": "1000Gi"} | by_resource(amounts) for name, amounts in quotas.items()}
    covered = sorted({"cpu"}.union(*nominal.values()))

    def entry(name: str, resource: str) -> Object:
        limits = {
            key: by_resource((given or {}).get(name, {})).get(resource)
            for key, given in (("borrowingLimit", borrowing), ("lendingLimit", lending))
        }
        return merged({"name": resource, "nominalQuota": nominal[name].get(resource, "0")}, limits)

    flavors = [{"name": name, "resources": [entry(name, each) for each in covered]} for name in quotas]
    return {"coveredResources": covered, "flavors": flavors}


def cluster_queue(name: str, group: Json, **spec: Any) -> Object:
    return manifest(CLUSTER_QUEUE, name, {"namespaceSelector": {}, "resourceGroups": [group], **spec})


def _template(name: str, image: str, pool: str, size: Amounts, pods: str, labels: Json) -> Object:
    amounts = {"memory": "1Gi"} | by_resource(size)
    container = {"name": name, "image": image, "resources": {"requests": amounts, "limits": dict(amounts)}}
    return {
        "metadata": {"labels": dict(labels), "annotations": {names.PODS: pods}},
        "spec": {"nodeSelector": {POOL: pool}, "containers": [container]},
    }


def neighbour(name: str, image: str, pool: str, size: Amounts, labels: Json) -> Object:
    """A pod that does nothing but hold quota."""
    template = _template("main", image, pool, size, names.MARK, labels)
    template["spec"]["containers"][0]["command"] = ["sleep", "infinity"]
    spec = template["spec"] | {"terminationGracePeriodSeconds": 0}
    return manifest(POD, name, spec, **template["metadata"])


def _cluster_spec(groups: Sequence[Group], image: str, pods: str, labels: Json, dashboard: bool) -> Object:
    head = _template("ray-head", image, HEAD_POOL, 1, pods, labels)
    head["spec"]["containers"][0]["resources"]["limits"]["memory"] = _HEAD_MEMORY
    small = {"object-store-memory": "80000000"}
    version = image.rpartition(":")[2].partition("-")[0]
    has_priority = not version.startswith(("2.54.", "2.55."))  # there KubeRay refuses the field
    workers = [
        {
            "groupName": group.name,
            "replicas": group.replicas,
            "minReplicas": group.min,
            "maxReplicas": group.max,
            "numOfHosts": group.hosts,
            **({"priority": group.priority} if group.priority and has_priority else {}),
            "rayStartParams": small,
            "template": _template(
                "ray-worker", image, group.pool or group.name, group.size, group.pods or pods, labels
            ),
        }
        for group in groups
    ]
    return {
        "rayVersion": version,
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": "v2"},
        "headGroupSpec": {
            "rayStartParams": small | {"num-cpus": "0", "include-dashboard": str(dashboard).lower()},
            "template": head,
        },
        "workerGroupSpecs": [
            merged({}, merged(worker, group.spec)) for worker, group in zip(workers, groups, strict=True)
        ],
    }


def ray_object(
    kind: Kind,
    name: str,
    groups: Sequence[Group],
    image: str,
    *,
    mode: Mode = "elastic",
    queue: str = "main",
    priority_class: str | None = None,
    real: bool = False,
    dashboard: bool = False,
    annotations: Json | None = None,
    cluster: Json | None = None,
    spec: Json | None = None,
) -> Object:
    """A RayCluster, RayJob or RayService that autoscales. Its pods run Ray only if `real`.

    `cluster` is merged into the RayCluster's spec wherever the kind keeps it, and `spec` into its own.
    """
    labels = merged({}, {QUEUE_LABEL: queue, PRIORITY_LABEL: priority_class})
    pods = names.RUN if real else names.MARK
    inner = _cluster_spec(
        groups, image, pods, labels if mode == "pod" else {}, dashboard or kind != RAY_CLUSTER
    )
    inner = merged(inner, cluster or {})
    if kind == RAY_JOB:
        job = {"entrypoint": "sleep infinity", "submissionMode": "HTTPMode", "shutdownAfterJobFinishes": True}
        inner = {**job, "rayClusterSpec": inner}
    elif kind == RAY_SERVICE:
        inner = {"serveConfigV2": "applications: []", "rayClusterConfig": inner}
    # Kueue erases the priority field, so the annotation carries it too.
    priorities = ",".join(f"{group.name}={group.priority}" for group in groups if group.priority)
    marks = {
        "kueue.x-k8s.io/elastic-job": "true" if mode == "elastic" else None,
        contract.PRIORITIES: priorities or None,
        **(annotations or {}),
    }
    own_labels = labels if mode == "elastic" else None
    return manifest(kind, name, merged(inner, spec or {}), labels=own_labels, annotations=marks)
