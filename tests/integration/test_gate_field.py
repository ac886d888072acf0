"""Writing `scaleGate` on a real API server."""

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations, worker_groups
from scalegate.contract.gates import QUOTA_EXCEEDED, Gate
from scalegate.kube.client import ApiError
from scalegate.kube.crd import GateShape, gate_shape
from scalegate.kube.kinds import CRD, RAY_CLUSTER, RAY_CLUSTER_CRD
from scalegate.model.clusters import parse_cluster
from scalegate.operator.patches import gate_patch
from scalegate.sandbox.builders import merged

GATES = {"reserved": Gate(2, QUOTA_EXCEEDED, 1_800_000_000, 1_800_000_060)}
STRATEGY = "/spec/workerGroupSpecs/0/scaleStrategy"
FOREIGN = "example.com/maintenance"


@pytest.fixture
def shape(backend):
    return gate_shape(backend.client.get(CRD, None, RAY_CLUSTER_CRD))


def field(shape, *gates):
    return {} if shape is GateShape.NONE else {"reserved": gates}


def entries(shape, *gates):
    return [gate if shape is GateShape.STRINGS else {"type": gate} for gate in gates]


def suspended(scene):
    obj = scene.ray_cluster(mode=None, cluster={"suspend": True})
    return scene.apply(merged(obj, {"metadata": {"annotations": None}}))


def test_the_field_is_repaired_and_another_writers_gate_is_left(scene, controller, shape):
    scene.queue()
    scene.start(scene.ray_cluster())
    scene.scale({"reserved": 4})
    gates = scene.wait_for(scene.gates, "the gate")
    assert scene.scale_gates() == field(shape, names.QUOTA_GATE)

    strategy = {"workersToDelete": [], "scaleGate": entries(shape, FOREIGN)}
    scene.patch(RAY_CLUSTER, "ray", [{"op": "replace", "path": STRATEGY, "value": strategy}])
    scene.wait_for(lambda: scene.scale_gates() == field(shape, FOREIGN, names.QUOTA_GATE), "the repair")
    assert scene.gates() == gates

    scene.patch(RAY_CLUSTER, "ray", {"metadata": {"annotations": {names.IGNORE: "true"}}})
    scene.wait_for(lambda: not scene.gates(), "an ignored cluster to lose our marks")
    scene.holds(lambda: not scene.gates() and scene.scale_gates() == field(shape, FOREIGN), 2)


def test_a_patch_fails_when_the_groups_were_reordered_and_the_next_is_right(scene, shape):
    stale = parse_cluster(suspended(scene))
    scene.patch(RAY_CLUSTER, "ray", {"spec": {"workerGroupSpecs": worker_groups(scene.cluster())[::-1]}})
    with pytest.raises(ApiError) as refused:
        scene.patch(RAY_CLUSTER, "ray", gate_patch(stale, GATES, shape))
    assert (refused.value.status, scene.gates(), scene.scale_gates()) == (422, {}, {})

    scene.patch(RAY_CLUSTER, "ray", gate_patch(parse_cluster(scene.cluster()), GATES, shape))
    assert (scene.gates(), scene.scale_gates()) == (GATES, field(shape, names.QUOTA_GATE))
    assert gate_patch(parse_cluster(scene.cluster()), GATES, shape) == []


def test_a_patch_never_overwrites_annotations_that_came_after_the_read(scene, shape):
    stale = parse_cluster(suspended(scene))
    scene.patch(RAY_CLUSTER, "ray", {"metadata": {"annotations": {"note": "mine"}}})
    with pytest.raises(ApiError):
        scene.patch(RAY_CLUSTER, "ray", gate_patch(stale, GATES, shape))
    assert annotations(scene.cluster()) == {"note": "mine"}


def test_a_patch_never_lands_on_a_new_cluster_of_the_same_name(scene, shape):
    stale = parse_cluster(suspended(scene))
    scene.delete(RAY_CLUSTER, "ray")
    scene.wait_for(lambda: not scene.cluster(), "the deletion")
    suspended(scene)
    with pytest.raises(ApiError):
        scene.patch(RAY_CLUSTER, "ray", gate_patch(stale, GATES, shape))
