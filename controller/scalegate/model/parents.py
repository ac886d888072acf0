"""RayJobs and RayServices. Kueue can refuse one before KubeRay has made its RayCluster."""

from dataclasses import dataclass, replace

from scalegate.contract.fields import FieldError, Json, dig
from scalegate.model.clusters import Cluster, Service, parse_cluster
from scalegate.model.parsing import parse, uid_of

_SPEC_KEY = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Parent(Service):
    # The cluster that it would make now. None once a job has ended, or when it runs on another's cluster.
    stand_in: Cluster | None = None


def stand_in_uid(parent_uid: str) -> str:
    return f"{parent_uid}/cluster"


def parse_parent(kind: str, obj: Json) -> Parent:
    service = parse(Service, obj)
    ended = dig(obj, "status", "jobDeploymentStatus") in ("Complete", "Failed")
    try:
        stand_in = None if ended or dig(obj, "spec", "clusterSelector") else _stand_in(kind, obj)
    except FieldError:  # a cluster that it made earlier must still be found through it
        stand_in = None
    return Parent(
        uid=service.uid, active_cluster=service.active_cluster, suspended=service.suspended, stand_in=stand_in
    )


def future_cluster(kind: str, parent: Json) -> Json:
    """KubeRay copies a parent's labels and annotations to its cluster."""
    metadata, uid = parent["metadata"], uid_of(parent)
    owner = {"kind": kind, "name": metadata.get("name", ""), "uid": uid, "controller": True}
    metadata = {**metadata, "uid": stand_in_uid(uid), "ownerReferences": [owner]}
    return {"kind": "RayCluster", "metadata": metadata, "spec": dig(parent, "spec", _SPEC_KEY[kind]) or {}}


def as_stand_in(future: Cluster, parent: Json) -> Cluster:
    suspended = future.suspended or dig(parent, "spec", "suspend") is True
    return replace(future, exists=False, suspended=suspended, gates={})


def _stand_in(kind: str, parent: Json) -> Cluster:
    return as_stand_in(parse_cluster(future_cluster(kind, parent), {**parent, "kind": kind}), parent)
