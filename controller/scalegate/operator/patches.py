"""The JSON patches that take a RayCluster from what is stored to what was decided."""

from collections.abc import Mapping
from typing import Any

from scalegate.contract import names
from scalegate.contract.gates import Gate, format_gates
from scalegate.kube.crd import GateShape
from scalegate.model.clusters import Cluster, Group

Patch = list[dict[str, Any]]


def gate_patch(
    cluster: Cluster,
    gates: Mapping[str, Gate],
    shape: GateShape,
    priorities: str = "",
    marks: Mapping[str, str | None] | None = None,
) -> Patch:
    """Empty when nothing is to change. With the shape NONE our entries are removed and none is added.

    `marks` are other annotations of ours to set, or with None to remove.
    """
    in_field = {name for name, gate in gates.items() if gate.is_kueues and shape is not GateShape.NONE}
    spec = [
        operation
        for index, group in enumerate(cluster.groups)
        for operation in _field(index, group, group.name in in_field, shape)
    ]
    wanted = {key: value for key, value in (marks or {}).items() if value != cluster.mark(key)}
    if priorities:
        wanted[names.PRIORITIES] = priorities
    stored = cluster.mark(names.GATES)
    # Compared as records, so that keys from another version of ours cause no write.
    gates_differ = gates != cluster.gates or (stored is not None and not gates)
    annotations = _annotations(
        cluster, {**wanted, names.GATES: format_gates(gates)} if gates_differ else wanted
    )
    if not spec and not annotations:
        return []
    # The generation covers the order of the groups, their replicas and other writers' gates, and unlike
    # the resourceVersion it does not move with KubeRay's status updates.
    unchanged = [_test("/metadata/generation", cluster.generation)] if spec or gates_differ else []
    return [_test("/metadata/uid", cluster.uid), *unchanged, *annotations, *spec]


def marks_patch(cluster: Cluster, marks: Mapping[str, str | None]) -> Patch:
    """Sets annotations of ours, or with None removes them. Empty when they are so already."""
    annotations = _annotations(
        cluster, {key: each for key, each in marks.items() if each != cluster.mark(key)}
    )
    return [_test("/metadata/uid", cluster.uid), *annotations] if annotations else []


def replicas_patch(cluster: Cluster, replicas: Mapping[str, int], marks: Mapping[str, str]) -> Patch:
    """For a stand-in, the patch is for its RayJob or RayService."""
    parent = None if cluster.exists else cluster.parent
    spec = cluster.spec_path.replace(".", "/") if parent else "spec"
    # Kueue admits by clearing `suspend`, which moves the generation. So an admitted cluster is never changed.
    return [
        _test("/metadata/uid", parent.uid if parent else cluster.uid),
        _test("/metadata/generation", cluster.generation),
        *_annotations(cluster, marks),
        *(
            _add(f"/{spec}/workerGroupSpecs/{index}/replicas", replicas[group.name])
            for index, group in enumerate(cluster.groups)
            if replicas[group.name] != group.replicas
        ),
    ]


def _field(index: int, group: Group, gated: bool, shape: GateShape) -> Patch:
    strategy = f"/spec/workerGroupSpecs/{index}/scaleStrategy"
    ours = [place for place, name in enumerate(group.scale_gate) if name == names.QUOTA_GATE]
    if not gated:
        if ours and len(ours) == len(group.scale_gate):
            return [{"op": "remove", "path": f"{strategy}/scaleGate"}]
        return [{"op": "remove", "path": f"{strategy}/scaleGate/{place}"} for place in reversed(ours)]
    if ours:
        return []
    entry = names.QUOTA_GATE if shape is GateShape.STRINGS else {"type": names.QUOTA_GATE}
    if group.scale_gate:
        return [_add(f"{strategy}/scaleGate/-", entry)]
    if group.has_scale_strategy:
        return [_add(f"{strategy}/scaleGate", [entry])]
    return [_add(strategy, {"scaleGate": [entry]})]


def _annotations(cluster: Cluster, wanted: Mapping[str, str | None]) -> Patch:
    """A test against null passes where the path is absent."""
    if wanted and cluster.marks is None:
        return [_test("/metadata/annotations", None), _add("/metadata/annotations", wanted)]
    patch = []
    for key, value in wanted.items():
        path = f"/metadata/annotations/{key.replace('/', '~1')}"
        patch.append(_test(path, cluster.mark(key)))
        patch.append({"op": "remove", "path": path} if value is None else _add(path, value))
    return patch


def _test(path: str, value: object) -> dict[str, Any]:
    return {"op": "test", "path": path, "value": value}


def _add(path: str, value: object) -> dict[str, Any]:
    return {"op": "add", "path": path, "value": value}
