"""Gates for missing nodes, a ResourceQuota or an admission check, on Ray's real scheduler and reconciler.

The tests write the gates. tests/unit/test_stock_out.py has the controller's policy write them.
"""

import pytest

from scalegate.autoscaler import decision
from scalegate.contract.gates import (
    ADMISSION_CHECK_FAILED,
    KUEUE_DISAGREES,
    NO_CAPACITY,
    QUOTA_EXCEEDED,
    RESOURCE_QUOTA_EXCEEDED,
    Gate,
)
from scalegate.experiment.standin_gcs import ONE_CPU, Bundle
from tests.support.rayworld import World, group

RESERVED = group("reserved", priority=10)
SPOT = group("spot", priority=1)
LONG = 3600


@pytest.fixture(params=[True, False], ids=["elastic", "pods"])
def make(request):
    """Builds worlds whose demand has been asked for, and checks what must hold in all of them."""
    worlds = []

    def build(*groups, actors=4, nodes=None, resource_quota=None, **options):
        world = World(*groups, elastic=request.param, **options)
        world.actors.remove(world.controller)
        world.nodes, world.resource_quota = nodes or {}, resource_quota or {}
        world.gcs.set_actors(actors)
        world.run(10)
        worlds.append(world)
        return world

    yield build
    for world in worlds:
        assert (world.ray.lost, world.failed_loops, world.loop.fallback) == (0, 0, "active")
        assert not world.ray.ever_infeasible


def gate(world, allow, reason=NO_CAPACITY, **more):
    world.gate("reserved", allow, reason=reason, retry_in=LONG, **more)


def stock_out(make, *groups, **options):
    """Two of four pods have a node, and the gate has just come."""
    world = make(*(groups or (RESERVED, SPOT)), nodes={"reserved": 2}, **options)
    assert world.unscheduled == {"reserved": 2}
    gate(world, 2)
    return world


def deleted_with_node(world):
    return [pod["metadata"]["name"] for pod in world.deleted if pod["spec"]["nodeName"]]


class TestNoCapacity:
    def test_pods_without_a_node_move_in_one_request_and_give_their_quota_back(self, make):
        world = stock_out(make)
        world.requests.clear()
        world.update()
        world.sleep(0.1)
        assert world.placed == world.replicas == +world.charged == {"reserved": 2, "spot": 2}
        assert (len(world.deleted), deleted_with_node(world)) == (2, [])
        assert world.patches == 1

    def test_a_gate_of_kueues_leaves_them_alone_unless_the_other_cause_stands_too(self, make):
        world = stock_out(make)
        gate(world, 2, QUOTA_EXCEEDED)
        world.run(10)
        assert world.replicas == {"reserved": 4}
        gate(world, 2, QUOTA_EXCEEDED, also=(Gate(2, NO_CAPACITY, world.time(), world.time() + LONG),))
        world.run(5)
        assert world.placed == world.replicas == {"reserved": 2, "spot": 2}

    def test_a_stale_gate_withdraws_nothing(self, make):
        world = stock_out(make)
        world.gate("reserved", 2, reason=NO_CAPACITY, retry_in=-31, probe=True)
        world.run(10)
        assert (world.replicas, world.deleted) == ({"reserved": 4}, [])

    def test_a_pod_that_has_its_node_and_is_slow_to_start_stays(self, make):
        world = stock_out(make)
        world.actors.remove(world.kubelet)
        world.nodes["reserved"] = 3
        world.sleep(0.1)
        world.run(10)
        assert (world.replicas, deleted_with_node(world)) == ({"reserved": 3, "spot": 1}, [])

    @pytest.mark.parametrize("moment", ["before the request", "without a fence, before KubeRay acts"])
    def test_a_pod_that_gets_its_node_at_the_last_moment_is_kept(self, make, monkeypatch, moment):
        world = stock_out(make)
        world.actors.remove(world.kubelet)  # so that only the node speaks for it
        world.actors.remove(world.kuberay)
        withdrawals = decision.withdrawals

        def node_comes():
            world.nodes["reserved"] = 3
            world.scheduler()

        def decided(*arguments, **facts):
            node_comes()
            return withdrawals(*arguments, **facts)

        if moment == "before the request":
            monkeypatch.setattr(decision, "withdrawals", decided)
            world.update()
        else:
            world.refuse_fences()
            world.update()
            assert world.replicas["reserved"] == 2
            node_comes()
            world.update()
        world.actors = [world.kuberay, *world.actors, world.kubelet]
        world.sleep(0.1)
        world.run(15)
        assert (len(world.deleted), deleted_with_node(world)) == (1, [])
        assert world.replicas["reserved"] == world.ray.nodes["reserved"] == 3

    def test_with_no_other_group_the_pods_stay_and_start_when_nodes_come(self, make):
        world = stock_out(make, RESERVED, group("gpu", cpus=0, gpus=1))
        waiting = set(world.pods)
        world.gcs.set_actors(1, Bundle({"GPU": 1}), name="trainer")  # growth that they do not hold up
        world.run(60, interval=20)
        world.restart()
        world.run(10)
        assert (waiting <= set(world.pods), world.placed) == (True, {"reserved": 2, "gpu": 1})
        world.nodes = {}
        world.run(5)
        assert world.placed == {"reserved": 4, "gpu": 1}

    def test_only_what_another_group_can_take_goes_and_the_rest_with_its_demand(self, make):
        world = stock_out(make, RESERVED, group("spot", maxReplicas=1))
        world.run(15)
        assert world.replicas == {"reserved": 3, "spot": 1}
        world.gcs.set_actors(3)
        world.run(5)
        assert world.replicas == {"reserved": 2, "spot": 1}

    def test_min_replicas_stay_but_no_demand_waits_for_them(self, make):
        world = stock_out(make, group("reserved", priority=10, minReplicas=3, replicas=3), SPOT)
        world.run(30)
        assert (world.placed, world.replicas) == ({"reserved": 2, "spot": 2}, {"reserved": 3, "spot": 2})
        assert len(world.deleted) == 1

    @pytest.mark.parametrize(("most", "replicas"), [(2, {"reserved": 2, "spot": 2}), (1, {"reserved": 4})])
    def test_a_placement_group_moves_only_if_it_then_fits(self, make, most, replicas):
        world = make(RESERVED, group("spot", maxReplicas=most), actors=0, nodes={"reserved": 2})
        world.gcs.set_placement_group([ONE_CPU] * 4)
        world.run(5)
        gate(world, 2)
        world.run(15)
        assert world.replicas == replicas

    def test_a_replica_with_a_node_for_one_host_goes_only_once_that_is_idle(self, make):
        pairs = group("reserved", priority=10, numOfHosts=2)
        world = make(pairs, SPOT, nodes={"reserved": 1}, options={"idleTimeoutSeconds": 5})
        gate(world, 0)
        world.run(20)
        assert (world.placed, deleted_with_node(world)) == ({"reserved": 1, "spot": 3}, [])
        assert world.replicas == {"reserved": 1, "spot": 3}
        world.gcs.set_actors(0)
        world.run(30)
        assert (world.replicas, world.pods_of("reserved")) == ({}, [])


class TestNoticingTheGate:
    @pytest.mark.parametrize("wait", [12.1, 30.1, 120.1])
    def test_it_adds_little_to_the_controllers_wait(self, make, wait):
        world = make(RESERVED, SPOT, nodes={"reserved": 2})
        world.actors.append(lambda: world.now >= wait and not world.gates and gate(world, 2))
        while "spot" not in world.replicas:
            moved_at = world.now
            world.run(0.01)
        assert moved_at - wait <= max(0.5, 0.02 * wait)

    def test_looking_for_it_ends(self, make):
        world = make(RESERVED, SPOT, nodes={"reserved": 2})
        looks = []
        for _ in range(60):
            world.update()
            world.requests.clear()
            world.loop.wait(5)
            looks.append(len(world.requests))
        assert 50 < sum(looks) < 170
        assert looks[-5:] == [0] * 5

    @pytest.mark.parametrize("groups", [[RESERVED], [RESERVED, group("spot", maxReplicas=0)]])
    def test_nobody_looks_with_one_group_or_once_it_is_there(self, make, groups):
        world = make(*groups, nodes={"reserved": 2})
        if len(groups) > 1:
            gate(world, 2)
        world.update()
        world.requests.clear()
        world.loop.wait(5)
        assert world.requests == []


class TestResourceQuota:
    @pytest.mark.parametrize("kuberay", ["1.7", "1.8"])
    @pytest.mark.parametrize("restart", [False, True])
    def test_thirty_replicas_under_a_quota_for_two(self, make, kuberay, restart):
        world = make(RESERVED, SPOT, actors=30, resource_quota={"reserved": 2})
        world.stops_at_refused_pod = kuberay == "1.7"
        assert world.replicas == {"reserved": 12}
        gate(world, 2, RESOURCE_QUOTA_EXCEEDED)
        if restart:
            world.restart()
        world.update()
        assert world.replicas == {"reserved": 2, "spot": 10}
        world.run(20)
        assert world.placed == world.replicas == +world.charged == {"reserved": 2, "spot": 28}
        assert world.deleted == []

    def test_with_no_other_group_the_rest_is_asked_for_again_when_the_gate_clears(self, make):
        world = make(RESERVED, resource_quota={"reserved": 2})
        gate(world, 2, RESOURCE_QUOTA_EXCEEDED)
        world.run(10)
        assert world.replicas == +world.charged == {"reserved": 2}
        world.resource_quota = {}
        world.write_gates({})
        world.run(5)
        assert world.placed == world.replicas == {"reserved": 4}

    def test_replicas_that_the_user_started_with_are_lowered_too(self, make):
        world = make(group("reserved", replicas=4), actors=0)
        world.resource_quota["reserved"] = 4
        world.groups["reserved"]["replicas"] = 6
        gate(world, 4, RESOURCE_QUOTA_EXCEEDED)
        world.run(5)
        assert (world.replicas, world.deleted) == ({"reserved": 4}, [])

    def test_min_replicas_without_pods_stop_no_other_group(self, make):
        world = make(RESERVED, SPOT, actors=0, resource_quota={"reserved": 2})
        world.groups["reserved"].update(minReplicas=14, replicas=14)
        world.run(15)
        gate(world, 2, RESOURCE_QUOTA_EXCEEDED)
        world.gcs.set_actors(5)
        world.run(20)
        assert (world.placed, world.replicas) == ({"reserved": 2, "spot": 3}, {"reserved": 14, "spot": 3})
        world.requests.clear()
        world.run(20)
        assert "PATCH" not in dict(world.requests)

    def test_a_deletion_that_kuberay_never_gets_to_does_not_stop_the_lowering(self, make):
        world = make(RESERVED, SPOT, actors=0, resource_quota={"reserved": 0})
        world.groups["spot"]["replicas"] = 1
        world.sleep(0.1)
        world.stops_at_refused_pod = True
        (doomed,) = world.pods_of("spot")
        world.groups["reserved"]["replicas"] = 2
        world.groups["spot"].update(
            replicas=0, scaleStrategy={"workersToDelete": [doomed["metadata"]["name"]]}
        )
        gate(world, 0, RESOURCE_QUOTA_EXCEEDED)
        world.run(5)
        assert (world.replicas, world.deleted) == ({}, [doomed])

    def test_pods_that_kuberay_made_after_all_are_counted_again(self, make):
        world = make(RESERVED, resource_quota={"reserved": 2})
        gate(world, 2, RESOURCE_QUOTA_EXCEEDED)
        world.before_patch = lambda payload: (world.resource_quota.clear(), world.kuberay())
        world.run(15)
        assert world.placed == world.replicas == {"reserved": 4}


class TestProbe:
    @pytest.fixture
    def world(self, make):
        world = stock_out(make)
        world.run(10)
        gate(world, 2, probe=True)
        return world

    def test_without_demand_there_is_none(self, world):
        world.run(20)
        assert world.replicas == {"reserved": 2, "spot": 2}

    def test_nor_for_demand_that_prefers_another_group(self, make):
        world = make(group("reserved", priority=10, gpus=1), SPOT, actors=0)
        gate(world, 0, probe=True)
        world.gcs.set_actors(2)
        world.run(20)
        assert world.replicas == {"spot": 2}

    def test_one_replica_tries_no_demand_waits_for_it_and_it_goes_when_the_retry_ends(self, world):
        for actors in 7, 9:
            world.gcs.set_actors(actors)
            world.update()
            world.sleep(0.1)
            assert world.placed == {"reserved": 2, "spot": actors - 2}
            world.run(15)
            assert (world.unscheduled, len(world.deleted)) == ({"reserved": 1}, 2)
        world.restart()
        world.run(10)
        assert (world.unscheduled, len(world.deleted)) == ({"reserved": 1}, 2)
        gate(world, 2)
        world.run(5)
        assert world.placed == world.replicas == {"reserved": 2, "spot": 7}

    def test_one_that_gets_its_node_stays_and_no_second_follows(self, world):
        world.nodes = {}
        for actors in 5, 9:
            world.gcs.set_actors(actors)
            world.run(15)
        assert world.placed == world.replicas == {"reserved": 3, "spot": 6}

    def test_another_writers_gate_allows_none(self, make):
        world = make(RESERVED, SPOT, actors=0)
        gate(world, 0, probe=True)
        world.set_field("reserved", "example.com/maintenance")
        world.gcs.set_actors(1)
        world.run(15)
        assert world.replicas == {"spot": 1}

    def test_a_placement_group_that_only_this_group_can_run_gets_one(self, make):
        world = make(group("reserved", numOfHosts=2), actors=0, nodes={"reserved": 0})
        gate(world, 0, probe=True)
        world.gcs.set_placement_group([ONE_CPU] * 6)
        world.run(20)
        assert (world.replicas, world.unscheduled, world.deleted) == ({"reserved": 1}, {"reserved": 2}, [])


class TestAdmissionCheck:
    """To the extension a check that does not pass looks like a quota of 0."""

    def test_held_pods_move_and_no_probe_puts_an_elastic_clusters_work_at_risk(self, make):
        world = make(RESERVED, SPOT, quota={"reserved": 0})
        gate(world, 0, ADMISSION_CHECK_FAILED)
        world.run(5)
        assert world.placed == world.replicas == {"spot": 4}
        gate(world, 0, ADMISSION_CHECK_FAILED, probe=True)
        world.gcs.set_actors(5)
        world.run(15)
        assert (world.placed, world.held) == ({"spot": 5}, {} if world.elastic else {"reserved": 1})

    def test_no_later_demand_waits_behind_the_probe(self, make):
        world = make(RESERVED, group("gpu", cpus=0, gpus=1), actors=0, quota={"reserved": 0})
        gate(world, 0, ADMISSION_CHECK_FAILED, probe=True)
        world.gcs.set_actors(3)
        world.run(15)
        assert world.held == {"reserved": 1}
        world.gcs.set_actors(1, Bundle({"GPU": 1}), name="trainer")
        world.update()
        world.sleep(0.1)
        assert world.placed == {"gpu": 1}
        world.run(30)
        assert (world.held, len(world.deleted)) == ({"reserved": 1}, int(world.elastic))
        world.gcs.set_actors(0)
        world.run(5)
        assert world.held == ({} if world.elastic else {"reserved": 1})

    def test_with_no_other_group_they_stay_until_a_retry_replaces_them_with_one_new_pod(self, make):
        world = make(RESERVED, quota={"reserved": 0})
        gate(world, 0, ADMISSION_CHECK_FAILED)
        world.run(20)
        assert (world.held, world.deleted) == ({"reserved": 4}, [])
        gate(world, 0, ADMISSION_CHECK_FAILED, probe=True)
        world.run(60)
        assert (world.held, len(world.deleted)) == ({"reserved": 1}, 4)


@pytest.mark.parametrize("groups", [[RESERVED], [RESERVED, SPOT]], ids=["alone", "with spot"])
def test_each_step_down_of_an_allowance_is_followed_at_once(groups):
    world = World(*groups, quota={"reserved": 1})  # as where topology leaves room for one
    world.actors.remove(world.controller)
    world.gcs.set_actors(8)
    for allow, at in (4, 16.2), (2, 32.2), (1, 48.2):
        world.actors.append(
            lambda allow=allow, at=at: world.now >= at and gate(world, allow, KUEUE_DISAGREES)
        )
        world.run(at - world.now)
        world.actors.pop()
        assert world.now < at + 0.3
        world.update()
        assert world.replicas["reserved"] == allow
    world.run(5)
    assert world.placed == {"reserved": 1} | ({"spot": 7} if SPOT in groups else {})
