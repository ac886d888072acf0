"""Resource-seconds and savings, from a live controller on real Kueue."""

import time

import pytest

from scalegate.contract import names
from scalegate.contract.returns import MOVED, Return, Returns
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.sandbox.builders import Group

HELD = "scalegate_resource_seconds_total"
FREED = "scalegate_resources_given_back_total"
SAVED = "scalegate_estimated_saved_resource_seconds_total"


@pytest.mark.sandbox_only
def test_what_is_held_and_given_back_in_both_modes(scene, stopped_controller):
    """Each mode has a queue of its own. The test writes what the extension would."""
    controller, modes = stopped_controller, ("elastic", "pod")
    controller.start("--idle-grace=1s")
    groups = Group("reserved", priority=9, replicas=1, size=2), Group("spot", replicas=2, size="500m")
    for mode in modes:
        scene.queue({"reserved": 8, "spot": 8}, mode)
        scene.apply(scene.ray_cluster(*groups, name=mode, queue=mode, mode=mode))

    def annotate(mode, marks):
        scene.patch(RAY_CLUSTER, mode, {"metadata": {"annotations": marks}})

    def read(name, pool, **labels):
        place = {"flavor": scene.unique(pool), "resource": "cpu", **labels}
        return [controller.metric(name, cluster_queue=scene.unique(mode), **place) for mode in modes]

    def grows_by(cpus, name, pool, **labels):
        """For each second between two scrapes, whose moments are known only within these bounds."""
        start, old, started = time.monotonic(), read(name, pool, **labels), time.monotonic()
        scene.wait_for(lambda: time.monotonic() > started + 5 * (started - start), "time to pass")
        ending, new, end = time.monotonic(), read(name, pool, **labels), time.monotonic()
        gains = (after - before for before, after in zip(old, new, strict=True))
        return all(cpus * (ending - started) <= gain <= cpus * (end - start) for gain in gains)

    scene.wait_for(lambda: grows_by(2, HELD, "reserved", role="preferred"), "the preferred groups")
    scene.wait_for(lambda: grows_by(1, HELD, "spot", role="fallback"), "the fallback groups")
    scene.wait_for(lambda: grows_by(1.5, HELD, "system", role="head"), "the heads")

    for mode in modes:
        scene.wait_for(lambda mode=mode: scene.admitted(mode) == {"reserved": 1, "spot": 2}, "the pods")
        scene.scale({"spot": 1}, cluster=mode)
        moves = Returns((Return("worker", "spot", MOVED, "reserved", at=time.time() + 1),))
        status = AutoscalerStatus(uid=scene.cluster(mode)["metadata"]["uid"], returns=moves)
        annotate(mode, {names.AUTOSCALER: format_status(status)})
    scene.wait_for(lambda: read(FREED, "spot", cause="return") == [0.5, 0.5], "the returns")
    scene.wait_for(lambda: grows_by(0.5, HELD, "spot", role="fallback"), "the smaller fallback groups")
    assert grows_by(0.5, SAVED, "spot", cause="return")

    idle = {names.AUTOSCALER: None, names.IDLE_SECONDS: "2", names.IDLE_EXPIRED: "true"}
    for mode, action in zip(modes, ("suspend", "delete"), strict=True):
        marks = {"metadata": {"annotations": idle | {names.IDLE_ACTION: action}}}
        scene.patch(RAY_CLUSTER, mode, marks | {"spec": {"autoscalerOptions": {"idleTimeoutSeconds": 1}}})
    scene.wait_for(lambda: read(FREED, "reserved", cause="idle") == [2, 2], "the idle endings")
    scene.wait_for(lambda: grows_by(0, HELD, "reserved", role="preferred"), "the quota to be free")
    assert grows_by(2, SAVED, "reserved", cause="idle")
    assert grows_by(0, SAVED, "spot", cause="return")
