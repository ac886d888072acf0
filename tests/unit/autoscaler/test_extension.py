"""The extension among other writers, faults and restarts, on Ray's real scheduler and reconciler."""

import logging
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate.autoscaler import decision, gate_poller, seams
from scalegate.autoscaler.extension import Extension
from scalegate.contract import names
from scalegate.contract.gates import gate_names
from scalegate.experiment.standin_autoscaler import build_autoscaler
from scalegate.experiment.standin_gcs import ONE_CPU
from tests.support.rayworld import NAME, HttpError, World, group
from tests.support.seeded import seeded

FOREIGN = "example.com/maintenance"


def two_groups(actors=0, *, controller=True, **options):
    world = World(group("reserved", priority=10), group("spot"), **{"quota": {"reserved": 2}, **options})
    if not controller:
        world.actors.remove(world.controller)
    world.gcs.set_actors(actors)
    return world


def refused(**options):
    """Four pods are held and the gate is up, but the extension has yet to see it."""
    world = two_groups(4, **options)
    world.update()
    world.sleep(0.1)
    assert (world.held["reserved"] > 0, world.gates["reserved"].allow) == (True, 2)
    return world


def once(world, action):
    """Runs `action` between the read and the write of the next patch."""

    def before(payload):
        world.before_patch = lambda payload: None
        action()

    world.before_patch = before


def fail(*_, **__):
    raise RuntimeError("boom")


@pytest.fixture
def warnings(caplog):
    return lambda: [
        each.getMessage()
        for each in caplog.records
        if each.name.startswith("scalegate") and each.levelno >= logging.WARNING
    ]


class TestWhoseGate:
    @pytest.mark.parametrize("shape", ["objects", "strings"])
    def test_a_foreign_gate_holds_for_as_long_as_it_is_there(self, shape):
        world = two_groups(1, shape=shape)
        world.set_field("reserved", FOREIGN)
        world.run(5)
        world.actors.remove(world.controller)
        world.gate("reserved", 2)
        world.gcs.set_actors(2)
        world.run(200, interval=50)
        assert world.placed == {"spot": 2}
        world.set_field("reserved", FOREIGN, False)
        world.gcs.set_actors(3)
        world.run(5)
        assert world.placed == {"spot": 2, "reserved": 1}

    @pytest.mark.parametrize("record", ["stale", "missing", "malformed"])
    def test_a_dead_controller_blocks_nothing_for_long(self, record):
        world = two_groups(1, controller=False)
        world.gate("reserved", 0)
        if record != "stale":
            world.annotate(names.GATES, "{" if record == "malformed" else None)
        world.run(85, interval=85)
        world.gcs.set_actors(2)
        world.run(10, interval=10)
        assert world.placed == {"spot": 2}
        world.gcs.set_actors(3)
        world.run(5)
        assert world.placed == {"spot": 2, "reserved": 1}

    def test_our_field_without_a_record_counts_again_once_pods_stay_held(self):
        world = two_groups(controller=False, quota={"reserved": 0})
        world.set_field("reserved", names.QUOTA_GATE)
        world.run(100, interval=100)
        world.gcs.set_actors(1)
        world.run(5)
        assert world.held == {"reserved": 1}
        world.run(20)
        assert (world.placed, world.held) == ({"spot": 1}, {})

    @pytest.mark.parametrize("key", [names.GATES, names.PRIORITIES])
    def test_a_malformed_annotation_gets_one_warning(self, key, warnings):
        world = two_groups(2, controller=False)
        world.annotate(key, "{")
        world.run(15)
        assert (world.placed, world.loop.fallback) == ({"reserved": 2}, "active")
        (warning,) = warnings()
        assert f"RayCluster {NAME}: {key}" in warning

    def test_an_ignored_cluster_gets_stock_ray(self):
        ours, stock = (two_groups(4, quota={"reserved": 0, "spot": 0}, extension=on) for on in (True, False))
        for world in ours, stock:
            world.annotate(names.IGNORE, "true")
            world.run(15)
        assert (ours.held, ours.requests) == (stock.held, stock.requests)
        assert (sum(ours.held.values()), ours.deleted) == (4, [])
        assert names.IGNORE in ours.loop.fallback


class TestPatches:
    @pytest.mark.parametrize("shape", ["objects", "strings"])
    def test_they_keep_the_gate(self, shape):
        world = refused(shape=shape)
        gate = world.groups["reserved"]["scaleStrategy"]["scaleGate"]
        world.actors.remove(world.controller)
        world.run(5)
        assert len(world.groups["reserved"]["scaleStrategy"]["workersToDelete"]) == 2
        world.gcs.set_actors(5)
        world.run(5)
        assert world.groups["reserved"]["scaleStrategy"] == {"scaleGate": gate, "workersToDelete": []}

    def test_a_gate_cleared_meanwhile_stays_cleared(self):
        world = refused()
        once(world, lambda: world.groups["reserved"].pop("scaleStrategy"))
        world.update()
        assert world.replicas == {"reserved": 2, "spot": 2}
        assert list(world.groups["reserved"]["scaleStrategy"]) == ["workersToDelete"]

    @pytest.mark.parametrize("strategy", ["present", "absent"])
    def test_a_gate_added_meanwhile_stays(self, strategy):
        world = refused()
        if strategy == "absent":
            del world.groups["reserved"]["scaleStrategy"]
        once(world, lambda: world.set_field("reserved", FOREIGN))
        world.update()
        assert world.replicas == {"reserved": 2, "spot": 2}
        assert FOREIGN in gate_names(world.groups["reserved"])

    def test_one_request_withdraws_and_launches(self):
        world = refused()
        world.requests.clear()
        world.update()
        assert world.replicas == {"reserved": 2, "spot": 2}
        assert world.patches == 1

    def test_they_follow_reordered_groups(self):
        world = refused()
        world.gcs.set_actors(5)
        once(world, world.cluster["spec"]["workerGroupSpecs"].reverse)
        world.update()
        assert list(world.replicas.items()) == [("spot", 3), ("reserved", 2)]
        assert not world.groups["spot"]["scaleStrategy"]


class TestRequests:
    @pytest.mark.parametrize("quota", [{"reserved": 4}, {"reserved": 2}, {"reserved": 0, "spot": 0}])
    def test_a_steady_state_costs_no_more_than_stock_ray(self, quota):
        ours, stock = two_groups(4, quota=quota), two_groups(4, quota={}, extension=False)
        for world in ours, stock:
            world.run(5)
            world.sleep(5)
            world.requests.clear()
            world.run(15)
        assert ours.requests == stock.requests

    def test_looking_ends_with_the_admission(self):
        world = two_groups(2)
        world.update()
        world.requests.clear()
        world.loop.wait(5)
        assert 2 < len(world.requests) < 10
        assert world.now == pytest.approx(5)

    def test_looking_ends_without_a_verdict_too(self):
        world = two_groups(4, controller=False)
        world.run(gate_poller.LOOK_FOR + 5)
        assert 3 * gate_poller.LOOK_FOR < len(world.requests) < 10 * gate_poller.LOOK_FOR
        world.update()
        world.requests.clear()
        world.loop.wait(5)
        assert world.requests == []

    def test_a_late_verdict_is_acted_on_at_once(self):
        world = two_groups(4, controller=False)
        world.actors.append(lambda: world.now > 16 and not world.gates and world.gate("reserved", 0))
        world.run(16.1)
        assert world.now < 16.5

    def test_pods_that_never_come_cause_no_busy_loop(self):
        world = two_groups(4)
        world.actors.remove(world.kuberay)
        world.run(60)
        assert world.loops < 22

    def test_a_failing_api_server_is_not_pressed(self):
        world = two_groups(4)
        world.update()
        asked = []
        world.get = lambda path: asked.append(path) or fail()
        world.run(15)
        assert (len(asked), world.loops, world.loop.cluster) == (3, 4, None)


class TestFaults:
    def test_a_fault_in_the_decision_means_stock_ray_and_one_warning(self, monkeypatch, warnings):
        with monkeypatch.context() as patched:
            patched.setattr("scalegate.autoscaler.seams.scheduler.cap", fail)
            world = two_groups(2)
            world.run(15)
        assert (world.ray.pending, world.failed_loops) == (0, 0)
        assert world.loop.fallback == "failed: RuntimeError: boom"
        assert len(warnings()) == 1
        world.gcs.set_actors(4)
        world.run(5)
        assert (world.placed, world.loop.fallback) == ({"reserved": 2, "spot": 2}, "active")

    def test_a_fault_in_a_fence_leaves_the_plain_withdrawal(self, monkeypatch, warnings):
        monkeypatch.setattr("scalegate.autoscaler.fences._fence", fail)
        world = two_groups(4)
        world.run(15)
        assert (world.placed, world.held, len(warnings())) == ({"reserved": 2, "spot": 2}, {}, 1)

    def test_no_pod_is_named_while_its_fence_gets_no_answer(self):
        world = refused()
        world.before_pod_patch = fail
        world.run(15)
        assert world.deleted == []
        world.before_pod_patch = lambda payload: None
        world.run(15)
        assert world.placed == world.replicas == {"reserved": 2, "spot": 2}

    def test_a_fault_in_the_wait_leaves_the_plain_sleep(self, monkeypatch, warnings):
        monkeypatch.setattr(gate_poller.GatePoller, "wait", fail)
        world = two_groups(4)
        world.run(15)
        assert (world.placed, world.loops, len(warnings())) == ({"reserved": 2, "spot": 2}, 3, 1)

    def test_a_fault_in_the_reporter_does_not_harm_scaling(self, monkeypatch, warnings):
        monkeypatch.setattr("scalegate.experiment.standin_loop.Loop._reported", fail)
        world = two_groups(4)
        world.run(15)
        assert (world.placed, len(warnings())) == ({"reserved": 2, "spot": 2}, 1)

    @pytest.mark.parametrize("seam", ["module", "field"])
    def test_a_ray_without_the_seams_scales_and_reports(self, monkeypatch, warnings, seam):
        from scalegate.autoscaler.seams import fallback

        if seam == "module":
            monkeypatch.delattr(seams, "fallback")
            monkeypatch.delitem(sys.modules, fallback.__name__)
            monkeypatch.setitem(sys.modules, "ray.autoscaler.v2.scheduler", SimpleNamespace())
        else:
            monkeypatch.setattr(fallback, "_REQUEST_FIELDS", {"renamed"})
        world = two_groups(2)
        world.run(15)
        assert world.ray.pending == 0
        assert world.loop.cluster["metadata"]["name"] == NAME
        assert "is not supported" in world.loop.fallback
        assert len(warnings()) == 1

    def test_the_reporter_gets_what_ray_read_and_an_error_that_ends_stock_ray_still_does(self):
        world, reports = two_groups(), []
        world.sync()
        autoscaler = build_autoscaler(NAME, "team", world, world.gcs)
        extension = Extension(autoscaler, NAME, world, lambda *report: reports.append(report), world)
        extension.update()
        cluster, fallback, state = reports.pop()
        assert (cluster, fallback, len(state.node_states)) == (world.cluster, "active", 1)

        autoscaler = build_autoscaler(NAME, "team", world, world.gcs)
        autoscaler.update_autoscaling_state = fail  # as Ray does, from 2.55 on, when GCS refuses its token
        extension = Extension(autoscaler, NAME, world, lambda *report: reports.append(report), world)
        with pytest.raises(RuntimeError, match="boom"):
            extension.update()
        assert reports == [(None, "active", None)]


def update_while_quota_frees(world, quota, monkeypatch):
    """One loop, in which Kueue admits the pods after the extension has seen them held."""
    withdrawals = decision.withdrawals

    def slowly(*arguments, **facts):
        world.quota["reserved"] = quota
        world.sleep(1)
        return withdrawals(*arguments, **facts)

    with monkeypatch.context() as patched:
        patched.setattr(decision, "withdrawals", slowly)
        world.update()


def update_without_writes(world):
    def unavailable(payload):
        raise HttpError(503)

    usual = world.before_patch, world.before_pod_patch
    world.before_patch = world.before_pod_patch = unavailable
    world.update()
    world.before_patch, world.before_pod_patch = usual


@pytest.mark.parametrize("elastic", [True, False], ids=["elastic", "pods"])
class TestInterruptedWithdrawal:
    @pytest.mark.parametrize("restart", [True, False], ids=["restart", "same process"])
    def test_a_withdrawal_that_failed_is_sent_again(self, elastic, restart):
        world = refused(elastic=elastic)
        update_without_writes(world)
        world.sleep(1)
        assert world.replicas == {"reserved": 4}
        if restart:
            world.restart()
        world.run(15)
        assert world.placed == world.replicas == {"reserved": 2, "spot": 2}

    def test_a_restart_before_kuberay_has_acted(self, elastic):
        # Ray forgets a launch that has no pods yet and repeats it. The extra nodes idle out.
        world = refused(elastic=elastic, options={"idleTimeoutSeconds": 1})
        world.actors.remove(world.kuberay)
        world.update()
        world.restart()
        world.run(10)
        world.actors.insert(0, world.kuberay)
        world.run(25)
        assert (world.ray.pending, world.held, world.ray.lost) == (0, {}, 0)
        assert world.replicas == {"reserved": 2, "spot": 2}

    def test_pods_admitted_after_a_failed_withdrawal_are_kept(self, elastic):
        world = refused(elastic=elastic)
        update_without_writes(world)
        world.quota["reserved"] = 4
        world.gcs.set_actors(6)
        world.sleep(1)
        world.run(20)
        assert (world.placed, world.deleted, world.failed_loops) == ({"reserved": 4, "spot": 2}, [], 0)
        assert world.replicas == world.placed
        world.cluster["spec"]["autoscalerOptions"]["idleTimeoutSeconds"] = 1
        world.gcs.set_actors(0)
        world.run(20)
        assert world.replicas == {}  # Ray manages them again

    def test_pods_admitted_before_the_request_is_sent_are_left_out_of_it(self, elastic, monkeypatch):
        world = refused(elastic=elastic)
        update_while_quota_frees(world, 4, monkeypatch)
        world.run(15)
        assert (world.placed, world.deleted, world.failed_loops) == ({"reserved": 4}, [], 0)
        assert world.replicas["reserved"] == 4

    @pytest.mark.parametrize("quota", [4, 20])
    def test_spared_pods_that_are_slow_to_start_are_not_asked_for_again(self, elastic, quota, monkeypatch):
        world = World(group("reserved"), quota={"reserved": 2}, elastic=elastic)
        world.actors.remove(world.kubelet)
        world.gcs.set_actors(4)
        world.update()
        world.sleep(0.1)
        update_while_quota_frees(world, quota, monkeypatch)
        for _ in range(4):
            world.run(5)
            assert (world.replicas, world.deleted) == ({"reserved": 4}, [])

    @pytest.mark.parametrize("first_try", [World.update, update_without_writes], ids=["at once", "retried"])
    def test_pods_without_a_fence_are_taken_back_if_they_are_admitted(self, elastic, first_try, warnings):
        world = refused(elastic=elastic)
        world.refuse_fences()
        world.actors.remove(world.kuberay)
        world.update()
        assert world.replicas == {"reserved": 2, "spot": 2}
        world.quota["reserved"] = 4
        for pod in world.pods_of("reserved"):
            pod["spec"]["schedulingGates"] = []
        world.sleep(1)
        first_try(world)
        world.run(5)
        world.actors.insert(0, world.kuberay)
        world.run(15)
        assert (world.placed, world.deleted, world.failed_loops) == ({"reserved": 4}, [], 0)
        assert world.replicas["reserved"] == 4
        world.cluster["spec"]["autoscalerOptions"]["idleTimeoutSeconds"] = 1
        world.gcs.set_actors(0)
        world.run(20)
        assert (world.replicas, world.ray.nodes) == ({}, {})  # Ray manages them again
        assert sum("refused a patch of pods/reserved" in each for each in warnings()) == 1

    def test_a_launch_right_after_a_withdrawal_waits_for_kuberay(self, elastic):
        world = refused(elastic=elastic)
        world.update()
        world.gcs.set_actors(5)
        world.update()
        assert world.replicas == {"reserved": 2, "spot": 3}


class TestHalfAdmittedReplica:
    """KubeRay deletes all hosts of a replica when workersToDelete names one."""

    @pytest.fixture
    def world(self):
        world = World(group("pairs", priority=10, numOfHosts=2), quota={"pairs": 1}, elastic=False)
        world.gcs.set_actors(2)
        return world

    @pytest.mark.parametrize("withdraw", [World.update, update_without_writes], ids=["sent", "failed"])
    def test_a_host_with_a_node_either_never_starts_or_keeps_its_replica(self, world, withdraw):
        world.actors.remove(world.kubelet)
        world.update()
        world.sleep(0.1)
        world.actors.remove(world.kuberay)
        withdraw(world)
        world.kubelet()
        world.run(5)
        world.actors.insert(0, world.kuberay)
        world.run(15)
        kept = {} if withdraw is World.update else {"pairs": 1}
        assert (world.placed, world.replicas, world.ray.lost) == (kept, kept, 0)

    @pytest.mark.parametrize("actors", [2, 0], ids=["gets work", "stays idle"])
    def test_a_host_whose_container_runs_is_waited_for_until_ray_does(self, world, actors):
        def start_containers():
            for pod in world.pods_of("pairs", held=False):
                pod["status"]["containerStatuses"] = [{"state": {"running": {}}}]

        world.actors[world.actors.index(world.kubelet)] = start_containers
        world.run(15)
        world.gcs.set_actors(actors)
        world.run(15)
        assert (world.replicas, world.deleted) == ({"pairs": 1}, [])
        world.kubelet()
        world.run(15)
        kept = {"pairs": 1} if actors else {}
        assert (world.placed, world.replicas, len(world.deleted)) == (kept, kept, 0 if actors else 2)

    @pytest.mark.parametrize("quota", [1, 2], ids=["held", "admitted and slow to start"])
    def test_rays_timeout_for_the_other_host_does_not_end_the_one_with_work(self, world, quota):
        world.run(15)
        assert (world.placed, world.held) == ({"pairs": 1}, {"pairs": 1})
        world.actors.remove(world.kubelet)
        world.quota["pairs"] = quota
        world.sleep(1)
        world.restart(allocate_timeout=0)
        world.run(30)
        assert (world.ray.lost, world.deleted, world.failed_loops) == (0, [], 0)


HAPPENINGS = st.one_of(
    st.tuples(st.just("actors"), st.sampled_from(range(7, -1, -1))),
    st.tuples(st.just("gang"), st.sampled_from([5, 2, 0])),
    st.tuples(st.just("request"), st.sampled_from([6, 0])),
    st.tuples(st.just("quota"), st.tuples(st.sampled_from("ab"), st.integers(0, 4))),
    st.just(("restart", None)),
)
HISTORIES = st.lists(st.tuples(HAPPENINGS, st.sampled_from([0.01, 2, 6])), min_size=12, max_size=12)


@pytest.mark.parametrize("elastic", [True, False], ids=["elastic", "pod mode"])
@seeded(3, shrink=False)
@given(HISTORIES.filter(lambda history: len(set(history)) > 6))  # so few that none should be the simplest
def test_random_histories_lose_no_work_and_end_with_all_demand_placed(elastic, history):
    groups = [group("a", priority=3), group("b", priority=2), group("c", maxReplicas=2)]
    world = World(*groups, quota={"a": 1, "b": 1}, elastic=elastic, options={"idleTimeoutSeconds": 3})
    steps = {
        "actors": lambda count: world.gcs.set_actors(count),
        "gang": lambda count: world.gcs.set_placement_group([ONE_CPU] * count),
        "request": lambda count: world.gcs.request_resources([ONE_CPU] * count),
        "quota": lambda pair: world.quota.update([pair]),
        "restart": lambda _: world.restart(),
    }
    for (step, value), seconds in history:
        steps[step](value)
        world.run(seconds)
    world.quota.update(a=3, b=20)
    world.run(30)
    assert (world.ray.pending, world.held, world.ray.lost, world.failed_loops) == (0, {}, 0, 0)
    assert not world.ray.ever_infeasible
    assert world.loop.fallback == "active"
