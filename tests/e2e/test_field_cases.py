"""Cases that need both halves: real Kueue, KubeRay and controller, and Ray's autoscaler on marked pods."""

import contextlib
import time

import pytest

from scalegate.contract import names
from scalegate.contract.gates import STALE_AFTER
from scalegate.experiment.standin import StandIn
from scalegate.experiment.standin_gcs import ONE_CPU, Bundle
from scalegate.kube.kinds import POD, RAY_CLUSTER
from scalegate.sandbox.names import PENDING
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only

RESERVED = Group("reserved", priority=10)
SPOT = Group("spot", priority=1)
ZONED = Group("reserved", spec={"labels": {"zone": "a"}})
IN_ZONE = Bundle(labels={"zone": "a"})
SCALE_DOWN = {"autoscalerOptions": {"idleTimeoutSeconds": 1}}
FOREIGN = "example.com/maintenance"


@pytest.fixture(params=["elastic", "pod"])
def mode(request):
    return request.param


@pytest.fixture
def start(scene, controller):
    """Starts a cluster and its autoscaler. In no case may work be lost or called infeasible."""
    with contextlib.ExitStack() as stack:
        started = []

        def start(*groups, **options):
            name = scene.start(scene.ray_cluster(*groups, **options))
            started.append(stack.enter_context(StandIn(scene.client, scene.namespace, name, interval=0.5)))
            return started[-1]

        yield start
        for ray in started:
            assert (ray.snapshot().lost, ray.snapshot().ever_infeasible) == (0, False)


def runs(scene, ray, held=None, **placed):
    scene.wait_for(
        lambda: ray.snapshot().placed == placed and scene.gated() == (held or {}),
        f"work on {placed} and {held or 'no'} held pods",
    )


def queued(scene, allowances, held):
    """Where several groups are short, the order of the verdicts decides which has the held pods."""
    scene.wait_for(
        lambda: scene.allowances() == allowances and sum(scene.gated().values()) == held,
        f"{held} pods behind gates at {allowances}",
    )


def stays(scene, ray):
    """No pod and no gate changes over several loops, and for longer than freed room takes to count."""

    def state():
        return [pod["metadata"]["uid"] for pod in scene.pods()], scene.gated(), scene.gates()

    before, loops = state(), ray.loops
    scene.holds(lambda: state() == before, 2, "a steady state")
    scene.wait_for(lambda: ray.loops >= loops + 2, "two loops")
    assert state() == before


def test_what_fits_runs_and_the_rest_starts_when_quota_frees(scene, start, mode):
    scene.queue({"reserved": 6})
    ray = start(RESERVED, mode=mode)
    ray.gcs.set_actors(4)
    runs(scene, ray, reserved=4)
    ray.gcs.set_actors(9)
    held = {"reserved": 3} if mode == "pod" else {}
    runs(scene, ray, held, reserved=6)
    queued(scene, {"reserved": 6}, sum(held.values()))
    stays(scene, ray)
    scene.set_quota("reserved", 9)
    runs(scene, ray, reserved=9)


def test_three_groups_fill_in_priority_order(scene, start, mode):
    scene.queue({"reserved": 2, "spot": 3, "last": 10})
    ray = start(Group("last"), SPOT, RESERVED, mode=mode)
    ray.gcs.set_actors(8)
    runs(scene, ray, reserved=2, spot=3, last=3)
    assert scene.allowances() == {"reserved": 2, "spot": 3}
    assert scene.scale_gates() == {"reserved": (names.QUOTA_GATE,), "spot": (names.QUOTA_GATE,)}


def test_when_every_group_is_short_nothing_swaps(scene, start, mode):
    scene.queue({"reserved": 0, "spot": 0})
    ray = start(RESERVED, SPOT, mode=mode)
    ray.gcs.set_actors(3)
    queued(scene, {"reserved": 0, "spot": 0}, 3)
    ray.restart()
    stays(scene, ray)
    scene.set_quota("reserved", 3)
    runs(scene, ray, reserved=3)


def test_two_groups_on_one_flavor_share_its_room(scene, start, mode):
    scene.queue({"reserved": 3, "spot": 8})
    ray = start(RESERVED, Group("twin", priority=5, pool="reserved"), SPOT, mode=mode)
    ray.gcs.set_actors(5)
    scene.wait_for(lambda: ray.snapshot().pending == 0 and not scene.gated(), "all five")
    placed = ray.snapshot().placed
    assert (placed.get("reserved", 0) + placed.get("twin", 0), placed["spot"]) == (3, 2)
    stays(scene, ray)


def test_two_clusters_after_the_same_room_fill_it_once(scene, start, mode):
    scene.queue({"reserved": 3, "spot": 8})
    rays = [start(RESERVED, SPOT, name=name, mode=mode) for name in ("one", "two")]
    for ray in rays:
        ray.gcs.set_actors(4)
    scene.wait_for(lambda: not any(ray.snapshot().pending for ray in rays) and not scene.gated(), "all eight")
    assert scene.admitted() == {"reserved": 3, "spot": 5}


def test_a_refused_group_does_not_hold_up_the_growth_of_another(scene, start, mode):
    scene.queue({"reserved": 0, "spot": 8})
    ray = start(ZONED, SPOT, mode=mode)
    ray.gcs.set_actors(2, IN_ZONE, name="zoned")
    queued(scene, {"reserved": 0}, 2)
    ray.gcs.set_actors(2)
    runs(scene, ray, {"reserved": 2} if mode == "pod" else {}, spot=2)


def test_a_shrink_behind_a_pending_slice_frees_its_quota(scene, start):
    scene.queue({"reserved": 0, "spot": 8})
    ray = start(ZONED, SPOT, cluster=SCALE_DOWN)
    ray.gcs.set_actors(2)
    runs(scene, ray, spot=2)
    ray.gcs.set_actors(2, IN_ZONE, name="zoned")
    queued(scene, {"reserved": 0}, 2)
    ray.gcs.set_actors(1)
    scene.wait_for(lambda: scene.reservation().get("spot") == 1, "the quota of the idle worker")


def test_priority_outlives_kueues_erasing_and_cpu_work_opens_no_gpu_node(scene, start):
    scene.queue({"gpu": {"cpu": 8, "nvidia.com/gpu": 8}, "big": 8, "spot": 8})
    gpu = Group("gpu", priority=20, size={"cpu": 1, "nvidia.com/gpu": 1})
    ray = start(gpu, Group("big", priority=10, size=8), SPOT)
    ray.gcs.set_actors(1)
    runs(scene, ray, big=1)
    ray.gcs.set_actors(9)
    runs(scene, ray, big=8, spot=1)


def test_a_placement_group_spreads_over_the_allowance_and_the_next_group(scene, start, mode):
    scene.queue()
    ray = start(RESERVED, SPOT, mode=mode)
    ray.gcs.set_placement_group([ONE_CPU] * 4)
    runs(scene, ray, reserved=2, spot=2)


def test_a_placement_group_that_cannot_fit_stays_queued_whole(scene, start):
    scene.queue({"reserved": 2, "spot": 1})
    ray = start(RESERVED, SPOT)
    ray.gcs.set_placement_group([ONE_CPU] * 4)
    scene.wait_for(
        lambda: scene.allowances() == {"reserved": 2, "spot": 1} and scene.gated().get("spot") == 2,
        "both gates",
    )
    stays(scene, ray)
    assert sum(scene.gated().values()) >= 4
    assert scene.admitted() == {}
    scene.set_quota("spot", 2)
    runs(scene, ray, reserved=2, spot=2)


def test_request_resources_is_filled_up_to_the_caps(scene, start, mode):
    scene.queue({"reserved": 2, "spot": 1})
    ray = start(RESERVED, SPOT, mode=mode, cluster=SCALE_DOWN)
    ray.gcs.request_resources([ONE_CPU] * 5)
    scene.wait_for(lambda: ray.snapshot().nodes == {"reserved": 2, "spot": 1}, "three nodes")
    queued(scene, {"reserved": 2, "spot": 1}, 2 if mode == "pod" else 0)
    stays(scene, ray)


def test_an_odd_pod_of_room_makes_no_half_replica(scene, start, mode):
    scene.queue({"reserved": 3, "spot": 8})
    # Pods that never start get no work, which would keep a half replica alive.
    ray = start(Group("reserved", priority=10, hosts=2, pods=PENDING), SPOT, mode=mode)
    ray.gcs.set_actors(6)
    runs(scene, ray, spot=4)
    assert (scene.admitted(), scene.allowances()) == ({"reserved": 2, "spot": 4}, {"reserved": 1})
    one, other = (pod["metadata"]["labels"] for pod in scene.pods(group="reserved"))
    assert one["ray.io/worker-group-replica-name"] == other["ray.io/worker-group-replica-name"]
    stays(scene, ray)  # and the admitted pods that are slow to start are left alone


@pytest.mark.parametrize(
    ("limit", "upscaling", "actors"),
    [(4, "Default", 4), (10, "Conservative", 5), (30, "Default", 30)],
    ids=["at maxReplicas", "Conservative", "30 at once"],
)
def test_rays_own_limits_do_not_prevent_fallback(scene, start, limit, upscaling, actors):
    scene.queue({"reserved": 2, "spot": 30})
    groups = Group("reserved", priority=10, max=limit), Group("spot", max=30)
    ray = start(*groups, cluster={"autoscalerOptions": {"upscalingMode": upscaling}})
    ray.gcs.set_actors(actors)
    runs(scene, ray, reserved=2, spot=actors - 2)
    assert scene.replicas() == {"reserved": 2, "spot": actors - 2}


def test_nothing_is_left_when_the_demand_ends(scene, start, mode):
    scene.queue({"reserved": 0})
    ray = start(RESERVED, mode=mode)
    ray.gcs.set_actors(3)
    queued(scene, {"reserved": 0}, 3)
    ray.gcs.set_actors(0)
    scene.wait_for(lambda: not scene.pods() and not scene.refused(), "no pod and no pending Workload")
    assert scene.replicas() == {"reserved": 0}


def test_a_request_that_preempts_stays_queued_and_wins(scene, start, mode):
    scene.queue(preemption={"withinClusterQueue": "LowerPriority"})
    scene.neighbour("reserved", 2)
    ray = start(RESERVED, SPOT, mode=mode, priority_class=scene.priority_class(10))
    ray.gcs.set_actors(2)
    runs(scene, ray, reserved=2)
    assert (scene.gates(), scene.replicas()["spot"]) == ({}, 0)
    scene.wait_for(lambda: scene.get(POD, "neighbour") is None, "the victim to go")


def test_preemption_behind_a_pending_slice_costs_no_running_node(scene, start):
    scene.queue({"reserved": 2}, preemption={"withinClusterQueue": "LowerPriority"})
    ray = start(RESERVED)
    ray.gcs.set_actors(2)
    runs(scene, ray, reserved=2)
    ray.gcs.set_actors(3)
    queued(scene, {"reserved": 2}, 1)
    scene.neighbour("reserved", 2, priority=10)
    scene.holds(lambda: ray.snapshot().placed == {"reserved": 2}, 3, "the two running workers")


def test_a_foreign_gate_is_honoured_and_outlives_ours(scene, start):
    scene.queue({"reserved": 8, "spot": 1, "last": 8})
    ray = start(RESERVED, SPOT, Group("last"))
    gated = {"scaleGate": [{"type": FOREIGN}]}
    change = {"op": "add", "path": "/spec/workerGroupSpecs/0/scaleStrategy", "value": gated}
    scene.patch(RAY_CLUSTER, "ray", [change])
    ray.gcs.set_actors(2)
    runs(scene, ray, spot=1, last=1)
    scene.set_quota("spot", 2)
    scene.wait_for(lambda: scene.scale_gates() == {"reserved": (FOREIGN,)}, "only the foreign gate")


def test_a_dead_controllers_gate_runs_out(scene, start, controller, monkeypatch):
    scene.queue({"reserved": 1, "spot": 8})
    ray = start(RESERVED, SPOT)
    ray.gcs.set_actors(2)
    runs(scene, ray, reserved=1, spot=1)
    controller.kill()
    scene.set_quota("reserved", 4)
    ray.gcs.set_actors(3)
    runs(scene, ray, reserved=1, spot=2)
    ahead = scene.gates()["reserved"].retry_at + STALE_AFTER + 1 - time.time()
    monkeypatch.setattr(ray.clock, "time", lambda: time.time() + ahead)
    ray.gcs.set_actors(4)
    runs(scene, ray, reserved=2, spot=2)
