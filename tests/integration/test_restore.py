"""etcd is restored from a snapshot under a running controller."""

import pytest

from scalegate.kube.kinds import LOCAL_QUEUE
from tests.support.restore import snapshot_etcd

pytestmark = [pytest.mark.sandbox_only, pytest.mark.disruptive]


def test_the_controller_follows_the_cluster_back_without_a_restart(scene, stopped_controller):
    controller = stopped_controller.start("--retry-after=10m")
    scene.queue({"reserved": 2, "spot": 0})
    scene.start(scene.ray_cluster(mode="pod"))
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")
    restore = snapshot_etcd(scene.backend)

    # All of this is lost: a higher quota, the clearing, and a Workload that would hold quota for ever.
    for number in range(300):  # so that the restored etcd stays below the versions that the controller knows
        scene.patch(LOCAL_QUEUE, "main", {"metadata": {"labels": {"change": str(number)}}})
    scene.set_quota("reserved", 9)
    scene.neighbour("reserved", 3)
    scene.wait_for(lambda: not scene.gates(), "the clearing")
    scene.wait_for(lambda: controller.metric("scalegate_gated_groups") == 0, "the controller to see that")
    restore()

    scene.wait_for(
        lambda: controller.is_ready() and controller.metric("scalegate_gated_groups"), "a new view"
    )
    assert scene.allowances() == {"reserved": 2}
    scene.set_quota("reserved", 5)
    scene.wait_for(lambda: not scene.gates(), "the gate to be cleared again")
    scene.scale({"reserved": 8})
    scene.wait_for(lambda: scene.allowances() == {"reserved": 5}, "a new gate")
    assert controller.log.count("gone back to an older state") == 1
    assert "Traceback" not in controller.log
