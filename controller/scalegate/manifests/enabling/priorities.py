"""The priorities that go into the annotation, since Kueue erases the groups' own fields."""

import json

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, shown, worker_groups
from scalegate.contract.priorities import field_priorities, parse_priorities
from scalegate.manifests.ray_objects import as_cluster, check_fields, field_name

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def priorities_to_save(obj: Json) -> dict[str, int]:
    """Of a RayCluster, RayJob or RayService: its annotation, under its non-zero fields. Raises FieldError."""
    saved = parse_priorities(annotations(obj).get(names.PRIORITIES))
    return (saved | priorities_in_fields(obj)) or _applied_priorities(obj)


def priorities_in_fields(obj: Json) -> dict[str, int]:
    for index, group in enumerate(worker_groups(as_cluster(obj))):
        name = group.get("groupName") or ""
        if not name or (group.get("priority") and any(each in ",=" or each.isspace() for each in name)):
            field = field_name(obj, f"workerGroupSpecs[{index}].groupName")
            raise FieldError(field, f"{shown(name)} is not a group name", "use letters, digits and dashes")
    return field_priorities(as_cluster(obj))


def _applied_priorities(obj: Json) -> dict[str, int]:
    """Kueue has erased a running cluster's priorities, but `kubectl apply` left a copy of the user's file."""
    try:
        applied = {**json.loads(annotations(obj)[_LAST_APPLIED]), "kind": obj["kind"]}
        check_fields(applied)
        return priorities_in_fields(applied)
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}
