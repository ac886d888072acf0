"""What fallback needs to know of a cluster's worker pods."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, dig

ELASTIC_GATE = "kueue.x-k8s.io/elastic-job"  # on a pod. The RayCluster has an annotation of the same name


@dataclass(frozen=True, slots=True)
class Pod:
    group: str
    replica: str
    gates: tuple[str, ...]  # scheduling gates
    created: str
    has_node: bool = False
    started: bool = False  # a container has, as far as the kubelet has reported
    fenced: bool = False  # Ray can no longer start in it


def pods_path(cluster_name: str) -> str:
    """Served from the API server's cache, like Ray's own list."""
    return f"pods?labelSelector={quote(f'ray.io/cluster={cluster_name}')}&resourceVersion=0"


def pod_items(pod_list: Json) -> dict[str, Json]:
    return {item["metadata"]["name"]: item for item in pod_list.get("items") or []}


def worker_pods(pod_list: Json) -> dict[str, Pod]:
    """By name, without those that are being deleted."""
    pods = {}
    for name, item in pod_items(pod_list).items():
        metadata = item["metadata"]
        labels = metadata.get("labels") or {}
        if labels.get("ray.io/node-type") == "worker" and "deletionTimestamp" not in metadata:
            pods[name] = Pod(
                group=labels.get("ray.io/group", ""),
                # The second comes from GKE's TPU webhook, where KubeRay's multi-host indexing is off.
                replica=labels.get("ray.io/worker-group-replica-name") or labels.get("replicaIndex", ""),
                gates=tuple(gate["name"] for gate in dig(item, "spec", "schedulingGates") or []),
                created=metadata.get("creationTimestamp") or "",
                has_node=has_node(item),
                started=has_started(item),
                fenced=is_fenced(item),
            )
    return pods


def has_node(pod: Json) -> bool:
    return bool(dig(pod, "spec", "nodeName")) or dig(pod, "status", "phase") == "Running"


def has_started(pod: Json) -> bool:
    states = (each.get("state") or {} for each in dig(pod, "status", "containerStatuses") or [])
    return dig(pod, "status", "phase") == "Running" or any("running" in state for state in states)


def is_fenced(pod: Json) -> bool:
    return names.WITHDRAWN in annotations(pod)


def has_liveness_probe(pod: Json) -> bool:
    return any("livenessProbe" in each for each in dig(pod, "spec", "containers") or [])


def hosts(group: Json) -> int:
    return max(1, int(group.get("numOfHosts") or 1))


def desired_pods(group: Json) -> int:
    """As many as KubeRay keeps for a worker group."""
    replicas: int = max(group.get("replicas") or 0, group.get("minReplicas") or 0)
    return 0 if group.get("suspend") else min(replicas, group.get("maxReplicas", replicas)) * hosts(group)


def workers_to_delete(group: Json) -> list[str]:
    return dig(group, "scaleStrategy", "workersToDelete") or []


def replicas_within(group: Json, pods: Mapping[str, Pod], limit: int) -> int:
    """The `replicas` that cover every pod of a group that stays, and ask for no new pod above `limit`."""
    leaving = set(workers_to_delete(group))
    staying = sum(pod.group == group["groupName"] and name not in leaving for name, pod in pods.items())
    replicas: int = max(min(group.get("replicas") or 0, limit), staying // hosts(group))
    return min(replicas, int(group.get("maxReplicas", replicas)))
