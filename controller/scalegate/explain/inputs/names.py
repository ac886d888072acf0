"""How a user names a Ray cluster: NAME, KIND/NAME or NAMESPACE/NAME."""

from scalegate.manifests.ray_objects import CLUSTER_SPEC


def namespace_in(name: str | None) -> str | None:
    prefix = (name or "").rpartition("/")[0]
    is_kind = prefix.lower().removesuffix(".ray.io").removesuffix("s") in map(str.lower, CLUSTER_SPEC)
    return prefix if prefix and not is_kind and "/" not in prefix else None
