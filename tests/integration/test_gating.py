"""The controller against real Kueue and KubeRay. The tests play the autoscaler by scaling by hand."""

import pytest

from scalegate.contract import names


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_a_gate_holds_after_the_trim_and_clears_when_quota_frees(scene, controller, mode):
    scene.queue()
    scene.start(scene.ray_cluster(mode=mode))
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")
    gate = scene.gates()["reserved"]
    assert names.QUOTA_GATE in scene.scale_gates()["reserved"]

    scene.scale({"reserved": 2, "spot": 2})
    scene.wait_for(lambda: scene.admitted() == {"reserved": 2, "spot": 2}, "the trimmed request")
    scene.holds(lambda: scene.gates() == {"reserved": gate}, 3)

    scene.set_quota("reserved", 3)
    scene.wait_for(lambda: not scene.gates(), "the gate to clear")
    assert controller.metric("scalegate_gate_changes_total", change="lifted") == 0
