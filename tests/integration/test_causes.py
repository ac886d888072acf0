"""Stock-outs and admission checks on the real scheduler and Kueue. The tests play the autoscaler."""

import pytest

from scalegate.contract.gates import ADMISSION_CHECK_FAILED, NO_CAPACITY
from scalegate.kube import kinds
from scalegate.policy import notices
from scalegate.sandbox import names
from tests.support.admission_checks import answer, create_check, open_checks
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only

ROOMY = {"reserved": 8, "spot": 8}


def gates(scene):
    return {name: (gate.reason, gate.allow) for name, gate in scene.gates().items()}


def say(scene, pod, source, reason):
    meta = pod["metadata"]
    about = {"apiVersion": "v1", "kind": "Pod", **{key: meta[key] for key in ("namespace", "name", "uid")}}
    event = {
        "involvedObject": about,
        "source": {"component": source},
        "reason": reason,
        "message": "no stock",
    }
    scene.client.create(
        kinds.CORE_EVENT, {"metadata": {"namespace": scene.namespace, "generateName": "hint-"}, **event}
    )


def without_node(scene):
    return [pod for pod in scene.pods() if not pod["spec"].get("nodeName")]


def test_a_stock_out_gates_and_only_a_node_clears_it(scene, stopped_controller):
    controller = stopped_controller.start("--unschedulable-after=4s")
    scene.nodes("reserved", 2)
    scene.queue(ROOMY)
    slow_pull = Group("reserved", priority=10, pods=names.PENDING)
    scene.start(scene.ray_cluster(slow_pull, Group("spot", priority=1)))
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.unschedulable() == {"reserved": 2}, "the scheduler's answer")
    for pod in without_node(scene):
        say(scene, pod, "cluster-autoscaler", "TriggeredScaleUp")
    scene.holds(lambda: not scene.gates(), 6, "the wait for nodes that are on their way")

    for pod in without_node(scene):
        say(scene, pod, "cluster-autoscaler", "FailedScaleUp")
    scene.wait_for(lambda: gates(scene) == {"reserved": (NO_CAPACITY, 2)}, "the gate")
    assert (scene.starting(), scene.scale_gates()) == ({"reserved": 2}, {})
    (event,) = scene.wait_for(lambda: scene.events(notices.GATED), "the Event")
    assert "cluster-autoscaler says: no stock" in event["note"]

    strategy = {"workersToDelete": [pod["metadata"]["name"] for pod in without_node(scene)]}
    changes = {"0/replicas": 2, "0/scaleStrategy": strategy, "1/replicas": 2}
    patch = [{"op": "add", "path": f"/spec/workerGroupSpecs/{at}", "value": v} for at, v in changes.items()]
    scene.patch(kinds.RAY_CLUSTER, "ray", patch)
    scene.wait_for(lambda: scene.reservation().get("reserved") == 2, "the quota to come back")
    (event,) = scene.wait_for(lambda: scene.events(notices.FELL_BACK), "the Event")
    assert "in spot while group reserved was held at 2" in event["note"]
    controller.restart()
    scene.holds(lambda: gates(scene) == {"reserved": (NO_CAPACITY, 2)}, 2, "the gate, beside free quota,")

    scene.nodes("reserved", 3)
    scene.wait_for(lambda: not scene.gates(), "the new Node to clear the gate")


@pytest.mark.parametrize("state", ["Retry", "Rejected"])
def test_a_failed_check_gates_a_group_in_pod_mode_until_one_passes(scene, controller, state):
    scene.queue(ROOMY, **create_check(scene, "reserved"))
    scene.start(scene.ray_cluster(mode="pod"))
    scene.scale({"reserved": 2})
    first, second = scene.wait_for(lambda: len(open_checks(scene)) == 2 and open_checks(scene), "the checks")
    answer(scene, first, "Ready")
    scene.wait_for(lambda: scene.admitted() == {"reserved": 1}, "the first pod")
    answer(scene, second, state)
    scene.wait_for(lambda: gates(scene) == {"reserved": (ADMISSION_CHECK_FAILED, 1)}, "the gate")
    scene.scale({"reserved": 1})
    scene.wait_for(lambda: len(scene.workloads()) == 2, "the withdrawn pod's Workload to go")
    assert (gates(scene), scene.scale_gates()) == ({"reserved": (ADMISSION_CHECK_FAILED, 1)}, {})

    scene.scale({"reserved": 2})
    answer(scene, *scene.wait_for(lambda: open_checks(scene), "the next check"), "Ready")
    scene.wait_for(lambda: not scene.gates(), "the gate to clear")


def test_a_check_that_stays_pending_gates_a_slice_before_it_can_fail(scene, stopped_controller):
    stopped_controller.start("--admission-check-after=3s")
    scene.queue(ROOMY, **create_check(scene, "reserved"))
    scene.apply(scene.ray_cluster(Group("reserved", priority=10, replicas=1), Group("spot", priority=1)))
    answer(scene, *scene.wait_for(lambda: open_checks(scene), "the first check"), "Ready")
    scene.wait_for(lambda: scene.ready() == {"reserved": 1} and not scene.gates(), "the start")
    running = {pod["metadata"]["uid"] for pod in scene.pods()}
    scene.scale({"reserved": 3})
    scene.wait_for(lambda: gates(scene) == {"reserved": (ADMISSION_CHECK_FAILED, 1)}, "the gate")

    scene.scale({"reserved": 1, "spot": 2})

    def passed():
        for workload in open_checks(scene):
            answer(scene, workload, "Ready")
        return scene.admitted() == {"reserved": 1, "spot": 2}

    scene.wait_for(passed, "the fallback")
    assert gates(scene) == {"reserved": (ADMISSION_CHECK_FAILED, 1)}
    assert running <= {pod["metadata"]["uid"] for pod in scene.pods()}
