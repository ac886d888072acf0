"""The pod sets that Kueue makes of a Ray cluster."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from scalegate.model.clusters import Cluster
from scalegate.model.heads import Autoscaler, Head
from scalegate.model.parsing import parse
from scalegate.model.pods import Container, PodShape
from scalegate.model.workloads import PodSet

HEAD = "head"
SUBMITTER = "submitter"

# KubeRay's defaults.
_HALF_A_CPU = {"cpu": "500m", "memory": "512Mi"}
_AUTOSCALER = parse(Container, {"resources": {"requests": _HALF_A_CPU, "limits": _HALF_A_CPU}})
_SUBMITTER = parse(
    Container,
    {"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}},
)
_REDIS_CLEAN_UP = parse(Container, {"resources": {"requests": {"cpu": "200m", "memory": "256Mi"}}})


def pod_sets(cluster: Cluster, replicas: Mapping[str, int] | None = None) -> tuple[PodSet, ...]:
    """`replicas` is by group. Kueue counts the spec's, and never looks at `minReplicas`."""
    sets = [PodSet(name=HEAD, shape=head_shape(cluster))]
    for group in cluster.groups:
        count = group.replicas if replicas is None else replicas[group.name]
        sets.append(PodSet(name=group.pod_set, count=count * group.hosts, shape=group.shape))
    if cluster.submitter and cluster.submitter.mode == "K8sJobMode":
        shape = cluster.submitter.shape or PodShape(containers=(_SUBMITTER,))
        sets.append(PodSet(name=SUBMITTER, shape=shape))
    return tuple(sets)


def head_shape(cluster: Cluster) -> PodShape:
    sidecar = cluster.submitter is not None and cluster.submitter.mode == "SidecarMode"
    return _head_shape(cluster.head, cluster.autoscaler_spec, sidecar, whole=bool(cluster.local_queue))


@lru_cache(maxsize=1024)
def _head_shape(head: Head, autoscaler: Autoscaler, submits: bool, whole: bool) -> PodShape:
    containers = list(head.shape.containers)
    if whole and head.fault_tolerant and containers:
        # Kueue keeps room for the Job that cleans Redis up by raising the head's requests to that Job's.
        # A head that had only limits then has requests, and its limits no longer count.
        requests = dict(containers[0].requests)
        requests |= {name: max(least, requests.get(name, 0)) for name, least in _REDIS_CLEAN_UP.requests}
        containers[0] = replace(containers[0], requests=tuple(sorted(requests.items())))
    if autoscaler.enabled:
        containers.append(autoscaler.container or _AUTOSCALER)
    if submits:
        containers.append(_SUBMITTER)
    return replace(head.shape, containers=tuple(containers))


def as_pod(shape: PodShape) -> PodShape:
    """The API server copies a pod's limits into its missing requests before Kueue sees it."""

    def filled(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            replace(each, requests=tuple(sorted(dict(each.limits + each.requests).items())))
            for each in containers
        )

    return replace(shape, containers=filled(shape.containers), init_containers=filled(shape.init_containers))
