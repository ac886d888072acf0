"""Workers move back: Ray's real autoscaler, the extension and the real policy, on a made-up clock."""

import logging
import random
from functools import partial

import pytest
from ray.core.generated.gcs_service_pb2 import GetAllActorInfoReply

from scalegate.autoscaler.idle.records import Load
from scalegate.autoscaler.returns.moves import POD_WITHIN, START_WITHIN
from scalegate.autoscaler.seams.drains import RayNodes
from scalegate.contract import names
from scalegate.contract.returns import MOST_ENTRIES
from scalegate.experiment.standin_gcs import Bundle
from tests.support import objects
from tests.support.rayworld import HttpError, group
from tests.support.returning import COHORT, STEADY, ReturningWorld

NEVER_IDLE = {"idleTimeoutSeconds": 10**6}  # so that Ray clears up nothing that a return leaves behind


@pytest.fixture(autouse=True)
def no_contained_fault(caplog):
    yield
    faults = [
        each for each in caplog.get_records("call") if each.exc_info and each.name.startswith("scalegate")
    ]
    assert not faults, caplog.text


@pytest.fixture(autouse=True)
def unchecked_config(monkeypatch):
    """Ray checks its config against a JSON schema twice a loop, which is two thirds of these tests' time."""
    for module in "v2.instance_manager.config", "_private.kuberay.autoscaling_config":
        monkeypatch.setattr(f"ray.autoscaler.{module}.validate_config", lambda _: None)


@pytest.fixture(params=[True, False], ids=["elastic", "pods"])
def start(request):
    return lambda *groups, **more: ReturningWorld(
        *groups, elastic=request.param, **{"options": NEVER_IDLE} | more
    )


def hold_starts(world):
    """Pods get their nodes, and Ray does not start on them until the function that this returns is called."""
    world.actors.remove(world.kubelet)
    return lambda: world.actors.insert(3, world.kubelet)


def test_all_move_back_one_at_a_time_and_the_cluster_is_never_smaller(start):
    world = start()
    world.fall_back(3)
    assert (world.placed, world.status.wants) == ({"spot": 3}, (("first", 3),))
    world.quota["first"] = 3
    world.run(STEADY - 6)
    assert world.replicas == {"spot": 3}
    world.run(30)
    world.assert_at_rest(first=3)
    assert (world.fewest, world.most_pods, world.moves) == (3, 4, ["moved"] * 3)

    world.run(400, interval=100)
    requests = len(world.requests)
    world.run(50)
    assert (world.moves, world.status.wants, len(world.requests) - requests) == ([], (), 10 * 3)


def test_without_the_setting_nothing_moves_and_nothing_is_written(start):
    world = start(settings={})
    world.fall_back(2)
    world.quota["first"] = 2
    world.run(120)
    world.assert_at_rest(spot=2)
    assert not {names.ROOM, names.AUTOSCALER} & world.cluster["metadata"]["annotations"].keys()


def test_a_bad_value_turns_it_off(caplog):
    world = ReturningWorld(settings={names.RETURN_AFTER: "10m"})
    world.fall_back()
    world.quota["first"] = 1
    world.run(60)
    world.assert_at_rest(spot=1)
    assert caplog.text.count("'10m' is not a number of seconds") == 1


def test_a_worker_waits_until_it_has_run_that_long():
    world = ReturningWorld(settings={names.RETURN_AFTER: "100"})
    world.fall_back()
    world.quota["first"] = 1
    world.run(70)
    (entry,) = world.status.returns.waiting
    assert (entry.state, entry.to, world.status.wants) == ("young", "first", ())
    world.until(lambda: world.moves)
    assert 0 <= world.time() - entry.at < 7


def test_a_tenth_moves_at_once_and_the_record_stays_small():
    world = ReturningWorld(group("first", maxReplicas=99), group("spot", maxReplicas=99))
    world.gcs.set_tasks(59)
    world.run(60)
    world.settle()
    assert (len(world.waiting), world.status.returns.more) == (MOST_ENTRIES, 59 - MOST_ENTRIES)
    world.quota["first"] = 12
    world.run(40)
    world.assert_at_rest(first=12, spot=47)
    assert (world.fewest, world.most_pods) == (59, 59 + 5)


def test_the_highest_group_with_room_gets_it_and_a_higher_one_later():
    world = ReturningWorld(group("a"), group("b"), group("c"), quota={"a": 0, "b": 0})
    world.fall_back(2)
    world.quota["b"] = 2
    world.run(40)
    world.assert_at_rest(b=2)
    world.quota["a"] = 1
    world.run(40)
    world.assert_at_rest(a=1, b=1)


def test_min_and_max_replicas_hold(start):
    world = start(group("first", maxReplicas=2), group("spot", minReplicas=2, replicas=2))
    world.fall_back(5)
    world.quota["first"] = 9
    world.run(60)
    world.assert_at_rest(first=2, spot=3)
    kept = ("held", "minReplicas of spot keeps it")
    assert world.waiting == [("no-room", "first is at its maxReplicas"), kept, kept]
    world.groups["first"]["maxReplicas"] = 9
    world.annotate("changed", "yes")
    world.run(60)
    world.assert_at_rest(first=3, spot=2)


def labelled(name, **labels):
    return group(name, labels=labels)


STAYS = {
    "an actor": ((), lambda gcs: gcs.set_actors(1), "one of the actors runs on it"),
    "a bundle": (
        (),
        lambda gcs: gcs.set_placement_group([Bundle()]),
        "it holds a bundle of a placement group",
    ),
    "a smaller worker": ((group("first"), group("spot", cpus=2)), None, "a worker of first has less CPU"),
    "a missing resource": ((group("first"), group("spot", gpus=1)), None, "a worker of first has no GPU"),
    "a missing label": (
        (labelled("first", zone="a"), labelled("spot", zone="b")),
        None,
        "a worker of first lacks the label zone=b",
    ),
    "an accelerator that it has no use for": (
        (group("first", gpus=1), group("spot")),
        None,
        "it would take up a GPU of first for work that needs none",
    ),
    "other hosts": (
        (group("first", numOfHosts=2), group("spot")),
        None,
        "a replica of first has 2 host(s), not 1",
    ),
}


@pytest.mark.parametrize(("groups", "work", "reason"), STAYS.values(), ids=list(STAYS))
def test_what_holds_a_worker_is_named_and_nothing_is_launched(groups, work, reason):
    world = ReturningWorld(*groups)
    (work or (lambda gcs: gcs.set_tasks(1)))(world.gcs)
    world.settle()
    world.quota["first"] = 4
    world.run(90)
    world.assert_at_rest(spot=1)
    assert (world.waiting, world.status.wants, world.most_pods) == ([("held", reason)], (), 1)


def test_an_elastic_cluster_does_not_risk_an_admission_check(start):
    world = start()
    world.policy.queue_spec = {"admissionChecksStrategy": {"admissionChecks": [{"name": "provisioning"}]}}
    world.fall_back()
    world.quota["first"] = 1
    world.run(40)
    world.assert_at_rest(**{"spot" if world.elastic else "first": 1})


def test_an_idle_worker_is_left_to_ray_unless_request_resources_keeps_it():
    world = ReturningWorld()
    world.fall_back(2)
    world.gcs.set_tasks(0)
    world.quota["first"] = 2
    world.run(40)
    assert (world.waiting, world.moves) == ([("held", "it is idle, so Ray will remove it")] * 2, [])
    world.gcs.request_resources([Bundle()] * 2)
    world.run(40)
    world.assert_at_rest(first=2)


def test_a_worker_whose_actors_cannot_be_read_stays(monkeypatch):
    world = ReturningWorld()
    world.fall_back()
    monkeypatch.setattr(world.gcs, "actors", lambda: 1 / 0)
    world.quota["first"] = 1
    world.run(60)
    world.assert_at_rest(spot=1)
    assert "Ray's actors cannot be read" in world.waiting[0][1]


@pytest.mark.parametrize(
    ("version", "reasons"), [("2.56.0", {"01": "Serve moves only from Ray 2.61 on"}), ("2.61.0", {})]
)
def test_a_serve_replica_holds_its_worker_on_a_ray_whose_serve_ignores_a_drain(monkeypatch, version, reasons):
    replica = {"name": "SERVE_REPLICA::default#app#x", "ray_namespace": "serve", "is_detached": True}
    table = GetAllActorInfoReply(actor_table_data=[replica | {"address": {"node_id": b"\x01"}}])
    nodes = RayNodes("")
    monkeypatch.setattr(nodes, "_call", lambda *_, **__: table)
    monkeypatch.setattr(nodes, "load", lambda: Load("session", ()))
    monkeypatch.setattr(nodes, "ray_version", lambda: version)
    assert nodes.actors() == reasons


def test_few_raylets_are_asked_in_one_loop_and_every_one_has_its_turn(monkeypatch):
    def processes(node):
        asked.append(world.loops)
        return "" if node == free else "a driver runs on it"

    world, asked = ReturningWorld(), []
    world.fall_back(20)
    free = world.gcs._alive()[-1].id.hex()
    monkeypatch.setattr(world.gcs, "processes", processes)
    world.quota["first"] = 1
    world.run(120)
    world.assert_at_rest(first=1, spot=19)
    assert max(map(asked.count, asked)) <= 2


def test_a_drain_that_keeps_failing_ends_the_move(monkeypatch):
    world = ReturningWorld(options={"idleTimeoutSeconds": 10})
    world.fall_back()
    monkeypatch.setattr(world.gcs, "drain", lambda _: 1 / 0)
    world.quota["first"] = 1
    world.until(lambda: world.moves == ["given-up"])
    world.run(15)
    world.assert_at_rest(spot=1)
    assert world.status.returns.moves[0].detail.startswith("the drain failed")


def test_an_actor_that_comes_while_the_replacement_starts_keeps_its_worker(start):
    world = start()
    world.fall_back()
    let_start = hold_starts(world)
    world.quota["first"] = 1
    world.until(lambda: world.pods_of("first", held=False))
    world.gcs.set_tasks(0)
    world.gcs.set_actors(1)
    let_start()
    world.run(120)
    world.assert_at_rest(spot=1)
    (move,) = world.status.returns.moves
    assert (move.state, move.detail, world.fewest) == ("given-up", "one of the actors runs on it", 1)


def test_tasks_that_take_up_a_detected_resource_while_the_replacement_starts_keep_their_worker():
    world = ReturningWorld(options={"idleTimeoutSeconds": 60})
    world.fall_back()
    old = world.gcs._alive()[-1]
    old.total["accelerator_type:A10G"] = old.free["accelerator_type:A10G"] = 1
    let_start = hold_starts(world)
    world.quota["first"] = 1
    world.until(lambda: world.pods_of("first", held=False))
    world.gcs.set_tasks(1, Bundle({"CPU": 1, "accelerator_type:A10G": 0.001}))
    let_start()
    world.run(90)
    world.assert_at_rest(spot=1)
    assert world.status.returns.moves[0].detail == "a worker of first has no accelerator_type:A10G"


def test_a_move_ends_when_ray_starts_anew_in_the_draining_pod():
    """As after a restart of the head, where the workers' restartPolicy is not Never."""
    world = ReturningWorld(options=NEVER_IDLE)
    world.fall_back(seconds=10**4)
    world.quota["first"] = 1
    world.until(lambda: world.moves == ["draining"])
    world.gcs._nodes.clear()
    world.gcs._work.clear()
    world.restart()
    world.run(45)
    assert world.moves == ["given-up"]


def test_a_drain_that_does_not_end_uses_up_the_budget_and_counts_against_the_limits(start):
    world = start(group("first"), group("spot", maxReplicas=2))
    world.fall_back(2, seconds=10**4)
    world.quota["first"] = 2
    world.run(100, interval=20)
    assert (world.replicas, world.moves) == ({"first": 1, "spot": 2}, ["draining"])
    assert world.waiting == [("next", "only 1 worker(s) may move or drain at once")]

    # Ray would ask for a third of spot, which could never get a pod, and wait for that one.
    world.gcs.set_actors(3)
    world.run(30)
    assert (world.replicas["spot"], world.ray.pending, world.ray.ever_infeasible) == (2, 1, False)
    world.quota["first"] = 3
    world.run(15)
    assert (world.ray.pending, world.ray.lost) == (0, 0)


def multi_host(start):
    world = start(group("first", numOfHosts=2), group("spot", numOfHosts=2))
    world.gcs.set_tasks(1, name="long", seconds=100)
    world.fall_back(1)
    return world


@pytest.mark.parametrize("restarts", [False, True])
def test_the_hosts_of_a_replica_leave_together_once_the_last_is_done(start, restarts):
    world = multi_host(start)
    world.quota["first"] = 3
    world.until(lambda: world.moves == ["draining"])
    for _ in range(4):
        world.run(20)
        assert (len(world.pods_of("spot")), world.ray.nodes) == (2, {"first": 2, "spot": 1})
        if restarts:
            world.restart()
    world.run(40)
    world.assert_at_rest(first=2)
    assert world.fewest == 2


def test_a_restart_between_the_hosts_of_a_replica_drains_the_rest(monkeypatch):
    world = multi_host(ReturningWorld)
    drain = world.gcs.drain

    def dies(node):
        drain(node)
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(world.gcs, "drain", dies)
    world.quota["first"] = 2
    with pytest.raises(KeyboardInterrupt):
        world.run(60)
    world.restart()
    world.run(120)
    world.assert_at_rest(first=2)


def test_a_replica_that_has_lost_a_host_is_replaced_as_without_the_setting():
    world = multi_host(ReturningWorld)
    before = world.pods_of("spot")
    world.gcs._kill(world.gcs._alive()[-1])
    world.run(20)
    assert (world.deleted, world.placed) == (before, {"spot": 2})


def test_hosts_with_a_liveness_probe_stay_while_any_has_work():
    world = multi_host(ReturningWorld)
    for pod in world.pods_of("spot"):
        pod["spec"]["containers"][0]["livenessProbe"] = {}
    world.quota["first"] = 2
    world.run(60)
    assert "liveness probe" in world.waiting[0][1]
    world.gcs.request_resources([Bundle()] * 2)
    world.gcs.set_tasks(0)
    world.gcs.set_tasks(0, name="long")
    world.run(40)
    world.assert_at_rest(first=2)


# The steps of a move, each as a condition that first holds after some loop.
STEPS = {
    "recorded": lambda world: world.moves == ["starting"],
    "asked": lambda world: "first" in world.replicas,
    "admitted": lambda world: world.pods_of("first", held=False),
    "draining": lambda world: world.moves == ["draining"],
    "deleting": lambda world: "spot" not in world.replicas,
}


def at_step(start, step):
    world = start()
    world.fall_back(seconds=3)
    kubelet = world.kubelet
    seen = {}

    def slow_kubelet():
        if world.now - max(seen.setdefault(name, world.now) for name in world.pods) >= 6:
            kubelet()

    world.actors[world.actors.index(kubelet)] = slow_kubelet
    world.actors.remove(world.kuberay)
    world.actors.insert(0, lambda: world.now % 2 != 0.5 or world.kuberay())
    world.quota["first"] = 1
    world.until(lambda: STEPS[step](world))
    return world


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("half", ["autoscaler", "controller"])
def test_a_restart_at_any_step_still_ends_in_one_move(start, half, step):
    world = at_step(start, step)
    (world.policy if half == "controller" else world).restart()
    world.run(40, interval=20)
    world.assert_at_rest(first=1)
    assert (world.fewest, world.most_pods, len(world.deleted), world.moves) == (1, 2, 1, ["moved"])


@pytest.mark.parametrize("step", ["recorded", "asked", "admitted"])
@pytest.mark.parametrize("restarts", [False, True])
def test_quota_that_goes_away_before_the_drain_undoes_the_move(start, step, restarts):
    world = at_step(start, step)
    world.quota["first"] = 0
    world.sleep(0.25)
    for _ in range(8 if restarts else 0):
        world.restart()
        world.run(0.5)
    world.run(60)
    world.assert_at_rest(spot=1)
    assert (world.fewest, world.moves) == (1, ["given-up"])
    world.quota["first"] = 1
    world.run(90)
    world.assert_at_rest(first=1)


def test_a_queue_that_counts_the_replacement_twice_for_a_moment_undoes_nothing(start):
    world = at_step(start, "admitted")
    world.policy.others = [objects.workload("counted-twice", {"first": 1}, admitted=True)]
    world.run(1.5, interval=0.5)
    world.policy.others = []
    world.run(15)
    world.assert_at_rest(first=1)
    assert world.moves == ["moved"]


def test_quota_that_goes_away_during_the_drain_changes_nothing(start):
    world = at_step(start, "draining")
    world.quota["first"] = 0
    world.run(60)
    world.assert_at_rest(first=1)


def test_a_controller_that_dies_moves_nothing_once_its_record_has_run_out():
    world = ReturningWorld(settings={names.RETURN_AFTER: "300"})
    world.fall_back()
    world.quota["first"] = 1
    world.run(40)
    world.actors.remove(world.policy)
    world.run(400, interval=50)
    world.assert_at_rest(spot=1)
    assert world.waiting == [("no-room", "the controller does not say what room first has")]


def test_turning_the_setting_off_withdraws_the_replacement(start):
    world = at_step(start, "asked")
    world.annotate(names.RETURN_AFTER, None)
    world.run(60)
    world.assert_at_rest(spot=1)


def test_nothing_is_launched_that_the_record_does_not_hold(monkeypatch):
    world = ReturningWorld()
    world.fall_back()
    monkeypatch.setattr(world.loop._extension, "_report", lambda *_: None)
    world.quota["first"] = 1
    world.run(60)
    assert world.most_pods == 1


def test_a_launch_that_the_api_server_refuses_is_tried_again():
    def refuse(_):
        raise HttpError(503)

    world = ReturningWorld()
    world.fall_back()
    world.before_patch = refuse
    world.quota["first"] = 1
    world.run(30)
    world.before_patch = lambda _: None
    world.run(30)
    world.assert_at_rest(first=1)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_replacement_that_never_starts_is_withdrawn(start, restarts):
    world = start()
    world.fall_back()
    hold_starts(world)
    world.quota["first"] = 1
    world.until(lambda: world.moves)
    world.run(START_WITHIN - 60, interval=60)
    if restarts:
        world.restart()
    assert world.moves == ["starting"]
    world.until(lambda: world.moves == ["given-up"])
    world.run(50)
    world.assert_at_rest(spot=1)
    assert (world.fewest, world.waiting) == (1, [("next", "the last move to first was given up")])


def test_a_replacement_whose_pod_is_refused_gives_its_replica_and_its_quota_back(start):
    """As by a policy webhook, which raises no gate."""
    world = start()
    world.fall_back()
    world.resource_quota["first"] = 0
    world.quota["first"] = 1
    world.until(lambda: world.replicas == {"first": 1, "spot": 1})
    world.run(POD_WITHIN + 20, interval=20)
    world.assert_at_rest(spot=1)
    assert (world.moves, world.charged.get("first", 0)) == (["given-up"], 0)
    world.resource_quota.clear()
    world.run(120)
    world.assert_at_rest(first=1)


def test_after_a_stock_out_each_probe_is_one_pod_and_only_one_that_runs_moves_anything(start):
    world = start(quota={"first": 9})
    world.nodes["first"] = 0
    world.gcs.set_tasks(3)
    world.run(130)
    world.settle()
    world.run(1300, interval=40)
    assert (world.placed, world.fewest, world.most_pods) == ({"spot": 3}, 3, 4)
    assert [pod["metadata"]["labels"]["ray.io/group"] for pod in world.deleted] == ["first"] * 2
    world.nodes.clear()
    world.until(lambda: world.replicas == {"first": 3}, 1800)
    world.run(10)
    world.assert_at_rest(first=3)
    assert world.fewest == 3


def test_quota_that_comes_and_goes_every_few_seconds_moves_nothing(start):
    world, rng = start(), random.Random(1)
    world.fall_back(2)
    for turn in range(24):
        world.quota["first"] = 2 * (turn % 2 == 0)
        world.run(rng.uniform(1, 8), interval=1)
    world.assert_at_rest(spot=2)
    assert (world.has_moved, world.most_pods) == (False, 2)


def test_new_demand_gets_the_replacement_and_no_worker_goes_to_and_fro(start):
    world = at_step(start, "asked")
    world.gcs.set_tasks(2, seconds=3)
    world.run(9, interval=1)
    assert world.ray.pending == 0
    world.run(120)
    world.assert_at_rest(first=1, spot=1)
    assert world.deleted == []


def test_work_that_falls_back_again_for_lack_of_quota_moves_back_again():
    world = ReturningWorld()
    for workers in 1, 2:
        world.fall_back(workers)
        world.quota["first"] = workers
        world.run(30)
        world.assert_at_rest(first=workers)


def test_work_that_insists_on_the_lower_group_is_not_moved_again_and_again():
    """The spec of the higher group promises a label that its node turns out not to have."""
    world = ReturningWorld()
    zone = Bundle(labels={"zone": "b"})
    world.groups["spot"]["labels"] = {"zone": "b"}
    world.groups["first"]["labels"] = {"zone": "b"}
    world.fall_back(1, bundle=zone)
    world.quota["first"] = 1
    world.until(lambda: world.moves == ["draining"])
    world.groups["first"]["labels"] = world.gcs._alive()[-1].labels = {}
    world.until(lambda: world.moves == ["moved"])
    world.run(10)
    world.groups["first"]["labels"] = {"zone": "b"}
    world.run(300, interval=30)
    assert world.waiting == [("held", "after an earlier move, work asked for spot again")]


@pytest.mark.parametrize("seed", range(4))
def test_random_histories_lose_no_work_and_leave_nothing_over(seed, caplog):
    caplog.set_level(logging.INFO, "scalegate")
    rng = random.Random(seed)
    hosts = rng.choice([1, 1, 2])
    groups = (group(name, numOfHosts=hosts) for name in ("first", "spot"))
    world = ReturningWorld(*groups, elastic=seed % 2 == 0, options={"idleTimeoutSeconds": 30})
    world.fall_back(4 * hosts, seconds=2)
    tasks = 4 * hosts
    for _ in range(25):
        match rng.choice(["quota", "quota", "tasks", "controller", "autoscaler", "autoscaler"]):
            case "quota":
                world.quota["first"] = rng.randint(0, 6) * hosts
            case "tasks":
                world.gcs.set_tasks(tasks := rng.randint(1, 6) * hosts, seconds=2)
            case "controller":
                world.policy.restart()
            case "autoscaler":
                world.restart()
        world.run(rng.choice([0.25, 1, 3, STEADY + 1]), interval=1)
    world.quota["first"] = 20
    world.run(400, interval=10)
    world.assert_at_rest(first=tasks)


class TestBorrowing:
    """The queue owns 2 of first, and its cohort would lend it 4 more."""

    def world(self, start, setting="last", spot=8):
        world = start(settings={names.BORROWING: setting}, quota={"first": 6, "spot": spot})
        world.policy.nominal, world.policy.queue_spec = {"first": 2}, COHORT
        world.policy.others = [objects.queue("lender", spec=COHORT, first=4)]
        world.run(STEADY + 5)
        return world

    @pytest.mark.parametrize(
        ("setting", "spot", "placed"),
        [
            ("allow", 8, {"first": 5}),
            ("last", 8, {"first": 2, "spot": 3}),
            ("last", 2, {"first": 3, "spot": 2}),
            ("last", 0, {"first": 5}),
            ("never", 8, {"first": 5}),
        ],
    )
    @pytest.mark.parametrize("demand", ["actors", "one by one", "request_resources"])
    def test_it_borrows_only_what_no_group_has_room_for(self, setting, spot, placed, demand):
        world = self.world(partial(ReturningWorld, elastic=demand != "one by one"), setting, spot)
        if demand == "request_resources":
            world.gcs.request_resources([Bundle()] * 5)
        for count in {"actors": [5], "one by one": range(1, 6)}.get(demand, []):
            world.gcs.set_actors(count)
            world.run(1, interval=1)
        world.run(5)
        world.assert_at_rest(**placed)
        assert (world.gates, world.deleted) == ({}, [])

    def test_a_placement_group_spreads_over_the_room_of_both(self, start):
        world = self.world(start)
        world.gcs.set_placement_group([Bundle()] * 4)
        world.run(5)
        world.assert_at_rest(first=2, spot=2)

    def test_a_return_never_borrows(self, start):
        world = self.world(start)
        world.annotate(names.RETURN_AFTER, "0")
        world.fall_back(4)
        world.run(120)
        world.assert_at_rest(first=2, spot=2)
        assert not world.has_moved
