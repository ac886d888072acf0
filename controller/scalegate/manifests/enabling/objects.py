"""Turning the extension on and off in one RayCluster, RayJob or RayService, given as a plain dict."""

import math
from collections.abc import Callable
from typing import Any

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, dig, runs_extension, shown, worker_groups
from scalegate.contract.idle import SECONDS_FIELD, idle_setting
from scalegate.contract.priorities import format_priorities, parse_priorities
from scalegate.manifests.autoscaler_version import (
    V2_VARIABLE,
    kuberay_sees_v2,
    ray_has_priorities,
    variable_selects_v1,
)
from scalegate.manifests.enabling.priorities import priorities_in_fields, priorities_to_save
from scalegate.manifests.ray_objects import CLUSTER_SPEC, as_cluster, check_fields, field_name
from scalegate.manifests.reading import Object
from scalegate.manifests.shipping.command import START_VARIABLE, add_script, remove_script
from scalegate.manifests.shipping.volume import mount_extension, unmount_extension

Warn = Callable[[str], object]

# Lists the settings that `enable` added and a user might have written too, so that `disable` spares theirs.
ADDED = "scalegate.dev/added-by-enable"

_HEAD_POD = ("headGroupSpec", "template", "spec")


class Unsuitable(FieldError):
    """The object is valid, but the extension cannot be switched in it."""


def enable(
    obj: Json,
    *,
    idle_seconds: float | None = None,
    idle_action: str | None = None,
    warn: Warn = lambda _: None,
) -> Object:
    """A copy with the extension on. Its namespace also needs `bundle.config_map`. Raises FieldError."""
    result = _checked_copy(obj)
    _check_suitable(result)
    spec = as_cluster(result)["spec"]
    options = _ensure(spec, "autoscalerOptions", {})
    if not add_script(options) and not runs_extension({"spec": spec}):
        raise Unsuitable(
            field_name(obj, "autoscalerOptions.args"),
            "the autoscaler has a command of your own",
            f"remove it, or make it a shell script that starts Ray's through ${START_VARIABLE}",
        )
    try:
        mount_extension(dig(spec, *_HEAD_POD), options)
    except FieldError as error:
        raise error.at(field_name(obj, f"autoscalerOptions.{error.field}")) from None
    _check_versions(result, warn)
    added = [*_save_priorities(result, warn), *_set_idle(result, idle_seconds, idle_action, warn)]
    if added:
        _annotate(result, ADDED, ",".join(sorted({*_added(result), *map(_short, added)})))
    return result


def disable(obj: Json, *, warn: Warn = lambda _: None) -> Object:
    """A copy without what `enable` added. Raises FieldError."""
    result = _checked_copy(obj)
    cluster = as_cluster(result)
    options = dig(cluster, "spec", "autoscalerOptions") or {}
    was_set = bool(options)
    remove_script(options)
    if runs_extension(cluster):
        raise Unsuitable(
            field_name(obj, "autoscalerOptions"), "your own command starts the extension", "edit it by hand"
        )
    unmount_extension(dig(cluster, "spec", *_HEAD_POD) or {}, options)
    added = _added(result)
    if was_set and not options:
        del cluster["spec"]["autoscalerOptions"]
    if _short(names.PRIORITIES) in added:
        _forget_priorities(result)
    for name in (names.IDLE_SECONDS, names.IDLE_ACTION):
        if _short(name) in added:
            _annotate(result, name, None)
    _annotate(result, ADDED, None)
    if names.IDLE_SECONDS in annotations(result) or dig(cluster, *SECONDS_FIELD.split(".")) is not None:
        warn("your own idle termination setting stays, and a running head pod still acts on it")
    return result


def _checked_copy(obj: Json) -> Object:
    check_fields(obj)
    return {key: _unshared(value) for key, value in obj.items()}


def _unshared(value: Any) -> Any:
    """Unlike deepcopy, this parts a head and a worker that were built from one template."""
    if isinstance(value, dict):
        return {key: _unshared(each) for key, each in value.items()}
    return [_unshared(each) for each in value] if isinstance(value, list) else value


def _check_suitable(obj: Object) -> None:
    if obj["apiVersion"] != "ray.io/v1":
        raise Unsuitable(
            "apiVersion", f"{shown(obj['apiVersion'])} has no autoscaler command", "use ray.io/v1"
        )
    if dig(obj, "spec", "clusterSelector"):
        raise Unsuitable("spec.clusterSelector", "the job runs on an existing cluster", "enable that cluster")
    for owner in dig(obj, "metadata", "ownerReferences") or []:
        if obj["kind"] == "RayCluster" and str(owner.get("kind")) in CLUSTER_SPEC:
            parent = f"{owner['kind']} {shown(owner.get('name'))}"
            raise Unsuitable(
                "metadata.ownerReferences", f"{parent} writes this cluster", "enable that instead"
            )
    spec = as_cluster(obj)["spec"]
    if not dig(spec, *_HEAD_POD):
        raise FieldError(field_name(obj, ".".join(_HEAD_POD)), "is missing", "add the head pod's template")
    if not spec.get("enableInTreeAutoscaling"):
        # Not ours to turn on: the autoscaler would shrink a cluster of fixed size to minReplicas.
        raise Unsuitable(field_name(obj, "enableInTreeAutoscaling"), "autoscaling is off", "set it to true")


def _ensure(parent: Object, key: str, empty: Any) -> Any:
    if parent.get(key) is None:
        parent[key] = empty
    return parent[key]


def _annotate(obj: Object, name: str, text: str | None) -> None:
    if text is not None:
        _ensure(_ensure(obj, "metadata", {}), "annotations", {})[name] = text
    elif name in annotations(obj):
        del obj["metadata"]["annotations"][name]
        if not annotations(obj):
            del obj["metadata"]["annotations"]


def _short(name: str) -> str:
    return name.rpartition("/")[2]


def _added(obj: Json) -> set[str]:
    return set(filter(None, (annotations(obj).get(ADDED) or "").split(",")))


def _save_priorities(obj: Object, warn: Warn) -> list[str]:
    saved = parse_priorities(annotations(obj).get(names.PRIORITIES))
    priorities = priorities_to_save(obj)
    groups = {group["groupName"] for group in worker_groups(as_cluster(obj))}
    for name in sorted(saved.keys() - groups):
        warn(f"{names.PRIORITIES} names {shown(name)}, which is no worker group; correct or remove it")
    if not priorities and len(groups) > 1:
        erased = " (Kueue erases the field on admission)" if dig(obj, "metadata", "uid") else ""
        warn(f"no worker group has a priority{erased}, so none is preferred; set priority on the groups")
    if priorities == saved:
        return []
    _annotate(obj, names.PRIORITIES, format_priorities(priorities))
    return [names.PRIORITIES]


def _forget_priorities(obj: Object) -> None:
    """An entry that no field repeats is the only copy of that priority, and stays."""
    fields = priorities_in_fields(obj)
    saved = parse_priorities(annotations(obj).get(names.PRIORITIES))
    kept = {group: priority for group, priority in saved.items() if group not in fields}
    _annotate(obj, names.PRIORITIES, format_priorities(kept) or None)


def _set_idle(obj: Object, seconds: float | None, action: str | None, warn: Warn) -> list[str]:
    asked = {names.IDLE_SECONDS: None if seconds is None else f"{seconds:.15g}", names.IDLE_ACTION: action}
    added = [name for name, text in asked.items() if text is not None and name not in annotations(obj)]
    for name, text in asked.items():
        if text is not None:
            _annotate(obj, name, text)
    try:
        setting = idle_setting(as_cluster(obj))
    except FieldError as error:
        if any(asked.values()):
            raise
        warn(f"idle termination is off: {error}")
        return []
    if setting is None and action is not None:
        raise FieldError(names.IDLE_SECONDS, "is not set, so no action follows", "add --idle-termination")
    if setting and seconds is not None and not math.isclose(setting.seconds, seconds):
        field = field_name(obj, SECONDS_FIELD.removeprefix("spec."))
        raise FieldError(field, "is set, and wins over --idle-termination", "change or remove the field")
    if setting and obj["kind"] != "RayCluster":
        warn(f"a {obj['kind']}'s cluster is never ended for being idle, whatever the setting")
    return added


def _check_versions(obj: Object, warn: Warn) -> None:
    cluster = as_cluster(obj)
    field = field_name(obj, "autoscalerOptions.version")
    off = "selects autoscaler v1, so fallback and idle termination are off"
    if cluster["spec"]["autoscalerOptions"].get("version") == "v1":
        warn(f"{field} {off}; set it to v2")
    elif variable_selects_v1(cluster):
        warn(f"the head's {V2_VARIABLE} {off}; remove the variable")
    if priorities_in_fields(obj) and not (ray_has_priorities(cluster) and kuberay_sees_v2(cluster)):
        warn(f"KubeRay accepts priority only with {field}: v2 and a rayVersion of 2.56 or later; set both")
