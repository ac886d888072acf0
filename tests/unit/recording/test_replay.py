"""`simulate` takes whatever the recorder writes, and gives the recorded hours back."""

import pytest

from scalegate import api
from scalegate.contract import names
from scalegate.kube.kinds import LOCAL_QUEUE
from scalegate.recording.demand import REMOVAL
from scalegate.recording.folder import Folder
from scalegate.sandbox import builders
from tests.support import objects
from tests.support.scene import Group
from tests.support.tracking import Tracked, stamp

HOUR = 3600
POD_START = 10
SPOT = Group("spot", priority=1)


@pytest.fixture
def world(tmp_path):
    world = Tracked(tmp_path / "manifests")
    world.at(-100).lose_sight()
    quotas = {"system": 100, "reserved": 1, "spot": 8}
    for pool in quotas:
        world.create(builders.flavor(pool, pool))
    world.create(builders.cluster_queue("main", builders.resource_group(quotas)))
    world.create(builders.manifest(LOCAL_QUEUE, "main", {"clusterQueue": "main"}))
    world.at(0).list()
    return world


def replayed(world, path):
    world.tracker.settle(objects.T0 + world.now)
    with Folder(path) as folder:
        folder.begin("cluster", None, 0)
        folder.save(world.output, world.tracker.open_rows())
    answer = api.simulate([folder.manifests], trace=folder.trace, pod_start=POD_START)
    return {flavor: each["cpu"] for flavor, each in answer["variants"][0]["resourceHours"].items()}


@pytest.mark.parametrize("mode", ["elastic", "pod"])
@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
def test_a_fallback_comes_out_as_it_went_in(world, tmp_path, kind, mode):
    if kind == "RayCluster":
        world.ray(mode=mode, annotations={names.IDLE_SECONDS: "600"})
    else:
        world.ray(kind=kind, name="parent", mode=mode)
        world.ray(mode=mode, owner=(kind, "parent"))
    world.ask("head-1")
    world.at(POD_START).start("head-1")
    world.at(100).ask("reserved-1")
    world.at(100.1).ask("reserved-2")
    world.at(101).remove("reserved-1")
    world.ask("spot-1")
    world.at(101 + POD_START).start("reserved-2", "spot-1")
    world.at(101 + HOUR).remove("spot-1")
    world.at(101 + 2 * HOUR).remove("reserved-2")
    world.at(3 * HOUR).delete("ray")
    if kind != "RayCluster":
        world.change("parent", metadata={"deletionTimestamp": stamp(world.now)})
    hours = replayed(world.at(3 * HOUR + 60), tmp_path)
    # The head has one CPU, and the autoscaler beside it half a one.
    assert hours == pytest.approx({"reserved": 2, "spot": 1, "system": 4.5}, abs=REMOVAL / HOUR)


def test_clusters_that_could_never_run_stop_no_replay(world, tmp_path):
    world.ray(Group("spot", replicas=1), name="fixed", cluster={"enableInTreeAutoscaling": False})
    world.ray(SPOT, name="no-queue", queue="missing")
    world.ray(SPOT, name="no-kueue", mode=None)
    world.ray(Group("spot", min=3, max=1), name="invalid", mode=None)
    world.ray(SPOT, name="mistyped", mode=None, annotations={names.PRIORITIES: "spot"})
    world.create(objects.workload("batch", {"spot": 1}, queue="missing"))
    assert replayed(world.at(HOUR), tmp_path)["spot"] == pytest.approx(1)
    (warning,) = world.warnings
    assert warning.startswith("left out RayCluster team/invalid: spec.workerGroupSpecs[0].minReplicas")
