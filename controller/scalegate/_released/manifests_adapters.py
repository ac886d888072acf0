"""The functions of `manifests.autoscaler_version`, which are now properties of a parsed spec."""

from scalegate.contract.fields import Json
from scalegate.manifests.enabling.versions import PRIORITY_FIELD, versions_in


def variable_selects_v1(cluster: Json) -> bool:
    return versions_in(cluster).variable_selects_v1


def kuberay_sees_v2(cluster: Json) -> bool:
    return versions_in(cluster).kuberay_sees_v2


def ray_has_priorities(cluster: Json) -> bool:
    return versions_in(cluster).declares_ray(PRIORITY_FIELD)
