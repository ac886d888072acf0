"""What a cluster's versions of Ray and its autoscaler leave off."""

import re
from collections.abc import Iterator

from scalegate.contract import names
from scalegate.contract.fallback import OLDEST_RAY
from scalegate.contract.fields import Json, dig
from scalegate.contract.priorities import format_priorities
from scalegate.manifests.autoscaler_version import (
    V2_VARIABLE,
    kuberay_sees_v2,
    ray_has_priorities,
    variable_selects_v1,
)
from scalegate.manifests.enabling.priorities import priorities_in_fields, priorities_to_save
from scalegate.manifests.ray_objects import as_cluster, field_name, head_container
from scalegate.model.versions import Version, image_tag, version_of

# The tag of any other image need not be Ray's version.
_RAYS_IMAGE = re.compile(r"(^|/)rayproject/ray(-ml|-llm)?:")
_PRIORITY_FIELD: Version = (2, 56)


def version_warnings(obj: Json) -> Iterator[str]:
    cluster = as_cluster(obj)
    field = field_name(obj, "autoscalerOptions.version")
    off = "selects autoscaler v1, so fallback and idle termination are off"
    if dig(cluster, "spec", "autoscalerOptions", "version") == "v1":
        yield f"{field} {off}; set it to v2"
    elif variable_selects_v1(cluster):
        yield f"the head's {V2_VARIABLE} {off}; remove the variable"
    ray = _ray_version(cluster)
    if ray and ray < OLDEST_RAY:
        oldest = "{}.{}".format(*OLDEST_RAY)
        yield (
            f"on Ray {ray[0]}.{ray[1]} fallback is off, so gates and priorities have no effect, "
            f"and idle termination is untested; use Ray {oldest} or later"
        )
    if priorities_in_fields(obj) and not (ray_has_priorities(cluster) and kuberay_sees_v2(cluster)):
        mend = "set both"
        if has_no_priority_field(obj):
            saved = format_priorities(priorities_to_save(obj))
            mend = f"remove the priority fields, and keep the annotation {names.PRIORITIES}: {saved}"
        yield f"KubeRay accepts priority only with {field}: v2 and a rayVersion of 2.56 or later; {mend}"


def has_no_priority_field(obj: Json) -> bool:
    """Whether Ray is known to be too old for it, so that only the annotation can rank the groups."""
    ray = _ray_version(as_cluster(obj))
    return ray is not None and ray < _PRIORITY_FIELD


def _ray_version(cluster: Json) -> Version | None:
    """The head's image decides what runs. `rayVersion` only claims it."""
    image = str(head_container(cluster).get("image"))
    by_image = version_of(image_tag(image)) if _RAYS_IMAGE.search(image) else None
    return by_image or version_of(str(dig(cluster, "spec", "rayVersion")).lstrip())
