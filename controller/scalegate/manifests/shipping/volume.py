"""The volume that brings the zip into the autoscaler container. Both functions change their arguments."""

import itertools
from collections.abc import Callable
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, dig, shown


def mount_extension(
    pod_spec: dict[str, Any], container: dict[str, Any], config_map_name: str = names.EXTENSION_CONFIG_MAP
) -> None:
    """`container` may be `autoscalerOptions`. Raises FieldError if something else is at our path.

    It is optional, so that a missing ConfigMap stops no pod, and has no subPath, so that a new zip arrives.
    """
    volumes, mounts = pod_spec.get("volumes") or [], container.get("volumeMounts") or []
    volume = next((each for each in volumes if dig(each, "configMap", "name") == config_map_name), None)
    if volume is None:
        numbered = (f"{config_map_name}-{number}" for number in itertools.count(2))
        taken = {each.get("name") for each in volumes}
        name = next(name for name in itertools.chain([config_map_name], numbered) if name not in taken)
        volume = {"name": name, "configMap": {"name": config_map_name, "optional": True}}
        volumes = [*volumes, volume]
    mount = next(filter(_is_at_our_path, mounts), None)
    if mount is None:
        mounts = [*mounts, {"name": volume.get("name"), "mountPath": names.EXTENSION_MOUNT, "readOnly": True}]
    elif mount.get("name") != volume.get("name"):
        raise FieldError(
            "volumeMounts",
            f"{shown(mount.get('name'))} is mounted at {names.EXTENSION_MOUNT}, which the extension needs",
            "mount it elsewhere",
        )
    pod_spec["volumes"], container["volumeMounts"] = volumes, mounts


def unmount_extension(pod_spec: dict[str, Any], options: dict[str, Any]) -> None:
    """The volume stays if the user has mounted it somewhere else too."""
    ours = [volume.get("name") for volume in pod_spec.get("volumes") or [] if _is_ours(volume)]
    _drop(options, "volumeMounts", lambda mount: _is_at_our_path(mount) and mount.get("name") in ours)
    containers = [options, *(pod_spec.get("containers") or []), *(pod_spec.get("initContainers") or [])]
    used = [mount.get("name") for container in containers for mount in container.get("volumeMounts") or []]
    _drop(pod_spec, "volumes", lambda volume: _is_ours(volume) and volume.get("name") not in used)


def _is_ours(volume: Json) -> bool:
    return bool(dig(volume, "configMap", "name") == names.EXTENSION_CONFIG_MAP)


def _is_at_our_path(mount: Json) -> bool:
    return (mount.get("mountPath") or "").rstrip("/") == names.EXTENSION_MOUNT


def _drop(parent: dict[str, Any], key: str, unwanted: Callable[[Json], bool]) -> None:
    if any(map(unwanted, parent.get(key) or [])):
        parent[key] = list(itertools.filterfalse(unwanted, parent[key]))
        if not parent[key]:
            del parent[key]
