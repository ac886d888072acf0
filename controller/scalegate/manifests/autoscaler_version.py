"""Which of Ray's autoscalers a RayCluster selects. Ray and KubeRay read the same settings differently."""

from scalegate.contract.fields import Json, dig
from scalegate.manifests.ray_objects import head_container
from scalegate.model.versions import version_of

V2_VARIABLE = "RAY_enable_autoscaler_v2"

_TRUE = ("1", "true")  # Ray reads these in any case, KubeRay only as written


def variable_selects_v1(cluster: Json) -> bool:
    """Under KubeRay, Ray runs v2 unless it is told otherwise."""
    entry = _variable(cluster)
    return bool(entry) and "valueFrom" not in entry and str(entry.get("value")).lower() not in _TRUE


def kuberay_sees_v2(cluster: Json) -> bool:
    """Its validation of a priority asks for this, and for `ray_has_priorities`."""
    version = dig(cluster, "spec", "autoscalerOptions", "version")
    return version == "v2" or str(_variable(cluster).get("value")) in _TRUE


def ray_has_priorities(cluster: Json) -> bool:
    release = version_of(str(dig(cluster, "spec", "rayVersion")).lstrip())
    return release is not None and release >= (2, 56)


def _variable(cluster: Json) -> Json:
    env = head_container(cluster).get("env") or []
    return next((each for each in env if each.get("name") == V2_VARIABLE), {})
