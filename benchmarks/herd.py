"""What one freed CPU costs when 300 clusters are gated on the same queue."""

import time

from benchmarks.objects import Fleet
from benchmarks.run import in_parallel
from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.gates import QUOTA_EXCEEDED, Gate, format_gates
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.policy.memory import Timers
from scalegate.sandbox.history import History

CLUSTERS = 300


def measure(run):
    count = run.scaled(CLUSTERS, 3)
    with run.scene() as scene, run.controller(scene) as controller:
        scene.queue({"reserved": 0, "spot": 0})
        run.leave_alone(scene)
        in_parallel(lambda number: run.client.create(RAY_CLUSTER, _gated(scene, number)), range(count))
        controller.start()
        scene.wait_for(lambda: controller.metric("scalegate_gated_groups") == count, "the gates")
        with History(scene.client, RAY_CLUSTER, scene.namespace) as clusters:
            cpu, freed = controller.metric("process_cpu_seconds_total"), time.time()
            scene.set_quota("reserved", 1)
            time.sleep(Timers().turn + 1)  # nobody takes the room, so every cluster is offered it in the end
            writes = None
            while writes != (writes := controller.metric("scalegate_api_writes_total")):
                time.sleep(2)
            changes = clusters.versions(since=freed)
        cleared = sorted(each.at - freed for each in changes if names.GATES not in annotations(each.obj))
        return {
            "herd_most_writes_to_a_cluster": max(
                len(clusters.versions(each.name, freed)) for each in changes
            ),
            "herd_patches": controller.metric("scalegate_api_writes_total", method="PATCH"),
            "herd_events": controller.metric("scalegate_api_writes_total", method="POST"),
            "herd_cleared": len(cleared),
            "herd_cleared_in_first_turn": sum(1 for after in cleared if after < Timers().turn),
            "herd_cpu_s": controller.metric("process_cpu_seconds_total") - cpu,
        }


def _gated(scene, number):
    """As it stands once its autoscaler has withdrawn what was refused."""
    cluster = Fleet(scene.namespace).cluster(number, f"ray{number}", "main", replicas=0)
    gate = Gate(0, QUOTA_EXCEEDED, time.time() - number, time.time() + 600)
    cluster["metadata"]["annotations"][names.GATES] = format_gates({"reserved": gate})
    cluster["spec"]["workerGroupSpecs"][0]["scaleStrategy"] = {"scaleGate": [{"type": names.QUOTA_GATE}]}
    return cluster
