"""What the webhook changes in a head pod and in a Ray object, as JSON patches. Pure.

Only the pod gets the extension. KubeRay hashes a Ray object's spec and GitOps compares it, so a change there
could recreate every pod, or show as drift.
"""

import copy
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, dig, starts_extension
from scalegate.contract.injection import AUTOSCALER_CONTAINER, INJECTED_CONFIG_MAP
from scalegate.contract.priorities import format_priorities, parse_priorities
from scalegate.manifests.enabling.priorities import priorities_to_save
from scalegate.manifests.ray_objects import as_cluster, check_fields
from scalegate.manifests.shipping.command import SCRIPT, add_script
from scalegate.manifests.shipping.volume import mount_extension
from scalegate.model.start_command import OWN_COMMAND, OWN_COMMAND_MEND, START_VARIABLE, is_stock

Patch = list[dict[str, Any]]

_ALL_ANNOTATIONS_BYTES = 256 * 1024  # the API server refuses an object with more


def extension_patch(pod: Json) -> Patch:
    """Empty if the pod has no autoscaler, or has the extension already. Raises FieldError."""
    containers = dig(pod, "spec", "containers") or []
    index = next((at for at, each in enumerate(containers) if each["name"] == AUTOSCALER_CONTAINER), None)
    if index is None or starts_extension(containers[index]):
        return []
    before = containers[index]
    if not before.get("command"):  # KubeRay's always has one, so this is a user's sidecar of the same name
        return []
    container, spec = copy.deepcopy(before), {"volumes": copy.deepcopy(pod["spec"].get("volumes"))}
    _start_through_variable(container)
    if not add_script(container):
        raise FieldError("autoscalerOptions.args", OWN_COMMAND, OWN_COMMAND_MEND)
    try:
        mount_extension(spec, container, INJECTED_CONFIG_MAP)
    except FieldError as error:
        raise error.at("autoscalerOptions.volumeMounts") from None
    changed = {key: value for key, value in container.items() if value != before.get(key)}
    return [
        {"op": "add", "path": "/spec/volumes", "value": spec["volumes"]},
        *({"op": "add", "path": f"/spec/containers/{index}/{key}", "value": changed[key]} for key in changed),
    ]


def _start_through_variable(container: dict[str, Any]) -> None:
    """KubeRay gives its command both as the one argument and in a variable. Our script needs the variable."""
    args = container.get("args") or []
    if not (args and is_stock(container.get("command") or [], args)):
        return
    container["args"] = [SCRIPT]
    env = container.get("env") or []
    variable = {"name": START_VARIABLE, "value": args[0]}
    if variable not in env:  # a KubeRay before 1.7, or a user has written the command out
        container["env"] = [*(each for each in env if each["name"] != START_VARIABLE), variable]


def priorities_patch(obj: Json) -> Patch:
    """Saves the priorities of a RayCluster, RayJob or RayService. Raises FieldError."""
    check_fields(obj)  # the API server validates only after the webhooks
    if not dig(as_cluster(obj), "spec", "enableInTreeAutoscaling"):
        return []
    priorities = priorities_to_save(obj)
    if priorities == parse_priorities(annotations(obj).get(names.PRIORITIES)):
        return []
    return annotation_patch(obj, names.PRIORITIES, format_priorities(priorities))


def annotation_patch(obj: Json, name: str, value: str) -> Patch:
    """Empty where one more annotation would make the API server refuse the object."""
    present = annotations(obj)
    size = sum(len(f"{key}{text}".encode(errors="replace")) for key, text in {**present, name: value}.items())
    if size > _ALL_ANNOTATIONS_BYTES:
        return []
    if not present:
        return [{"op": "add", "path": "/metadata/annotations", "value": {name: value}}]
    return [{"op": "add", "path": f"/metadata/annotations/{name.replace('/', '~1')}", "value": value}]
