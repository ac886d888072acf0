"""From the first pod that finds no node until the fallback pods have theirs, on live Ray."""

import contextlib
import time
from statistics import median

from benchmarks.fallback import start_extended
from benchmarks.run import in_parallel
from scalegate.kube.kinds import POD
from scalegate.sandbox.history import History
from scalegate.sandbox.reader import is_unschedulable

TRIALS = 3
WAIT = 30


def measure(run):
    trials = range(run.scaled(TRIALS))
    with contextlib.ExitStack() as stack:
        scenes = [stack.enter_context(run.scene()) for _ in trials]
        drivers = [_start(scene) for scene in scenes]  # side by side, heads miss Ray's 30 s to start
        for scene in scenes:
            stack.enter_context(run.controller(scene)).start(f"--unschedulable-after={WAIT}s")
        # They mostly wait, so they run side by side, more than one of Ray's loops apart.
        times = in_parallel(lambda n: _fall_back(scenes[n], drivers[n], delay=8 * n), trials)
    return {"stockout_vs_wait": median(times) / WAIT, "stockout_slowest_s": max(times)}


def _start(scene):
    scene.nodes("reserved", 2)
    return start_extended(scene, {"reserved": 8, "spot": 8})


def _fall_back(scene, driver, delay):
    def fell_back(pod):
        return pod.obj["metadata"]["labels"].get("ray.io/group") == "spot" and pod.obj["spec"].get("nodeName")

    def second_binding():
        bound = {each.name: each.at for each in reversed(pods.versions()) if fell_back(each)}
        return len(bound) >= 2 and sorted(bound.values())[1]

    time.sleep(delay)
    with History(scene.client, POD, scene.namespace) as pods:
        print(file=driver.stdin, flush=True)
        stuck = scene.wait_for(
            lambda: pods.first(lambda pod: is_unschedulable(pod.obj)), "a pod with no node"
        )
        return scene.wait_for(second_binding, "two spot workers with nodes", 3 * WAIT) - stuck.at
