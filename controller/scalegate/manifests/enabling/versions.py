"""What a cluster's versions of Ray and its autoscaler leave off."""

from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.fallback import OLDEST_RAY
from scalegate.contract.fields import Json, dig
from scalegate.contract.priorities import format_priorities
from scalegate.manifests.enabling.priorities import priorities_in_fields, priorities_to_save
from scalegate.manifests.ray_objects import as_cluster, field_name, head_container
from scalegate.model.parsing import parse
from scalegate.model.ray_spec import V2_VARIABLE, ClusterSpec
from scalegate.model.versions import Version

PRIORITY_FIELD: Version = (2, 56)


def version_warnings(obj: Json) -> Iterator[str]:
    spec = versions_in(as_cluster(obj))
    field = field_name(obj, "autoscalerOptions.version")
    off = "selects autoscaler v1, so fallback and idle termination are off"
    if spec.autoscaler.version == "v1":
        yield f"{field} {off}; set it to v2"
    elif spec.variable_selects_v1:
        yield f"the head's {V2_VARIABLE} {off}; remove the variable"
    ray = spec.likely_ray
    if ray and ray < OLDEST_RAY:
        oldest = "{}.{}".format(*OLDEST_RAY)
        yield (
            f"on Ray {ray[0]}.{ray[1]} fallback is off, so gates and priorities have no effect, "
            f"and idle termination is untested; use Ray {oldest} or later"
        )
    if priorities_in_fields(obj) and not (spec.declares_ray(PRIORITY_FIELD) and spec.kuberay_sees_v2):
        mend = "set both"
        if has_no_priority_field(obj):
            saved = format_priorities(priorities_to_save(obj))
            mend = f"remove the priority fields, and keep the annotation {names.PRIORITIES}: {saved}"
        yield f"KubeRay accepts priority only with {field}: v2 and a rayVersion of 2.56 or later; {mend}"


def has_no_priority_field(obj: Json) -> bool:
    """Whether Ray is known to be too old for it, so that only the annotation can rank the groups."""
    ray = versions_in(as_cluster(obj)).likely_ray
    return ray is not None and ray < PRIORITY_FIELD


def versions_in(cluster: Json) -> ClusterSpec:
    """Reads only the fields that name a version. The others may still hold a template's placeholders."""
    options, head = dig(cluster, "spec", "autoscalerOptions") or {}, head_container(cluster)
    variables = [each for each in head.get("env") or [] if each.get("name") == V2_VARIABLE]
    container = {"image": str(head.get("image") or ""), "env": variables}
    spec = {
        "rayVersion": dig(cluster, "spec", "rayVersion"),
        "autoscalerOptions": {key: str(options.get(key) or "") for key in ("version", "image")},
        "headGroupSpec": {"template": {"spec": {"containers": [container]}}},
    }
    return parse(ClusterSpec, {"metadata": {"name": ""}, "spec": spec})
