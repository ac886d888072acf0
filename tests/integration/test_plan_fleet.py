"""A plan for the fleet, and the commands that it prints, against real Kueue."""

import shlex

import pytest

from scalegate.sandbox.builders import Group
from tests.support.explain import GPU, data
from tests.support.install import kubectl


@pytest.mark.sandbox_only
def test_moving_gpus_ends_as_planned(scene):
    reclaims = {"cohort": "lab", "preemption": {"reclaimWithinCohort": "Any"}}
    scene.queue({"reserved": {"cpu": 10, "memory": "10Gi", GPU: 5}}, "giver", **reclaims)
    scene.queue({"reserved": {"cpu": 0, "memory": 0, GPU: 0}}, "taker", **reclaims)
    starting = {"high": ("giver", 2, 9), "low": ("giver", 3, 1), "waits": ("taker", 0, 1)}
    for name, (queue, replicas, priority) in starting.items():
        group = Group("reserved", replicas=replicas, size={"cpu": 1, GPU: 1})
        scene.start(
            scene.ray_cluster(group, name=name, queue=queue, priority_class=scene.priority_class(priority))
        )
    scene.scale({"reserved": 2}, cluster="waits")
    scene.wait_for(scene.refused, "Kueue's refusal")

    def real():
        clusters = {name: scene.admitted(name).get("reserved", 0) for name in starting}
        return clusters, {
            queue: scene.reservation(queue, GPU).get("reserved", 0) for queue in ("giver", "taker")
        }

    def planned(plan, replicas, side):
        queues = {each["name"]: each["flavors"][scene.unique("reserved")][GPU] for each in plan["queues"]}
        ours = [each for each in plan["clusters"] if each["namespace"] == scene.namespace]
        used = {name: int(queues[scene.unique(name)][side]["used"]) for name in ("giver", "taker")}
        return {each["name"]: each["groups"]["reserved"][replicas] for each in ours}, used

    before = {"high": 2, "low": 3, "waits": 0}, {"giver": 5, "taker": 0}
    scene.wait_for(lambda: real() == before, "the queues' statuses")
    move = f"{scene.unique('giver')}:{scene.unique('taker')}=2"
    plan = data("plan", "--move", move, "-n", scene.namespace, "--kubeconfig", scene.backend.kubeconfig)
    plan["queues"] = [each for each in plan["queues"] if each["cohort"] == scene.unique("lab")]
    assert planned(plan, "before", "before") == before
    (preemption,) = (each for each in plan["preemptions"] if scene.namespace in each["name"])
    assert (preemption["name"], preemption["by"]) == tuple(
        f"RayCluster {scene.namespace}/{name}" for name in ("low", "waits")
    )

    for command in plan["changes"]["commands"]:
        kubectl(scene.backend.kubeconfig, *shlex.split(command)[1:])
    after = planned(plan, "afterFallback", "after")
    assert after == ({"high": 2, "low": 0, "waits": 2}, {"giver": 2, "taker": 2})
    scene.wait_for(lambda: real() == after, "the planned end")
    (victim,) = (each for each in scene.workloads() if "Preempted" in str(each["status"]["conditions"]))
    assert preemption["workloads"] == [victim["metadata"]["name"]]
