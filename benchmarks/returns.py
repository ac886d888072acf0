"""A worker's way back on live Ray, under tasks of 1 s, against the start of one new worker.

Each trial adds a stream of tasks, whose worker has to start in spot, and then gives reserved room for it.
"""

import time
from statistics import median

from scalegate.contract import names
from scalegate.contract.fields import annotations, worker_groups
from scalegate.contract.room import parse_room
from scalegate.demo.narrator import Narrator
from scalegate.demo.stage import Stage
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping import bundle
from tests.support import streams

TRIALS = 3


def measure(run):
    with run.scene() as scene, run.controller(scene) as controller:
        scene.queue({"reserved": 0, "spot": 8})
        scene.apply(bundle.config_map())
        controller.start("--steady-room=2s")  # the time begins once room is steady
        scene.start(enable(scene.ray_cluster(real=True, annotations={names.RETURN_AFTER: "0"})))
        with Stage(scene.backend, scene, Narrator()) as stage:
            driver = stage.connect("ray")
            streams.run(driver, streams.TASKS)
            trials = [_trial(stage, driver, n) for n in range(1, run.scaled(TRIALS) + 1)]
            assert not driver.evaluate("failures"), "a task failed"
    starts, returns = map(median, zip(*trials, strict=True))
    return {"return_vs_start": returns / starts, "return_s": returns, "worker_start_s": starts}


def _trial(stage, driver, workers):
    def asks_for_spot(cluster):
        return worker_groups(cluster.obj)[1]["replicas"] > 0

    def has_room(cluster):
        room = parse_room(annotations(cluster.obj).get(names.ROOM))
        return room and room.replicas.get("reserved", 0) >= workers

    def first_task():
        time.sleep(0.5)  # the driver shares the cores with the worker that starts
        return driver.evaluate(
            f"min((at for group, _, at in done if group == 'spot' and at > {began}), default=0)"
        )

    began = time.time()
    driver.evaluate("stream()")
    # From the autoscaler's request for the pod until a task runs on it.
    asked = stage.wait_for(lambda: stage.clusters.first(asks_for_spot, since=began), "a spot worker")
    start = stage.wait_for(first_task, "its first task") - asked.at

    (old,) = (pod["metadata"]["name"] for pod in stage.scene.pods(group="spot"))
    stage.scene.set_quota("reserved", workers)
    room = stage.wait_for(lambda: stage.clusters.first(has_room, since=began), "steady room")
    gone = stage.wait_for(lambda: stage.pods.first(lambda pod: pod.deleted, old), "the end of the old pod")
    return start, gone.at - room.at
