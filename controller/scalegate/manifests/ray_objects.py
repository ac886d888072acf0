"""Where a RayCluster, RayJob or RayService keeps its cluster, and a check of the fields that we touch."""

from typing import Any

from scalegate.contract.fields import MAX_INT32, Json, dig, shown
from scalegate.model.field_errors import wrong_type

CLUSTER_SPEC = {
    "RayCluster": ("spec",),
    "RayJob": ("spec", "rayClusterSpec"),
    "RayService": ("spec", "rayClusterConfig"),
}

_SHAPE = {
    "enableInTreeAutoscaling": bool,
    "autoscalerOptions": {
        "version": str,
        "command": [str],
        "args": [str],
        "volumeMounts": [{"name": str, "mountPath": str}],
    },
    "headGroupSpec": {
        "template": {
            "spec": {
                "volumes": [{"name": str, "configMap": {}}],
                "containers": [{"env": [{}], "volumeMounts": [{}]}],
                "initContainers": [{"volumeMounts": [{}]}],
            }
        }
    },
    "workerGroupSpecs": [{"groupName": str, "priority": int, "scaleStrategy": {"scaleGate": list}}],
}


def is_ray_object(obj: Json) -> bool:
    return obj.get("kind") in CLUSTER_SPEC and str(obj.get("apiVersion")).startswith("ray.io/")


def as_cluster(obj: Json) -> Json:
    """The cluster that the object is or makes; KubeRay copies a parent's annotations. Shares its parts."""
    return {"metadata": obj.get("metadata"), "spec": dig(obj, *CLUSTER_SPEC[obj["kind"]])}


def head_container(cluster: Json) -> Json:
    containers = dig(cluster, "spec", "headGroupSpec", "template", "spec", "containers")
    return containers[0] if containers else {}


def field_name(obj: Json, path: str = "") -> str:
    """The full name of a field of the cluster's spec."""
    return ".".join(filter(None, [*CLUSTER_SPEC[obj["kind"]], path]))


def check_fields(obj: Json) -> None:
    shape: Any = _SHAPE
    for key in reversed(CLUSTER_SPEC[obj["kind"]]):
        shape = {key: shape}
    _check(obj, {"metadata": {"annotations": {}, "ownerReferences": [{}]}, **shape}, "")
    for key, value in (dig(obj, "metadata", "annotations") or {}).items():
        if value is not None:
            _check(value, str, f"metadata.annotations[{shown(key)}]")


def _check(value: Any, shape: Any, path: str) -> None:
    expected: Any = shape if isinstance(shape, type) else type(shape)
    if value.__class__ != expected or (expected is int and abs(value) > MAX_INT32):
        raise wrong_type(path, value, expected)
    if isinstance(shape, list):
        for index, item in enumerate(value):
            _check(item, shape[0], f"{path}[{index}]")
    elif isinstance(shape, dict):
        for key in shape:
            if value.get(key) is not None:
                _check(value[key], shape[key], f"{path}.{key}".lstrip("."))
