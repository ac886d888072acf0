"""Clusters that real Kueue refuses as a whole, with and without `on-refusal: fall-back`."""

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations, dig
from scalegate.kube import kinds
from scalegate.policy import notices
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only

ASKED = {names.ON_REFUSAL: "fall-back"}
GROUPS = Group("reserved", priority=10, replicas=4), Group("spot", priority=1)
KINDS = {"ray_cluster": kinds.RAY_CLUSTER, "ray_job": kinds.RAY_JOB, "ray_service": kinds.RAY_SERVICE}


def written(scene, kind, name):
    spec = scene.get(kind, name)["spec"]
    spec = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
    return [group["replicas"] for group in spec["workerGroupSpecs"]]


def ready(scene, name):
    """KubeRay makes a RayService's cluster anew once it is admitted, so this takes any of the object's."""
    clusters = [each["metadata"]["name"] for each in scene.client.list(kinds.RAY_CLUSTER, scene.namespace)]
    return max((scene.ready(each) for each in clusters if each.startswith(name)), key=len, default={})


def test_each_kind_starts_across_two_groups_and_only_if_it_has_asked(scene, controller):
    for maker in KINDS:
        queue = maker.replace("_", "-")
        scene.queue(name=queue)
        make = getattr(scene, maker)
        scene.apply(make(*GROUPS, name=f"{queue}-waits", queue=queue))
        scene.apply(make(*GROUPS, name=f"{queue}-typo", queue=queue, annotations={names.ON_REFUSAL: "yes"}))
    for maker, kind in KINDS.items():
        name = maker.replace("_", "-")

        def told(reason, prefix):
            return [e for e in scene.events(reason) if dig(e, "regarding", "name").startswith(prefix)]

        event = scene.wait_for(lambda n=name: told(notices.CLUSTER_REFUSED, f"{n}-waits"), "the refusal")[0]
        assert "admitted with the replicas reserved=2,spot=2" in event["note"]
        scene.wait_for(lambda n=name: told(notices.INVALID_VALUE, f"{n}-typo"), "the Event on the bad value")

        scene.apply(getattr(scene, maker)(*GROUPS, name=name, queue=name, annotations=ASKED))
        scene.wait_for(lambda n=name: ready(scene, n) == {"reserved": 2, "spot": 2}, f"{name} to start")
        assert annotations(scene.get(kind, name))[names.REPLICAS_BEFORE] == "reserved=4,spot=0"
        assert written(scene, kind, f"{name}-waits") == written(scene, kind, f"{name}-typo") == [4, 0]
    assert dig(scene.events(notices.CLUSTER_REFUSED, "ray-job-waits")[0], "regarding", "kind") == "RayJob"
    notes = [each["note"] for each in scene.events(notices.REARRANGED)]
    assert len(notes) == 3
    assert all("reserved=4,spot=0" in note and "reserved=2,spot=2" in note for note in notes)


def test_a_cluster_that_grew_and_is_preempted_is_told_and_comes_back_once_it_asks(scene, controller):
    scene.queue({"reserved": 6, "spot": 8}, preemption={"withinClusterQueue": "LowerPriority"})
    scene.start(scene.ray_cluster(Group("reserved", priority=10, replicas=1), Group("spot", priority=1)))
    scene.scale({"reserved": 5})
    scene.wait_for(lambda: scene.ready() == {"reserved": 5}, "the growth")
    scene.neighbour("reserved", 4, name="urgent", priority=70)
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")
    scene.wait_for(lambda: scene.events(notices.CLUSTER_REFUSED), "the refusal")
    (event,) = scene.wait_for(lambda: scene.events(notices.CLUSTER_PREEMPTED), "the Event")
    assert f"make room for Pod {scene.namespace}/urgent" in event["note"]
    scene.holds(lambda: scene.replicas() == {"reserved": 5, "spot": 0}, 3, "the replicas")

    scene.patch(kinds.RAY_CLUSTER, "ray", {"metadata": {"annotations": ASKED}})
    scene.wait_for(lambda: scene.ready() == {"reserved": 2, "spot": 3}, "the cluster to come back")
    assert scene.get(kinds.POD, "urgent")
