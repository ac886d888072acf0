"""Both halves against the causes other than quota, with the real scheduler, Kueue and KubeRay."""

import pytest

from scalegate.autoscaler import decision
from scalegate.autoscaler.api import MERGE_PATCH
from scalegate.contract.gates import ADMISSION_CHECK_FAILED, NO_CAPACITY, RESOURCE_QUOTA_EXCEEDED
from scalegate.demo.narrator import Narrator
from scalegate.demo.stage import Stage
from scalegate.experiment.standin import StandIn
from scalegate.kube.kinds import RAY_CLUSTER, WORKLOAD, Kind
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping import bundle
from scalegate.sandbox.builders import manifest
from scalegate.sandbox.reader import is_true
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only

CHECK = Kind(WORKLOAD.api_version, "AdmissionCheck", "admissionchecks", False)
# Only reserved pods ask for it, so that a ResourceQuota on it leaves spot alone.
SEAT = "example.com/seat"
SIZE = {"cpu": 1, SEAT: 1}
RESERVED = Group("reserved", priority=10, size=SIZE, max=40)
SPOT = Group("spot", priority=1, max=40)
QUOTAS = {"reserved": {"cpu": 40, SEAT: 40}, "spot": 40}
OFTEN = {"autoscalerOptions": {"env": [{"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}]}}


def gates(scene):
    return {name: (gate.allow, gate.reasons) for name, gate in scene.gates().items()}


def charged(scene, **workers):
    scene.wait_for(lambda: scene.reservation().items() >= workers.items(), f"Kueue to charge for {workers}")


@pytest.mark.live_ray
@pytest.mark.parametrize("mode", ["elastic", pytest.param("pod", marks=pytest.mark.long)])
def test_live_work_falls_back_from_a_stock_out_and_then_from_a_resource_quota(
    scene, stopped_controller, mode
):
    stopped_controller.start("--unschedulable-after=3s", "--retry-after=30m", wait=False)
    scene.nodes("reserved", 2, SIZE)
    scene.queue(QUOTAS)
    scene.apply(bundle.config_map())
    with Stage(scene.backend, scene, Narrator()) as stage:
        scene.start(enable(scene.ray_cluster(RESERVED, SPOT, mode=mode, real=True, cluster=OFTEN)))
        driver = stage.connect("ray")

        def four_more_end_in(each):
            workers = {"reserved": each, "spot": each}
            driver.add_actors(4)
            stage.wait_for(lambda: driver.answers() == workers, f"answers from {workers}")
            scene.wait_for(lambda: scene.ready() == scene.replicas() == workers, f"exactly {workers}")
            charged(scene, **workers)

        four_more_end_in(2)
        assert (gates(scene), scene.scale_gates()) == ({"reserved": (2, (NO_CAPACITY,))}, {})

        scene.resource_quota({f"requests.{SEAT}": 4})
        scene.nodes("reserved", 6, SIZE)
        scene.wait_for(lambda: not scene.gates(), "the new Nodes to clear the gate")
        four_more_end_in(4)
        assert (gates(scene), scene.scale_gates()) == ({"reserved": (4, (RESOURCE_QUOTA_EXCEEDED,))}, {})

    had_node = {pod.name for pod in stage.pods.versions() if is_true(pod.obj, "PodScheduled")}
    assert had_node == {scene.head(), *(pod["metadata"]["name"] for pod in scene.pods())}


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_thirty_replicas_under_a_resource_quota_for_two(scene, stopped_controller, mode):
    stopped_controller.start("--retry-after=30m")
    scene.nodes("reserved", 2, SIZE)
    scene.queue(QUOTAS)
    scene.resource_quota({f"requests.{SEAT}": 2})
    name = scene.start(scene.ray_cluster(RESERVED, SPOT, mode=mode))
    with StandIn(scene.client, scene.namespace, name, interval=0.5) as ray:
        ray.gcs.set_actors(30)
        workers = {"reserved": 2, "spot": 28}
        scene.wait_for(lambda: ray.snapshot().placed == workers, f"work on {workers}", 120)
        assert (scene.replicas(), ray.snapshot().lost, ray.snapshot().ever_infeasible) == (workers, 0, False)
    charged(scene, **workers)


def test_pods_wait_for_nodes_while_spot_is_full_and_one_that_gets_its_node_last_is_kept(
    scene, stopped_controller, monkeypatch
):
    stopped_controller.start("--unschedulable-after=2s")
    scene.nodes("reserved", 2, SIZE)
    scene.queue(QUOTAS)
    name = scene.start(scene.ray_cluster(RESERVED, Group("spot", priority=1, max=0)))
    withdrawals, kept = decision.withdrawals, []

    def node_comes_after_the_decision(*arguments, **facts):
        if (decided := withdrawals(*arguments, **facts)) and not kept:
            scene.nodes("reserved", 3, SIZE)
            scene.wait_for(lambda: scene.unschedulable() == {"reserved": 1}, "the scheduler to use the Node")
            kept.extend(pod["metadata"]["name"] for pod in scene.pods() if pod["spec"].get("nodeName"))
        return decided

    monkeypatch.setattr(decision, "withdrawals", node_comes_after_the_decision)
    with StandIn(scene.client, scene.namespace, name, interval=0.5) as ray:
        ray.gcs.set_actors(4)
        scene.wait_for(lambda: gates(scene) == {"reserved": (2, (NO_CAPACITY,))}, "the gate")
        loops = ray.loops
        scene.wait_for(lambda: ray.loops >= loops + 3, "three loops")
        assert (scene.unschedulable(), kept) == ({"reserved": 2}, [])

        room = [{"op": "replace", "path": "/spec/workerGroupSpecs/1/maxReplicas", "value": 2}]
        scene.patch(RAY_CLUSTER, name, room)
        scene.wait_for(lambda: not ray.snapshot().pending and not scene.unschedulable(), "the fallback")
        assert (len(kept), ray.snapshot().lost, scene.replicas()["reserved"]) == (3, 0, 3)
        assert [pod["metadata"]["name"] for pod in scene.pods(group="reserved")] == kept


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_pods_behind_an_admission_check_that_never_answers_move(scene, stopped_controller, mode):
    def set_status(kind, namespace, name, status):
        path = f"{kind.path(namespace, name)}/status"
        scene.client.request("PATCH", path, {"status": status}, content_type=MERGE_PATCH)

    def pass_checks_that_need_no_reserved_node():
        for each in scene.workloads():
            checks = each.get("status", {}).get("admissionChecks", [])
            needed = any(
                one["name"] in ("reserved", "main") and one["count"] for one in each["spec"]["podSets"]
            )
            if checks and checks[0]["state"] == "Pending" and not needed:
                passed = {"admissionChecks": [checks[0] | {"state": "Ready"}]}
                set_status(WORKLOAD, scene.namespace, each["metadata"]["name"], passed)
        return True

    def until(condition, what):
        scene.wait_for(lambda: pass_checks_that_need_no_reserved_node() and condition(), what, 40)

    stopped_controller.start("--admission-check-after=3s")
    check = scene.unique("nodes")
    scene.apply(manifest(CHECK, check, {"controllerName": "example.com/this-test"}))
    active = {"type": "Active", "status": "True", "reason": "Ready", "message": ""}
    set_status(CHECK, None, check, {"conditions": [active | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]})
    rule = {"name": check, "onFlavors": [scene.unique("reserved")]}
    scene.queue({"reserved": 8, "spot": 8}, admissionChecksStrategy={"admissionChecks": [rule]})
    scene.apply(scene.ray_cluster(mode=mode))
    until(lambda: scene.cluster().get("status", {}).get("state") == "ready", "the head")
    head = scene.head()
    with StandIn(scene.client, scene.namespace, "ray", interval=0.5) as ray:
        ray.gcs.set_actors(2)
        until(lambda: ray.snapshot().placed == {"spot": 2} and not scene.gated(), "the fallback")
    assert (gates(scene), scene.head()) == ({"reserved": (0, (ADMISSION_CHECK_FAILED,))}, head)
    scene.wait_for(lambda: "reserved" not in scene.reservation(), "the quota to come back")
