"""A ResourceQuota holds a group back, with the real KubeRay and Kueue. The test plays the autoscaler."""

import pytest

from scalegate.contract.gates import RESOURCE_QUOTA_EXCEEDED
from scalegate.policy import notices
from scalegate.sandbox.reader import condition, is_true
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only

GREEN, RED = "example.com/green", "example.com/red"
GROUPS = (
    Group("reserved", priority=10, size={"cpu": 1, GREEN: 1}),
    Group("spot", priority=5, size={"cpu": 1, GREEN: 1}),
    Group("red", priority=1, size={"cpu": 1, RED: 1}),
)
AMPLE = {group.name: dict.fromkeys(group.size, 10) for group in GROUPS}


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_a_full_quota_gates_every_group_under_it_until_it_has_room(scene, controller, mode):
    scene.queue(AMPLE)
    scene.resource_quota({f"requests.{GREEN}": 2})
    scene.start(scene.ray_cluster(*GROUPS, mode=mode))
    scene.scale({"reserved": 4})
    held = {"reserved": 2, "spot": 0}
    scene.wait_for(lambda: scene.allowances() == held, "the gates")
    assert {gate.reason for gate in scene.gates().values()} == {RESOURCE_QUOTA_EXCEEDED}
    assert scene.scale_gates() == {}
    assert all(gate.pod_cost == () for gate in scene.gates().values()), "our arithmetic was the server's"

    scene.scale({"reserved": 2, "red": 2})
    scene.wait_for(lambda: scene.ready() == {"reserved": 2, "red": 2}, "the fallback")
    scene.wait_for(lambda: not is_true(scene.cluster(), "ReplicaFailure"), "KubeRay to be content")
    scene.holds(lambda: scene.allowances() == held, 1.5)
    assert controller.metric("scalegate_gate_causes", reason=RESOURCE_QUOTA_EXCEEDED) == 2
    assert any("ResourceQuota limit has 2 of 2" in each["note"] for each in scene.events(notices.GATED))

    scene.resource_quota({f"requests.{GREEN}": 3})
    scene.wait_for(lambda: not scene.gates(), "the clearing")
    scene.scale({"reserved": 3})
    scene.wait_for(lambda: scene.ready()["reserved"] == 3, "the replica for which there is room")
    assert controller.metric("scalegate_gates_raised_total") == 2


def test_a_pod_that_lacks_a_limit_which_the_quota_wants_is_a_mistake_and_gets_no_gate(scene, controller):
    scene.queue(AMPLE)
    unlimited = {"resources": {"requests": {"cpu": "1"}}, "name": "ray-worker", "image": scene.ray_image}
    careless = Group("spot", priority=5, spec={"template": {"spec": {"containers": [unlimited]}}})
    scene.start(scene.ray_cluster(careless, GROUPS[2], name="careless"))
    scene.resource_quota({"limits.memory": "100Gi"}, "stated")
    scene.scale({"spot": 1}, "careless")

    def told():
        return [each["note"] for each in scene.events(notices.MISCONFIGURED, "careless")]

    scene.wait_for(lambda: any("limits.memory" in note for note in told()), "an Event that names the mistake")
    scene.wait_for(lambda: is_true(scene.cluster("careless"), "ReplicaFailure"), "KubeRay's condition")
    assert "failed quota" in condition(scene.cluster("careless"), "ReplicaFailure")["message"]
    scene.holds(lambda: not scene.gates("careless"), 1)
