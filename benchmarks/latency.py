"""Raising and clearing one gate, with real Kueue and KubeRay on a quiet cluster."""

import time
from statistics import median

from benchmarks.floor import MARK, PREFIX
from benchmarks.moments import admitted, gated, refused
from scalegate.contract import names
from scalegate.kube.kinds import POD, RAY_CLUSTER, WORKLOAD
from scalegate.sandbox import builders
from scalegate.sandbox.history import History
from tests.support.scene import Group

TRIALS = 9
OURS = "ours"


def measure(run):
    with run.scene() as scene, run.controller(scene) as controller:
        scene.queue({"reserved": 2})
        scene.start(scene.ray_cluster(Group("reserved"), name=OURS))
        scene.start(scene.ray_cluster(Group("reserved"), name=PREFIX, annotations={names.IGNORE: "true"}))
        controller.start()
        with (
            run.floor(scene),
            History(scene.client, WORKLOAD, scene.namespace) as workloads,
            History(scene.client, RAY_CLUSTER, scene.namespace) as clusters,
        ):
            trials = [_trial(scene, workloads, clusters, n) for n in range(run.scaled(TRIALS, 2))]
    gate, floor, clear, kueue = (1000 * median(each) for each in zip(*trials, strict=True))
    return {
        "gate_vs_floor": gate / floor,
        "gate_ms": gate,
        "gate_floor_ms": floor,
        "clear_vs_kueue": clear / kueue,
        "clear_ms": clear,
        "clear_kueue_ms": kueue,
    }


def _trial(scene, workloads, clusters, number):
    scene.neighbour("reserved", 2, name=f"holder{number}")
    order = (OURS, PREFIX) if number % 2 else (PREFIX, OURS)
    gate = {name: _time_to_gate(scene, workloads, clusters, name) for name in order}
    unmarked = [
        {"op": "remove", "path": f"/metadata/annotations/{MARK.replace('/', '~1')}"},
        {"op": "add", "path": "/spec/workerGroupSpecs/0/scaleStrategy", "value": {}},
    ]
    scene.patch(RAY_CLUSTER, PREFIX, unmarked)

    # One release makes room both for a parked pod and for the gated group.
    parked = f"parked{number}"
    scene.apply(builders.neighbour(parked, scene.ray_image, "reserved", 1, {builders.QUEUE_LABEL: "main"}))
    workload = scene.wait_for(lambda: workloads.first(lambda it: parked in it.name and refused(it)), parked)
    time.sleep(1.2)  # Kueue's queue status, and its retries after the refusal, have come to rest by then
    released = time.time()
    scene.delete(POD, f"holder{number}")
    cleared = scene.wait_for(lambda: clusters.first(lambda it: not gated(it), OURS, released), "the clearing")
    taken = scene.wait_for(lambda: workloads.first(admitted, workload.name), "the admission")
    scene.delete(POD, parked)
    return gate[OURS], gate[PREFIX], cleared.at - released, taken.at - released


def _time_to_gate(scene, workloads, clusters, name):
    since = time.time()
    scene.scale({"reserved": 1}, name)
    refusal = scene.wait_for(
        lambda: workloads.first(lambda it: name in it.name and refused(it), None, since), name
    )
    gate = scene.wait_for(lambda: clusters.first(gated, name, since), f"the gate of {name}")
    scene.wait_for(lambda: scene.gated(name), "the pod")
    scene.scale({"reserved": 0}, name)
    scene.wait_for(lambda: not scene.refused() and not scene.pods(name), "the withdrawal")
    return gate.at - refusal.at
