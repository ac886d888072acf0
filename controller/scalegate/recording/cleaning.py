"""Copies of API objects with only the fields that a replay needs.

Fields are listed to be kept, never to be dropped, so one that nobody has thought of cannot leak a secret.
"""

from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import Json, dig, worker_groups
from scalegate.contract.settings import CLUSTER_SETTINGS, NAMESPACE_SETTINGS
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import subjects_in
from scalegate.kube.client import Object
from scalegate.manifests.ray_objects import as_cluster
from scalegate.model.parsing import ELASTIC_ANNOTATION, KUEUE, QUEUE_LABEL
from scalegate.model.ray_spec import V2_VARIABLE

IMAGE = "not-recorded"


def _fields(*whole: str, **parts: Any) -> dict[str, Any]:
    return dict.fromkeys(whole) | parts


def _settings(keys: tuple[str, ...]) -> dict[str, Any]:
    """`keep-until` is a date, and a replay has none. The rows of kind `driver` stand for it."""
    return _fields(*(key for key in keys if key != names.KEEP_UNTIL))


_LABELS = _fields(QUEUE_LABEL, f"{KUEUE}priority-class")
_CONTAINER = _fields("name", "image", "restartPolicy", resources=_fields("requests", "limits"))
_TEMPLATE = _fields(
    metadata=_fields(labels=_LABELS),
    spec=_fields(
        *("nodeSelector", "tolerations", "resources", "overhead"),
        *("priorityClassName", "runtimeClassName", "activeDeadlineSeconds"),
        containers=_CONTAINER | {"env": _fields("name", "value")},
        initContainers=_CONTAINER,
        affinity=_fields(nodeAffinity=_fields("requiredDuringSchedulingIgnoredDuringExecution")),
    ),
)
_CLUSTER = _fields(
    *("rayVersion", "enableInTreeAutoscaling"),
    autoscalerOptions=_fields(
        "version", "idleTimeoutSeconds", "idleTerminationSeconds", "upscalingMode", "resources"
    ),
    headGroupSpec=_fields(template=_TEMPLATE),
    workerGroupSpecs=_fields(
        *("groupName", "replicas", "minReplicas", "maxReplicas", "numOfHosts", "suspend"),
        *("priority", "idleTimeoutSeconds", "resources", "labels"),
        rayStartParams=_fields("num-cpus", "num-gpus", "memory", "resources"),
        template=_TEMPLATE,
    ),
)
_NAME = _fields("name", "namespace")
_RAY_METADATA = _NAME | {
    "labels": _LABELS,
    "annotations": _fields(ELASTIC_ANNOTATION) | _settings(CLUSTER_SETTINGS),
}
_JOB = _fields(
    "submissionMode", "shutdownAfterJobFinishes", rayClusterSpec=_CLUSTER, submitterPodTemplate=_TEMPLATE
)
_QUEUE = _fields(
    *("cohortName", "namespaceSelector", "resourceGroups", "queueingStrategy", "preemption"),
    *("flavorFungibility", "fairSharing", "admissionChecksStrategy", "admissionScope"),
)
_KEPT = {
    "RayCluster": _fields(metadata=_RAY_METADATA, spec=_CLUSTER),
    "RayJob": _fields(metadata=_RAY_METADATA, spec=_JOB),
    "RayService": _fields(metadata=_RAY_METADATA, spec=_fields(rayClusterConfig=_CLUSTER)),
    "Namespace": _fields(metadata=_fields("name", "labels", annotations=_settings(NAMESPACE_SETTINGS))),
    "ClusterQueue": _fields(spec=_QUEUE),
    "Cohort": _fields(spec=_fields("parentName", "resourceGroups", "fairSharing")),
    "LocalQueue": _fields(spec=_fields("clusterQueue", "fairSharing")),
    "ResourceFlavor": _fields(spec=_fields("nodeLabels", "nodeTaints", "tolerations", "topologyName")),
    "WorkloadPriorityClass": _fields("value"),
    "PriorityClass": _fields("value", "globalDefault"),
    "RuntimeClass": _fields("handler", "overhead"),
    "LimitRange": _fields(spec=_fields("limits")),
    "ResourceQuota": _fields(spec=_fields("hard", "scopes", "scopeSelector")),
}


def cleaned(obj: Json) -> Object:
    """It shares no part with `obj`."""
    result: Object = _only(obj, _fields("apiVersion", "kind", metadata=_NAME) | _KEPT[obj["kind"]])
    return result


def cleaned_ray_object(obj: Json, *, new: bool) -> Object:
    """Unless it is `new`, its `replicas` are the autoscaler's and not the user's. Raises a FieldError."""
    result = cleaned(obj)
    cluster = as_cluster(result)
    spec = cluster["spec"]
    # No pod shows what runs on the head. If it offered anything, a replay would put the workers' work there.
    spec["headGroupSpec"]["rayStartParams"] = {"num-cpus": "0", "num-gpus": "0"}
    for group in worker_groups(cluster):
        if spec.get("enableInTreeAutoscaling") and not new and isinstance(group, dict):
            group["replicas"] = group.get("minReplicas", 0)
    templates = [group.get("template") for group in (spec["headGroupSpec"], *worker_groups(cluster))]
    for template in (*templates, result["spec"].get("submitterPodTemplate")):
        for key in ("containers", "initContainers"):
            for container in dig(template, "spec", key) or []:
                _clean_container(container)
    _check_readable(result)
    return result


def _check_readable(manifest: Object) -> None:
    """The API server takes some specs that KubeRay refuses. A row that named one would stop the replay."""
    snapshot = Snapshot(live=False)
    snapshot.add(Entry(manifest, source="the recording"))
    subjects_in(snapshot)
    if snapshot.bad:
        raise snapshot.bad[0][1]


def _clean_container(container: Object) -> None:
    if kept := [each for each in container.pop("env", []) if each.get("name") == V2_VARIABLE]:
        container["env"] = kept
    if not str(container.get("image")).startswith("rayproject/"):  # whose tag is Ray's version
        container["image"] = IMAGE


def _only(value: Any, fields: dict[str, Any] | None) -> Any:
    """None for `fields` keeps the value whole."""
    if isinstance(value, list):
        return [_only(each, fields) for each in value]
    if not isinstance(value, dict):
        return value
    if fields is None:
        return {key: _only(each, None) for key, each in value.items()}
    parts = {key: _only(value[key], fields[key]) for key in fields if value.get(key) is not None}
    return {key: part for key, part in parts.items() if part != {} or fields[key] is None}
