"""Node objects for the real scheduler. No machine stands behind them: every pod runs on this one."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scalegate.contract.fields import Json, dig
from scalegate.sandbox import names

_ROOMY = {"cpu": "1M", "memory": "100Ti", "ephemeral-storage": "100Ti", "pods": "100k"}


def node(name: str, labels: Mapping[str, str], size: Mapping[str, str], taints: Sequence[Json] = ()) -> Any:
    """A Node that is Ready. It has plenty of the standard resources that `size` leaves out."""
    standard = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    resources = {**_ROOMY, **size}
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**standard, **labels}},
        "spec": {"taints": list(taints)},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [ready]},
    }


def roomy_node(labels: Mapping[str, str], resources: Sequence[str] = ()) -> Any:
    """One that never fills up. Equal arguments give the same name."""
    size = dict.fromkeys({"nvidia.com/gpu", *resources} - _ROOMY.keys(), "100Ti")
    digest = hashlib.sha256(json.dumps([labels, size], sort_keys=True).encode()).hexdigest()
    return node(f"roomy-{digest[:10]}", labels, size)


def roomy_nodes_for(pod: Json) -> Iterator[Any]:
    """Nodes with the labels and the resources that the pod asks for, unless it asks for a sized pool."""
    spec = pod["spec"]
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    resources = [name for each in containers for name in dig(each, "resources", "requests") or {}]
    required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    for term in dig(required, "nodeSelectorTerms") or [{}]:
        labels = dict(_labels_meeting(term)) | spec.get("nodeSelector", {})
        if not any(value.startswith(names.SIZED) for value in labels.values()):
            yield roomy_node(labels, resources)


def _labels_meeting(term: Json) -> Iterator[tuple[str, str]]:
    """NotIn and DoesNotExist are met by leaving the label out."""
    for expression in term.get("matchExpressions", []):
        key, operator = expression["key"], expression["operator"]
        first = expression.get("values", ["yes"])[0]
        if operator in ("In", "Exists"):
            yield key, first
        elif operator in ("Gt", "Lt") and first.isdecimal():
            yield key, str(int(first) + (1 if operator == "Gt" else -1))
