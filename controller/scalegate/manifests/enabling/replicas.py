"""Raising `replicas` to `minReplicas`.

KubeRay starts `minReplicas` pods, but Kueue reserves quota for `replicas` and holds the others back.
Ray's autoscaler counts those as starting, so it never asks for them.
"""

from collections.abc import Iterator
from typing import Any

from scalegate.contract.fields import dig
from scalegate.manifests.enabling.record import Record
from scalegate.manifests.ray_objects import as_cluster, field_name
from scalegate.manifests.reading import Object


def raise_replicas(obj: Object, record: Record) -> Iterator[str]:
    """Yields a sentence for each group that it has changed."""
    for key, field, group in _groups(obj):
        replicas, least, most = (group.get(name) for name in ("replicas", "minReplicas", "maxReplicas"))
        if group.get("suspend") or any(type(n) is not int for n in (replicas, least, most) if n is not None):
            continue
        if least and (replicas or 0) < least and (most is None or least <= most):
            record.set_field(key, group, "replicas", least)
            was = "was not set, which means 0" if replicas is None else f"was {replicas}"
            yield (
                f"{field} {was}, and is now {least}, the minReplicas of group {group.get('groupName')}: "
                "Kueue would admit too few pods, and the rest would wait for ever"
            )


def restore_replicas(obj: Object, record: Record) -> Iterator[str]:
    if dig(obj, "metadata", "uid"):  # on a live object the number is the autoscaler's by now
        return
    for key, field, group in _groups(obj):
        if record.undo_field(key, group, "replicas", int):
            yield f"{field} is as you wrote it again; if that is below minReplicas, raise it"


def _groups(obj: Object) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for index, group in enumerate(dig(as_cluster(obj), "spec", "workerGroupSpecs") or []):
        field = field_name(obj, f"workerGroupSpecs[{index}].replicas")
        yield f"replicas/{group.get('groupName')}", field, group
