"""The extension's requests against a real API server, Kueue and KubeRay. The tests write the gates."""

import time

import pytest

from scalegate.contract import names
from scalegate.contract.gates import QUOTA_EXCEEDED, Gate, format_gates
from scalegate.experiment.standin import StandIn
from scalegate.kube.kinds import RAY_CLUSTER
from tests.support.chaos import Tripwire
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only

FOREIGN = "example.com/maintenance"


def test_a_withdrawal_keeps_a_gate_that_arrives_with_a_reordering_just_before_it(scene, backend):
    scene.queue()
    name = scene.start(scene.ray_cluster(mode="pod"))
    client = Tripwire(backend.kubeconfig)
    patches = []

    def meddle(path):
        if "rayclusters" not in path:
            return
        patches.append(path)
        if len(patches) == 2:
            reserved, spot = scene.cluster()["spec"]["workerGroupSpecs"]
            reserved["scaleStrategy"] = {"scaleGate": [{"type": FOREIGN}]}
            scene.patch(RAY_CLUSTER, name, {"spec": {"workerGroupSpecs": [spot, reserved]}})

    client.before_patch = lambda path, body: meddle(path)
    with StandIn(client, scene.namespace, name, interval=1) as ray:
        ray.gcs.set_actors(4)
        scene.wait_for(lambda: scene.gated() == scene.admitted() == {"reserved": 2}, "two held pods")
        record = format_gates({"reserved": Gate(2, QUOTA_EXCEEDED, time.time(), time.time() + 600)})
        scene.patch(RAY_CLUSTER, name, {"metadata": {"annotations": {names.GATES: record}}})
        scene.wait_for(lambda: ray.snapshot().pending == 0 and not scene.gated(), "the fallback")
    assert list(scene.replicas().items()) == [("spot", 2), ("reserved", 2)]
    assert scene.scale_gates() == {"reserved": (FOREIGN,)}
    assert len(patches) == 3  # the second was refused, and sent again


def test_stock_and_extended_stand_ins_run_side_by_side(scene):
    scene.queue({"big": 16, "small": 8})
    groups = Group("big", priority=10, size=8), Group("small", priority=1)
    for name in "ours", "stock":
        scene.start(scene.ray_cluster(*groups, name=name, mode="pod"))
    with (
        StandIn(scene.client, scene.namespace, "ours", interval=0.3) as ours,
        StandIn(scene.client, scene.namespace, "stock", interval=0.3, extension=False) as stock,
    ):
        for ray in ours, stock:
            ray.gcs.set_actors(1)
        scene.wait_for(lambda: ours.snapshot().placed and stock.snapshot().placed, "both actors")
        assert (ours.snapshot().placed, stock.snapshot().placed) == ({"big": 1}, {"small": 1})
        ours.restart()
        ours.gcs.set_actors(9)
        scene.wait_for(lambda: ours.snapshot().placed == {"big": 9}, "growth after a restart")
        assert scene.replicas("ours") == {"big": 2, "small": 0}
