"""From Kueue's refusal until the fallback pods are admitted, on live Ray. Each trial has a new cluster."""

import contextlib
import time
from statistics import median

from benchmarks.moments import gated, refused
from benchmarks.run import in_parallel
from scalegate.contract.fields import worker_groups
from scalegate.kube.kinds import POD, RAY_CLUSTER, WORKLOAD
from scalegate.manifests.enabling import objects
from scalegate.manifests.shipping import bundle
from scalegate.sandbox.history import History
from scalegate.sandbox.names import PENDING
from scalegate.sandbox.reader import is_gated
from scalegate.sandbox.scene import QUOTAS
from tests.support.scene import Group

TRIALS = 3
# The time ends with the admission, so the workers need not start.
GROUPS = Group("reserved", priority=10, pods=PENDING), Group("spot", priority=1, pods=PENDING)
TUNED = {"env": [{"name": "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S", "value": "30"}]}
DRIVER = """
    import sys, ray
    ray.init("auto", logging_level="ERROR")
    Actor = ray.remote(num_cpus=1)(type("Actor", (), {}))
    print("connected")
    sys.stdin.readline()
    actors = [Actor.remote() for _ in range(4)]
    sys.stdin.read()
"""


def measure(run):
    trials = range(run.scaled(TRIALS))
    with contextlib.ExitStack() as stack:
        stock = [stack.enter_context(run.scene()) for _ in trials]
        drivers = in_parallel(_start_stock, stock)
        # They mostly wait, so they run side by side, a little apart.
        theirs = in_parallel(lambda n: _fall_back(stock[n], drivers[n], delay=1.7 * n), trials)
    with contextlib.ExitStack() as stack:
        scenes = [stack.enter_context(run.scene()) for _ in trials]
        drivers = in_parallel(start_extended, scenes)
        for scene in scenes:
            stack.enter_context(run.controller(scene)).start()
        steps = list(map(_steps, scenes, drivers))
    ours, tuned = [sum(each) for each in steps], median(ended - began for began, ended in theirs)
    gate, ray, admission = map(median, zip(*steps, strict=True))
    return {
        "speedup_vs_tuned_ray": tuned / median(ours),
        "fallback_s": median(ours),
        "fallback_slowest_s": max(ours),
        "fallback_tuned_ray_s": tuned,
        "fallback_gate_s": gate,
        "fallback_ray_s": ray,
        "fallback_admission_s": admission,
    }


def _start_stock(scene):
    scene.queue()
    name = scene.start(scene.ray_cluster(*GROUPS, real=True, cluster={"autoscalerOptions": TUNED}))
    erased_by_kueue = [
        {"op": "add", "path": f"/spec/workerGroupSpecs/{index}/priority", "value": group.priority}
        for index, group in enumerate(GROUPS)
    ]
    scene.patch(RAY_CLUSTER, name, erased_by_kueue)
    return _connect(scene)


def start_extended(scene, quotas=QUOTAS):
    scene.queue(quotas)
    scene.apply(bundle.config_map())
    scene.start(objects.enable(scene.ray_cluster(*GROUPS, real=True)))
    return _connect(scene)


def _connect(scene):
    driver = scene.driver(DRIVER)
    assert "connected\n" in iter(driver.stdout.readline, ""), "the driver did not connect"
    return driver


def _steps(scene, driver):
    """The seconds until the gate, from there until Ray asks for the fallback, and until its admission."""
    with History(scene.client, RAY_CLUSTER, scene.namespace) as clusters:
        began, ended = _fall_back(scene, driver)
    gate = clusters.first(gated).at
    asked = clusters.first(lambda it: worker_groups(it.obj)[1]["replicas"]).at
    return gate - began, asked - gate, ended - asked


def _fall_back(scene, driver, delay=0):
    def fell_back(pod):
        return pod.obj["metadata"]["labels"].get("ray.io/group") == "spot" and not is_gated(pod.obj)

    def second_admission():
        admitted = {each.name: each.at for each in reversed(pods.versions()) if fell_back(each)}
        return len(admitted) >= 2 and sorted(admitted.values())[1]

    time.sleep(delay)
    with (
        History(scene.client, WORKLOAD, scene.namespace) as workloads,
        History(scene.client, POD, scene.namespace) as pods,
    ):
        print(file=driver.stdin, flush=True)
        refusal = scene.wait_for(lambda: workloads.first(refused), "the refusal")
        return refusal.at, scene.wait_for(second_admission, "two admitted spot workers", 180)
