"""The real scheduler, on roomy Nodes and on those that a scene sizes."""

import pytest

from scalegate.errors import UserError
from scalegate.kube.kinds import POD
from scalegate.sandbox import builders, names
from scalegate.sandbox.reader import condition, is_true
from tests.support.scene import Group, LiveScene

pytestmark = pytest.mark.sandbox_only


def until(scene, *, gated=0, unschedulable=0, starting=0, ready=0):
    def counts():
        readers = scene.gated, scene.unschedulable, scene.starting, scene.ready
        return [read().get("reserved", 0) for read in readers]

    want = [gated, unschedulable, starting, ready]
    scene.wait_for(lambda: counts() == want, f"{want} gated, unschedulable, starting and ready")


def test_a_pod_is_gated_then_unschedulable_then_starting_then_ready(scene):
    scene.nodes("reserved", 1, size=2)
    scene.queue({"reserved": 3})
    scene.start(scene.ray_cluster(Group("reserved", pods=names.PENDING), mode="pod"))

    scene.scale({"reserved": 4})
    until(scene, gated=1, unschedulable=1, starting=2)
    reasons = sorted(condition(pod, "PodScheduled").get("reason", "") for pod in scene.pods())
    assert reasons == ["", "", "SchedulingGated", "Unschedulable"]
    scene.wait_for(lambda: str(scene.pods()).count("ContainerCreating") == 2, "the kubelet's word")

    scene.nodes("reserved", 3)
    until(scene, gated=1, starting=3)
    scene.finish_starting()
    until(scene, gated=1, ready=3)
    assert sum(is_true(pod, "PodScheduled") for pod in scene.pods()) == 3


def test_empty_nodes_go_first_and_the_others_take_their_pods_along(scene):
    scene.nodes("reserved", 4)
    scene.queue({"reserved": 4})
    scene.start(scene.ray_cluster(Group("reserved", replicas=2)))
    used = {pod["spec"]["nodeName"] for pod in scene.pods()}

    assert set(scene.nodes("reserved", 2)) == used
    scene.nodes("reserved", 1)
    until(scene, unschedulable=1, ready=1)


def test_scenes_share_no_sized_nodes(scene, backend):
    scene.nodes("reserved", 0)
    scene.queue()
    with LiveScene(backend) as sized, LiveScene(backend) as roomy:
        (own,) = sized.nodes("reserved", 1, size=8)
        for each in (scene, sized, roomy):
            each.apply(builders.neighbour("pod", "any", "reserved", 1, {}))
        for each in (sized, roomy):
            each.wait_for(lambda each=each: is_true(each.get(POD, "pod"), "Ready"), "the pod")
        assert sized.get(POD, "pod")["spec"]["nodeName"] == own
        assert roomy.get(POD, "pod")["spec"]["nodeName"].startswith("roomy-")
        assert "nodeName" not in scene.get(POD, "pod")["spec"]
    with pytest.raises(UserError, match="before it gets a queue"):
        scene.nodes("spot", 1)


def test_any_selector_affinity_and_resource_gets_a_roomy_node(scene):
    expressions = [
        {"key": "zone", "operator": "In", "values": ["b", "c"]},
        {"key": "generation", "operator": "Gt", "values": ["3"]},
        {"key": "fast-disk", "operator": "Exists"},
        {"key": "retired", "operator": "DoesNotExist"},
    ]
    required = {"nodeSelectorTerms": [{"matchExpressions": expressions}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    pod = builders.neighbour("pod", "any", scene.unique("odd"), {"cpu": 900, "example.com/fpga": 64}, {})
    scene.apply(builders.merged(pod, {"spec": {"affinity": affinity}}))
    scene.wait_for(lambda: is_true(scene.get(POD, "pod"), "Ready"), "the pod")


def test_a_resource_quota_holds_pods_back(scene):
    scene.resource_quota({"pods": 2})
    scene.apply(scene.ray_cluster(Group("reserved", replicas=3), mode=None))
    scene.wait_for(
        lambda: "exceeded quota" in str(condition(scene.cluster(), "ReplicaFailure")), "the refusal"
    )
    until(scene, ready=1)
