"""Excluded prefixes and transformations, on a Kueue that is configured with them."""

import json

import pytest

from tests.support.scene import Group

pytestmark = [pytest.mark.sandbox_only, pytest.mark.disruptive]

RESOURCES = {
    "excludeResourcePrefixes": ["example.com/nic"],
    "transformations": [
        {"input": "example.com/gpu", "strategy": "Replace", "outputs": {"example.com/credits": 5}}
    ],
}
GROUP = Group("reserved", size={"cpu": 1, "example.com/gpu": 2, "example.com/nic": 1})


@pytest.fixture(scope="module", autouse=True)
def configured_kueue(backend):
    before = backend.settings.kueue_config
    backend.restart("kueue", kueue_config={**before, "resources": RESOURCES})
    yield
    backend.restart("kueue", kueue_config=before)


@pytest.mark.parametrize(("mode", "told"), [("elastic", False), ("pod", False), ("elastic", True)])
def test_a_gate_follows_kueues_cost_and_not_the_templates(scene, stopped_controller, mode, told):
    stopped_controller.values = {"kueueConfig": json.dumps({"resources": RESOURCES})} if told else {}
    controller = stopped_controller.start()
    scene.queue({"reserved": {"cpu": 100, "example.com/credits": 29}})
    scene.start(scene.ray_cluster(GROUP, mode=mode))
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")
    scene.scale({"reserved": 2})
    scene.wait_for(lambda: scene.admitted() == {"reserved": 2} and not scene.gated(), "the allowance")
    gates = scene.gates()
    assert dict(gates["reserved"].pod_cost).get("example.com/credits") == (None if told else 10)

    controller.restart()
    scene.holds(lambda: scene.gates() == gates, 2)
    scene.set_quota("reserved", 30, resource="example.com/credits")
    scene.wait_for(
        lambda: controller.metric("scalegate_gate_changes_total", change="cleared"), "the clearing"
    )
