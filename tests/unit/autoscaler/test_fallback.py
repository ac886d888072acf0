"""Fallback on Ray's real scheduler and reconciler."""

import time

import pytest

from scalegate.contract import names
from scalegate.experiment.standin_gcs import ONE_CPU, Bundle
from tests.support.rayworld import World, group

RESERVED = group("reserved", priority=10)
SPOT = group("spot", priority=1)
GPU = Bundle({"GPU": 1})


@pytest.fixture(params=[True, False], ids=["elastic", "pods"])
def elastic(request):
    return request.param


@pytest.fixture
def make():
    """Builds worlds, and checks what must hold in all of them."""
    worlds = []

    def build(*groups, **options):
        worlds.append(World(*groups, **options))
        return worlds[-1]

    yield build
    for world in worlds:
        assert (world.ray.lost, world.failed_loops) == (0, 0)
        assert world.loop.fallback in ("active", "")


def running(world, actors):
    world.gcs.set_actors(actors)
    world.run(10)
    assert world.ray.pending == 0
    return world


@pytest.mark.parametrize("shape", ["objects", "strings", None])
def test_the_next_group_takes_what_does_not_fit_without_waiting_for_a_loop(make, elastic, shape):
    world = make(SPOT, RESERVED, quota={"reserved": 2}, elastic=elastic, shape=shape)
    world.gcs.set_actors(4)
    world.run(0.01)
    assert world.now < 0.2
    world.update()
    world.sleep(0.1)
    assert world.placed == world.replicas == {"reserved": 2, "spot": 2}
    assert not world.held
    assert [bool(pod["spec"]["schedulingGates"]) for pod in world.deleted] == [True, True]


def test_stock_ray_waits_for_its_allocate_timeout(make):
    big = group("big", cpus=8)  # fits worse, since Ray 2.56.0 does not read `priority`
    world = make(RESERVED, big, quota={"reserved": 2}, extension=False)
    world.gcs.set_actors(4)
    world.run(15)
    assert (world.placed, world.held) == ({}, {"reserved": 4})

    tuned = make(RESERVED, SPOT, quota={"reserved": 0}, extension=False, allocate_timeout=0)
    tuned.gcs.set_actors(4)
    tuned.run(30)
    assert tuned.placed == {"spot": 4}


def test_new_demand_goes_to_the_preferred_group_once_its_gate_clears(make, elastic):
    world = running(make(RESERVED, SPOT, quota={"reserved": 2}, elastic=elastic), 4)
    assert running(world, 5).placed == {"reserved": 2, "spot": 3}
    world.quota["reserved"] = 3
    world.sleep(1)
    assert running(world, 6).placed == {"reserved": 3, "spot": 3}


def test_with_no_other_group_what_fits_runs_and_the_rest_starts_when_quota_frees(make, elastic):
    world = running(make(RESERVED, quota={"reserved": 6}, elastic=elastic), 4)
    world.gcs.set_actors(9)
    world.run(15)
    assert world.placed == {"reserved": 6}
    assert world.held == ({} if elastic else {"reserved": 3})
    world.quota["reserved"] = 9
    world.run(10)
    assert world.placed == {"reserved": 9}
    assert not world.ray.ever_infeasible


def test_three_groups_fill_in_priority_order(make, elastic):
    world = make(group("last"), SPOT, RESERVED, quota={"reserved": 2, "spot": 3}, elastic=elastic)
    assert running(world, 8).placed == world.replicas == {"reserved": 2, "spot": 3, "last": 3}


def test_when_every_group_is_short_the_pods_keep_their_place(make, elastic):
    world = make(RESERVED, SPOT, quota={"reserved": 0, "spot": 0}, elastic=elastic)
    world.gcs.set_actors(3)
    world.run(10)
    queued = set(world.pods)
    assert world.held == {"spot": 3}
    world.run(200, interval=20)
    world.restart()
    world.run(15)
    assert set(world.pods) == queued
    assert not world.ray.ever_infeasible

    world.quota["reserved"] = 3
    world.run(10)
    assert (world.placed, world.held) == ({"reserved": 3}, {})


def test_only_what_another_group_can_take_leaves_the_queue_in_pod_mode(make):
    world = make(RESERVED, group("spot", maxReplicas=1), quota={"reserved": 0}, elastic=False)
    world.gcs.set_actors(4)
    world.run(0.01)
    oldest = world.pods_of("reserved")[:3]
    world.run(15)
    assert (world.placed, world.pods_of("reserved")) == ({"spot": 1}, oldest)


def test_a_refused_group_does_not_hold_up_the_growth_of_another(make, elastic):
    world = make(group("gpu", gpus=1, cpus=0), SPOT, quota={"gpu": 0}, elastic=elastic)
    world.gcs.set_actors(2, GPU, name="trainers")
    world.run(10)
    assert world.held == {"gpu": 2}
    world.gcs.set_actors(2)
    world.run(5)
    assert world.placed == {"spot": 2}
    assert world.held == ({} if elastic else {"gpu": 2})


@pytest.mark.parametrize("restart", [False, True])
def test_a_shrink_behind_a_pending_slice_frees_its_quota(make, restart):
    world = running(
        make(group("gpu", gpus=1, cpus=0), SPOT, quota={"gpu": 0}, options={"idleTimeoutSeconds": 1}), 2
    )
    world.gcs.set_actors(2, GPU, name="trainers")
    world.run(10)
    world.gcs.set_actors(1)
    while world.replicas["spot"] == 2:
        world.run(5)
    assert world.charged["spot"] == 2
    if restart:
        world.restart()
    world.run(5)
    assert (world.charged["spot"], world.held) == (1, {})


def test_a_group_at_max_replicas_falls_back(make, elastic):
    world = make(group("reserved", priority=10, maxReplicas=4), SPOT, quota={"reserved": 1}, elastic=elastic)
    assert running(world, 4).placed == world.replicas == {"reserved": 1, "spot": 3}


@pytest.mark.parametrize(("actors", "mode"), [(6, "Conservative"), (30, "Default")])
def test_launches_that_ray_rations_fall_back_too(make, elastic, actors, mode):
    world = make(RESERVED, SPOT, quota={"reserved": 2}, elastic=elastic, options={"upscalingMode": mode})
    world.gcs.set_actors(actors)
    world.run(40)
    assert world.placed == world.replicas == {"reserved": 2, "spot": actors - 2}
    assert len(world.deleted) <= 8  # those that were still QUEUED never got a pod


@pytest.mark.parametrize("gated", [True, False])
def test_no_held_pod_outlives_its_demand(make, elastic, gated):
    world = make(RESERVED, quota={"reserved": 0}, elastic=elastic)
    if not gated:
        world.actors.remove(world.controller)
    world.gcs.set_actors(3)
    world.run(20)
    assert (world.held, world.deleted) == ({"reserved": 3}, [])
    world.gcs.set_actors(1)
    world.run(5)
    assert world.held == {"reserved": 1}
    world.gcs.set_actors(0)
    world.run(5)
    assert world.held == world.replicas == {}


def test_min_replicas_stay_queued(make, elastic):
    world = make(group("reserved", priority=10, minReplicas=2), SPOT, quota={"reserved": 0}, elastic=elastic)
    world.gcs.set_actors(4)
    world.run(15)
    assert world.replicas == {"reserved": 2, "spot": 2}
    world.gcs.set_actors(0)
    world.run(15)
    assert world.held["reserved"] == 2
    assert len([pod for pod in world.deleted if pod["metadata"]["name"].startswith("reserved")]) == 2


@pytest.mark.parametrize("started", [True, False], ids=["running", "slow to start"])
def test_a_gate_never_stops_an_admitted_pod(make, elastic, started):
    world = make(RESERVED, SPOT, quota={"reserved": 3}, elastic=elastic)
    world.actors = [world.kuberay, world.kueue, world.scheduler] + [world.kubelet] * started
    world.gcs.set_actors(3)
    world.run(10)
    admitted = world.pods_of("reserved")
    world.gcs.set_actors(5)
    world.run(5)
    world.gate("reserved", 0)  # as after the preemption of a cluster with a pending slice
    world.run(30)
    assert world.pods_of("reserved") == admitted
    assert world.replicas == {"reserved": 3, "spot": 2}


def test_requested_instances_wait_for_their_pods(make, elastic):
    world = make(RESERVED, SPOT, quota={"reserved": 1}, elastic=elastic)
    world.actors.remove(world.kuberay)
    world.gcs.set_actors(3)
    world.run(0.5)
    assert world.replicas == {"reserved": 3, "spot": 2}
    world.actors.insert(0, world.kuberay)
    world.run(2, interval=1)
    assert world.placed == world.replicas == {"reserved": 1, "spot": 2}


def test_in_pod_mode_kueue_chooses_which_pods_fit(make):
    world = make(RESERVED, SPOT, quota={"reserved": 2}, elastic=False)
    world.actors.remove(world.kueue)
    world.gcs.set_actors(4)
    world.run(0.5)
    assert world.replicas == {"reserved": 4, "spot": 2}
    newest = world.pods_of("reserved")[2:]
    for pod in newest:
        pod["spec"]["schedulingGates"] = []
    world.actors.append(world.kueue)
    world.run(1)
    assert (world.pods_of("reserved"), world.placed) == (newest, {"reserved": 2, "spot": 2})


def test_an_idle_node_of_a_gated_group_still_scales_down(make):
    world = running(make(RESERVED, SPOT, quota={"reserved": 2}, options={"idleTimeoutSeconds": 1}), 4)
    world.gcs.set_actors(0)
    world.run(20)
    assert world.replicas == {}


def test_only_demand_that_no_group_can_run_is_infeasible(make):
    world = make(group("reserved", maxReplicas=2), quota={"reserved": 0})
    world.gate("reserved", 0)
    world.actors.remove(world.controller)
    world.gcs.set_actors(5)  # Ray would cancel all five for the three above maxReplicas
    world.gcs.set_actors(1, GPU, name="trainer")
    world.run(5)
    assert (world.ray.infeasible, world.replicas) == (1, {})


class TestPreference:
    def test_priority_beats_fit(self, make):
        assert running(make(group("big", cpus=8, priority=10), SPOT), 1).placed == {"big": 1}
        assert running(make(group("big", cpus=8, priority=10), SPOT, extension=False), 1).placed == {
            "spot": 1
        }

    @pytest.mark.parametrize("accelerator", ["GPU", "TPU", "neuron_cores"])
    def test_cpu_work_opens_no_accelerator_node(self, make, accelerator):
        world = running(make(group("fast", priority=10, resources={accelerator: "1"}), SPOT), 2)
        assert world.replicas == {"spot": 2}
        world.gcs.set_actors(1, Bundle({accelerator: 1}), name="trainer")
        world.run(5)
        assert world.placed == {"spot": 2, "fast": 1}

    def test_labels_beat_priority_and_gates(self, make):
        world = make(RESERVED, group("zoned", labels={"zone": "a"}), quota={"zoned": 1})
        world.gcs.set_actors(2, Bundle(labels={"zone": "a"}))
        world.run(10)
        assert world.placed == world.replicas == {"zoned": 1}
        assert not world.ray.ever_infeasible

    def test_a_recent_allocation_failure_beats_priority_for_ten_minutes(self, make, monkeypatch):
        world = make(
            group("reserved", priority=10), group("big", cpus=8), quota={"reserved": 0}, allocate_timeout=0
        )
        world.actors.remove(world.controller)
        world.gcs.set_actors(1)
        world.run(20)
        assert world.placed == {"big": 1}

        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now + 601)
        world.gcs.set_actors(9)
        world.update()
        assert world.replicas == {"big": 1, "reserved": 1}

    @pytest.mark.parametrize("priority", [0, 5])
    def test_equal_priorities_behave_as_stock_ray(self, make, priority):
        groups = [group(name, cpus=cpus, priority=priority) for name, cpus in [("a", 1), ("b", 1), ("c", 4)]]
        ours, stock = (running(make(*groups, extension=on), 6).replicas for on in (True, False))
        assert ours == stock
        assert len(ours) == 3

    def test_the_annotation_stands_in_for_an_erased_field_and_loses_to_a_set_one(self, make):
        world = make(group("a"), group("b"))
        world.annotate(names.PRIORITIES, "a=1,b=10,gone=20")
        assert running(world, 2).placed == {"b": 2}
        world.groups["a"]["priority"] = 11
        assert running(world, 4).placed == {"a": 2, "b": 2}


class TestGangs:
    @pytest.mark.parametrize("strategy", ["PACK", "STRICT_SPREAD"])
    def test_a_placement_group_spreads_over_the_allowance_and_the_next_group(self, make, elastic, strategy):
        world = make(RESERVED, SPOT, quota={"reserved": 2}, elastic=elastic)
        world.gcs.set_placement_group([ONE_CPU] * 4, strategy)
        world.run(10)
        assert world.placed == world.replicas == {"reserved": 2, "spot": 2}

    @pytest.mark.parametrize("others", [[], [group("spot", maxReplicas=1)]], ids=["alone", "small spot"])
    def test_one_that_cannot_fit_stays_queued_whole(self, make, others):
        world = make(RESERVED, *others, quota={"reserved": 2})
        world.gcs.set_placement_group([ONE_CPU] * 4)
        world.run(100, interval=20)
        assert (world.replicas, world.held, world.deleted) == ({"reserved": 4}, {"reserved": 4}, [])
        assert not world.ray.ever_infeasible
        world.quota["reserved"] = 4
        world.run(5)
        assert world.placed == {"reserved": 4}

    @pytest.mark.parametrize("kuberay_delay", [0, 1])
    def test_no_part_is_admitted_when_the_next_group_turns_out_short_too(self, make, kuberay_delay):
        world = make(RESERVED, SPOT, quota={"reserved": 2, "spot": 1})
        world.gcs.set_placement_group([ONE_CPU] * 4)
        world.run(0.01)
        queued = world.pods_of("reserved")[:2]
        world.actors.remove(world.kuberay)  # so spot's gate comes before spot's pods
        world.run(kuberay_delay, interval=0.5)
        world.actors.insert(0, world.kuberay)
        world.run(30)
        assert world.pods_of("reserved") == queued
        assert (world.held, world.ray.nodes) == ({"reserved": 2, "spot": 2}, {})

    def test_it_makes_way_for_work_that_fits_and_then_queues_again(self, make):
        world = make(RESERVED, quota={"reserved": 2})
        world.gcs.set_placement_group([ONE_CPU] * 4)
        world.run(10)
        world.gcs.set_actors(1)
        world.run(30)
        assert world.placed == world.ray.nodes == {"reserved": 1}
        assert world.held == {"reserved": 4}

    @pytest.mark.parametrize("extension", [True, False], ids=["extended", "stock"])
    def test_in_pod_mode_the_part_that_kueue_admitted_waits_past_the_idle_timeout(self, make, extension):
        options = {"idleTimeoutSeconds": 1}
        world = make(RESERVED, quota={"reserved": 2}, elastic=False, options=options, extension=extension)
        world.gcs.set_placement_group([ONE_CPU] * 4)
        world.run(30)
        assert (world.ray.nodes, world.held, world.deleted) == ({"reserved": 2}, {"reserved": 2}, [])
        world.gcs.set_placement_group([])
        world.run(40)
        assert world.replicas == {}

    def test_its_pods_go_when_it_is_removed(self, make):
        world = make(RESERVED, quota={"reserved": 2})
        world.gcs.set_placement_group([ONE_CPU] * 4)
        world.run(10)
        world.gcs.set_placement_group([])
        world.run(5)
        assert world.held == world.replicas == {}

    def test_one_that_no_gate_explains_is_infeasible(self, make):
        world = make(RESERVED, quota={"reserved": 0})
        world.gate("reserved", 0)
        world.gcs.set_placement_group([ONE_CPU] * 2, "STRICT_PACK")
        world.run(5)
        assert world.ray.infeasible == 2

    @pytest.mark.parametrize(
        ("groups", "nodes"), [([], {}), ([SPOT], {"spot": 3})], ids=["alone", "with spot"]
    )
    def test_request_resources_is_filled_up_to_the_caps(self, make, elastic, groups, nodes):
        world = make(
            RESERVED, *groups, quota={"reserved": 2}, elastic=elastic, options={"idleTimeoutSeconds": 1}
        )
        world.gcs.request_resources([ONE_CPU] * 5)
        world.run(30)
        assert world.ray.nodes == {"reserved": 2, **nodes}
        assert all(pod["spec"]["schedulingGates"] for pod in world.deleted)
        assert not world.ray.ever_infeasible

    def test_a_constraint_behind_a_gate_does_not_swallow_other_demand(self, make, elastic):
        world = make(group("gpu", gpus=1, cpus=4), SPOT, quota={"gpu": 0}, elastic=elastic)
        world.gcs.request_resources([GPU] * 2)
        world.run(10)
        assert running(world, 2).placed == {"spot": 2}


class TestMultiHost:
    PAIRS = group("pairs", priority=10, numOfHosts=2)

    def test_an_odd_pod_of_room_stays_unused(self, make, elastic):
        world = make(self.PAIRS, SPOT, quota={"pairs": 3}, elastic=elastic)
        world.actors.remove(world.kubelet)
        world.gcs.set_actors(6)
        world.run(5)
        world.kubelet()
        assert world.placed == {"pairs": 2, "spot": 4}
        assert (world.replicas, world.held) == ({"pairs": 1, "spot": 4}, {})

    def test_a_half_that_runs_without_work_is_drained_first(self, make):
        world = make(self.PAIRS, quota={"pairs": 3}, elastic=False)
        world.gcs.set_placement_group([ONE_CPU] * 6)
        world.run(10)
        assert (world.replicas, world.held, world.ray.nodes) == ({"pairs": 1}, {}, {"pairs": 2})

    def test_a_half_with_work_is_kept_but_not_counted_on(self, make):
        world = make(self.PAIRS, SPOT, quota={"pairs": 3}, elastic=False)
        world.gcs.set_actors(6)
        world.run(15)
        assert (world.placed, world.held) == ({"pairs": 3, "spot": 3}, {"pairs": 1})

    def test_a_half_that_gets_work_before_it_is_drained_is_kept(self, make):
        world = make(self.PAIRS, quota={"pairs": 1}, elastic=False)
        world.gcs.set_placement_group([ONE_CPU] * 2)
        drain = world.gcs.drain_node
        world.gcs.drain_node = lambda **request: world.gcs.set_actors(1) or drain(**request)
        world.run(15)
        assert (world.placed, world.deleted) == ({"pairs": 1}, [])

    def test_one_actor_opens_a_whole_replica_of_the_preferred_group(self, make):
        assert running(make(self.PAIRS, SPOT), 1).ray.nodes == {"pairs": 2}

    @pytest.mark.parametrize(
        ("hosts", "actors", "mode"), [(4, 12, "Default"), (16, 32, "Default"), (2, 4, "Conservative")]
    )
    def test_rays_limit_on_launches_splits_no_replica(self, make, hosts, actors, mode):
        world = make(group("slices", numOfHosts=hosts), options={"upscalingMode": mode})
        world.gcs.set_actors(actors)
        world.run(15)
        assert (world.placed, world.replicas) == ({"slices": actors}, {"slices": actors // hosts})

    def test_a_gate_strands_no_host_that_was_requested_without_its_replica(self, make, elastic):
        first = group("first", priority=20, maxReplicas=7)  # leaves three of Ray's ten launches
        world = make(first, self.PAIRS, SPOT, quota={"pairs": 0}, elastic=elastic)
        world.gcs.set_actors(11)
        world.run(15)
        assert world.placed == world.replicas == {"first": 7, "spot": 4}
        world.quota["pairs"] = 2
        world.sleep(1)
        assert running(world, 12).placed == {"first": 7, "spot": 4, "pairs": 1}

    def test_a_pause_between_tasks_does_not_drain_the_host_that_has_long_been_idle(self, make):
        world = running(make(self.PAIRS), 1)
        world.run(100, interval=20)
        world.gcs.set_actors(0)
        world.update()
        world.sleep(1)
        assert (running(world, 1).placed, world.deleted) == ({"pairs": 1}, [])
        world.gcs.set_actors(0)
        world.run(100, interval=10)
        assert world.replicas == {}

    def test_idle_replicas_go_down_to_the_minimum(self, make):
        world = running(make(group("pairs", numOfHosts=2, minReplicas=1, replicas=1)), 4)
        world.gcs.set_actors(0)
        world.run(120, interval=10)
        assert (world.replicas, world.ray.nodes) == ({"pairs": 1}, {"pairs": 2})

    def test_an_odd_rest_gets_a_whole_replica_whose_idle_host_does_not_end_the_busy_one(self, make):
        options = {"idleTimeoutSeconds": 1}
        world = make(RESERVED, group("pairs", numOfHosts=2), quota={"reserved": 1}, options=options)
        assert running(world, 4).replicas == {"reserved": 1, "pairs": 2}
        world.run(90, interval=15)  # past the lifting of the gate
        assert (world.placed, world.gates) == ({"reserved": 1, "pairs": 3}, {})
        world.gcs.set_actors(0)
        world.run(15)
        assert world.replicas == {}


def test_the_pods_that_stay_are_those_that_kueue_would_ungate_before_kuberay_deletes_the_rest(make, elastic):
    world = make(RESERVED, SPOT, quota={"reserved": 0}, elastic=elastic)
    world.actors.remove(world.controller)
    world.gcs.set_actors(4)
    world.run(1, interval=0.5)
    by_name = sorted(pod["metadata"]["name"] for pod in world.pods_of("reserved"))
    for age, name in enumerate(by_name):
        world.pods[name]["metadata"]["creationTimestamp"] = f"2026-01-01T00:00:0{9 - age}Z"
    world.gate("reserved", 2)
    world.run(15)
    kept = sorted(pod["metadata"]["name"] for pod in world.pods_of("reserved"))
    assert kept == (by_name[:2] if elastic else by_name[2:])
