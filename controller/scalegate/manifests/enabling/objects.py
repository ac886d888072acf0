"""Turning the extension on and off in one RayCluster, RayJob or RayService, given as a plain dict."""

import math
from collections.abc import Callable
from typing import Any

from scalegate.contract import names, room
from scalegate.contract.fields import FieldError, Json, annotations, dig, runs_extension, shown, worker_groups
from scalegate.contract.idle import SECONDS_FIELD, idle_setting
from scalegate.contract.priorities import format_priorities, parse_priorities
from scalegate.contract.settings import settings_of
from scalegate.manifests.enabling.priorities import priorities_in_fields, priorities_to_save
from scalegate.manifests.enabling.record import ADDED, CHANGED, Record, annotate
from scalegate.manifests.enabling.replicas import raise_replicas, restore_replicas
from scalegate.manifests.enabling.versions import has_no_priority_field, version_warnings
from scalegate.manifests.ray_objects import CLUSTER_SPEC, as_cluster, check_fields, field_name
from scalegate.manifests.reading import Object
from scalegate.manifests.shipping.command import PLAIN_START, add_script, remove_script
from scalegate.manifests.shipping.volume import mount_extension, unmount_extension
from scalegate.model.start_command import OWN_COMMAND, OWN_COMMAND_MEND

Warn = Callable[[str], object]

_HEAD_POD = ("headGroupSpec", "template", "spec")
_ON_REFUSAL = ("wait", "fall-back")


class Unsuitable(FieldError):
    """The object is valid, but the extension cannot be switched in it."""


def enable(
    obj: Json,
    *,
    idle_seconds: float | None = None,
    idle_action: str | None = None,
    warn: Warn = lambda _: None,
    on_refusal: str | None = None,
    return_after: float | None = None,
    borrowing: str | None = None,
) -> Object:
    """A copy with the extension on. Its namespace also needs `bundle.config_map`. Raises FieldError."""
    result = _checked_copy(obj)
    _check_suitable(result)
    record = Record.of(result)
    _add_extension(result, record)
    for warning in (*version_warnings(result), *raise_replicas(result, record)):
        warn(warning)
    _save_priorities(result, record, warn)
    _set_idle(result, record, idle_seconds, idle_action, warn)
    if on_refusal is not None:
        if on_refusal not in _ON_REFUSAL:
            raise FieldError(names.ON_REFUSAL, f"{shown(on_refusal)} is not known", "use wait or fall-back")
        record.set_annotation(result, names.ON_REFUSAL, on_refusal)
    _set_room(result, record, return_after, borrowing)
    if record.added or record.changed:
        record.keep_blank(obj.get("metadata") or {}, "annotations", {})
    record.write_on(result)
    return result


def disable(obj: Json, *, warn: Warn = lambda _: None) -> Object:
    """A copy without what `enable` added, and with the values back that it replaced. Raises FieldError."""
    result = _checked_copy(obj)
    record = Record.of(result)
    _remove_extension(result, record)
    for warning in restore_replicas(result, record):
        warn(warning)
    for name, text in record.undo_annotations(result):
        if name == names.PRIORITIES:
            _keep_only_copies(result, text)
    annotate(result, ADDED, None)
    annotate(result, CHANGED, None)
    record.restore_blank(result.get("metadata") or {}, "annotations")
    idle_field = dig(as_cluster(result), *SECONDS_FIELD.split("."))
    if names.IDLE_SECONDS in annotations(result) or idle_field is not None:
        warn("your own idle termination setting stays, and a running head pod still acts on it")
    return result


def _add_extension(obj: Object, record: Record) -> None:
    spec = as_cluster(obj)["spec"]
    pod = dig(spec, *_HEAD_POD)
    record.keep_blank(spec, "autoscalerOptions", {})
    options = spec["autoscalerOptions"] = spec.get("autoscalerOptions") or {}
    record.keep_blank(options, "args", [], [PLAIN_START], [f"{PLAIN_START}\n"])
    record.keep_blank(options, "volumeMounts", [])
    record.keep_blank(pod, "volumes", [])
    if not add_script(options) and not runs_extension({"spec": spec}):
        raise Unsuitable(field_name(obj, "autoscalerOptions.args"), OWN_COMMAND, OWN_COMMAND_MEND)
    try:
        mount_extension(pod, options)
    except FieldError as error:
        raise error.at(field_name(obj, f"autoscalerOptions.{error.field}")) from None


def _remove_extension(obj: Object, record: Record) -> None:
    spec = as_cluster(obj)["spec"] or {}
    pod, options = dig(spec, *_HEAD_POD) or {}, spec.get("autoscalerOptions") or {}
    was_set = bool(options)
    remove_script(options)
    if runs_extension({"spec": spec}):
        raise Unsuitable(
            field_name(obj, "autoscalerOptions"), "your own command starts the extension", "edit it by hand"
        )
    unmount_extension(pod, options)
    record.restore_blank(options, "args")
    record.restore_blank(options, "volumeMounts")
    record.restore_blank(pod, "volumes")
    if was_set and not options:
        del spec["autoscalerOptions"]
    record.restore_blank(spec, "autoscalerOptions")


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


def _save_priorities(obj: Object, record: Record, warn: Warn) -> None:
    saved = parse_priorities(annotations(obj).get(names.PRIORITIES))
    priorities = priorities_to_save(obj)
    groups = {group["groupName"] for group in worker_groups(as_cluster(obj))}
    for name in sorted(saved.keys() - groups):
        warn(f"{names.PRIORITIES} names {shown(name)}, which is no worker group; correct or remove it")
    if not priorities and len(groups) > 1:
        erased = " (Kueue erases the field on admission)" if dig(obj, "metadata", "uid") else ""
        mend = "set priority on the groups"
        if has_no_priority_field(obj):
            mend = f"add the annotation {names.PRIORITIES}, like reserved=10,spot=1"
        warn(f"no worker group has a priority{erased}, so none is preferred; {mend}")
    if priorities != saved:
        record.set_annotation(obj, names.PRIORITIES, format_priorities(priorities))


def _keep_only_copies(obj: Object, undone: str) -> None:
    """An entry that no field repeats is the only copy of that priority, and stays."""
    fields = priorities_in_fields(obj)
    own = parse_priorities(annotations(obj).get(names.PRIORITIES))
    kept = own | {group: each for group, each in parse_priorities(undone).items() if group not in fields}
    if kept != own:
        annotate(obj, names.PRIORITIES, format_priorities(kept))


def _set_room(obj: Object, record: Record, seconds: float | None, borrowing: str | None) -> None:
    """Each value is read back, which raises for one that both halves would refuse."""
    if seconds is not None:
        record.set_annotation(obj, names.RETURN_AFTER, f"{seconds:.15g}")
        room.return_after(settings_of(obj))
    if borrowing is not None:
        record.set_annotation(obj, names.BORROWING, borrowing)
        room.borrows_last(settings_of(obj))


def _set_idle(obj: Object, record: Record, seconds: float | None, action: str | None, warn: Warn) -> None:
    asked = {names.IDLE_SECONDS: None if seconds is None else f"{seconds:.15g}", names.IDLE_ACTION: action}
    for name, text in asked.items():
        if text is not None:
            record.set_annotation(obj, name, text)
    try:
        setting = idle_setting(as_cluster(obj))
    except FieldError as error:
        if any(asked.values()):
            raise
        warn(f"idle termination is off: {error}")
        return
    if setting is None and action is not None:
        raise FieldError(names.IDLE_SECONDS, "is not set, so no action follows", "add --idle-termination")
    if setting and seconds is not None and not math.isclose(setting.seconds, seconds):
        field = field_name(obj, SECONDS_FIELD.removeprefix("spec."))
        raise FieldError(field, "is set, and wins over --idle-termination", "change or remove the field")
    if setting and obj["kind"] != "RayCluster":
        warn(f"a {obj['kind']}'s cluster is never ended for being idle, whatever the setting")
