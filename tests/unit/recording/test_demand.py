"""Worker pods become demand, whichever groups it passed through."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalegate.contract import returns
from scalegate.contract.returns import Return, Returns
from scalegate.recording.demand import NOTICING, REMOVAL
from scalegate.traces.rows import Kind
from tests.support.objects import T0
from tests.support.scene import Group
from tests.support.tracking import Tracked

WORK = Kind.ACTOR, Kind.TASK
IDLE = 60 + REMOVAL


@pytest.fixture(params=["in one run", "with restarts"])
def world(request, tmp_path):
    world = Tracked(tmp_path)
    world.restarts = request.param == "with restarts"
    yield world
    assert world.warnings == []


def move(world, state, pod="spot-1"):
    world.report(returns=Returns(moves=(Return(pod, "spot", state, "reserved", at=T0 + world.now),)))


@pytest.mark.parametrize(
    ("cluster", "group", "timeout"),
    [
        ({}, {}, 60),
        ({"idleTimeoutSeconds": 0}, {}, 0),
        ({"idleTimeoutSeconds": 5}, {"idleTimeoutSeconds": 90}, 90),
    ],
)
def test_the_idle_timeout_at_a_workers_end_is_no_work(world, cluster, group, timeout):
    world.ray(Group("reserved", spec=group), cluster={"autoscalerOptions": cluster})
    world.at(10).ask("reserved-1")
    world.at(30).start("reserved-1")
    world.at(130 + timeout + REMOVAL).remove("reserved-1")
    (row,) = world.at(1000).rows(*WORK)
    assert (row.submitted, row.duration, row.cluster, row.note) == (10, 100, "team/ray", "")


def test_a_worker_that_ends_with_its_cluster_counts_to_the_end(world):
    world.ray()
    world.ask("reserved-1")
    world.at(30).start("reserved-1")
    world.at(200).delete("ray")
    world.at(203).kill("reserved-1")
    assert world.at(1000).spans(*WORK, Kind.CLUSTER) == [(0, 170), (0, 200)]


@pytest.mark.parametrize("delay", [-2, 0, 5, 25])
def test_a_pod_that_comes_again_in_the_next_group_keeps_its_submit_time(world, delay):
    world.ray()
    world.at(10).ask("reserved-1", "reserved-2")
    world.at(20).start("reserved-1")
    steps = [(130, lambda: world.remove("reserved-2")), (130 + delay, lambda: world.ask("spot-1"))]
    for when, step in sorted(steps, key=lambda each: each[0]):
        world.at(when)
        step()
    assert [row.submitted for row in world.rows(*WORK)] == [10, 10]
    world.at(170).start("spot-1")
    assert world.at(500).spans(*WORK) == [(10, 330), (10, 480)]


def test_the_newest_demand_falls_back_whichever_pod_is_withdrawn_and_however_late(world):
    world.ray()
    world.ask("head-1")
    world.start("head-1")
    world.at(10).ask("reserved-1")
    world.at(11).ask("reserved-2")
    world.gate("reserved")
    world.at(12).ask("spot-1")
    world.at(40).remove("reserved-1")
    world.at(50).start("reserved-2")
    world.at(60).start("spot-1")
    assert world.at(100).spans(*WORK) == [(10 - NOTICING, 50), (11 - NOTICING, 40)]


def test_demand_passes_through_three_groups(world):
    world.ray(Group("reserved", 3), Group("spot", 2), Group("demand", 1))
    world.at(10).ask("reserved-1")
    world.at(12).remove("reserved-1")
    world.ask("spot-1")
    world.at(14).remove("spot-1")
    world.ask("demand-1")
    world.at(20).start("demand-1")
    assert world.at(100).spans(*WORK) == [(10, 80)]


@pytest.mark.parametrize(
    ("gated", "spans"), [(["reserved", "spot"], [(10, 90)]), (["reserved"], [(10, 0), (400, 90)])]
)
def test_withdrawn_demand_is_awaited_only_while_no_group_could_take_it(world, gated, spans):
    world.ray()
    world.at(10).ask("reserved-1")
    world.at(12).gate(*gated)
    world.remove("reserved-1")
    world.at(395).gate()
    world.at(400).ask("reserved-2")
    world.at(410).start("reserved-2")
    assert world.at(500).spans(*WORK) == spans


def test_demand_for_gpus_does_not_come_again_as_a_cpu_worker(world):
    world.ray(Group("gpu", size={"cpu": 4, "nvidia.com/gpu": 1}), Group("cpu"))
    world.at(10).ask("gpu-1")
    world.at(50).remove("gpu-1")
    world.ask("cpu-1")
    rows = [(row.submitted, row.resources, row.note) for row in world.at(200).rows(*WORK)]
    assert rows == [(10, {"CPU": 4, "GPU": 1}, "got no worker"), (50, {"CPU": 1}, "open; got no worker")]


def gpus(name, priority, count, cpu, **spec):
    return Group(name, priority, size={"cpu": cpu, "nvidia.com/gpu": count}, spec=spec)


@pytest.mark.parametrize(
    ("preferred", "fallback", "old", "new", "items"),
    [
        ((2, 16), (1, 4), 1, 2, [(1, {"CPU": 4, "GPU": 1})] * 2),
        ((1, 4), (2, 16), 2, 1, [(2, {"CPU": 4, "GPU": 1})]),
        ((4, 8), (6, 6), 1, 1, [(3, {"CPU": 2, "GPU": 2})]),
    ],
)
def test_items_fit_both_groups_when_their_sizes_differ(world, preferred, fallback, old, new, items):
    world.ray(gpus("reserved", 10, *preferred), gpus("spot", 1, *fallback))
    refused = [f"reserved-{number}" for number in range(old)]
    world.at(10).ask(*refused)
    world.at(40).remove(*refused)
    world.ask(*(f"spot-{number}" for number in range(new)))
    rows = world.at(200).rows(*WORK)
    assert [(row.count, row.resources) for row in rows] == items
    assert {row.submitted for row in rows} == {10}


@pytest.mark.parametrize(
    ("pod", "gated", "labels"),
    [("reserved-1", [], {}), ("spot-1", ["reserved"], {}), ("spot-1", [], {"type": "t4"})],
    ids=["it could fall back", "it fell back", "it passed an open group over"],
)
def test_only_work_that_chose_its_group_is_tied_to_it(world, pod, gated, labels):
    world.ray(
        gpus("reserved", 10, 1, 4, labels={"type": "a100"}), gpus("spot", 1, 1, 4, labels={"type": "t4"})
    )
    world.gate(*gated)
    world.ask(pod)
    assert [row.labels for row in world.rows(*WORK)] == [labels]


def test_each_host_of_a_replica_is_one_item(world):
    world.ray(Group("reserved", hosts=2, size=4))
    world.ask("reserved-1", "reserved-2")
    assert [(row.count, row.resources) for row in world.rows(*WORK)] == [(1, {"CPU": 4})] * 2


def on_its_way_back(world):
    world.ray()
    world.ask("spot-1")
    world.at(10).start("spot-1")
    move(world.at(100), returns.STARTING)
    world.at(101).ask("reserved-1")


def test_a_move_back_is_no_new_demand(world):
    on_its_way_back(world)
    assert world.at(110).spans(*WORK) == [(0, 100)]
    world.at(120).start("reserved-1")
    move(world.at(122), returns.DRAINING)
    assert world.at(125).spans(*WORK) == [(0, 115)]
    world.at(300).remove("spot-1")
    move(world, returns.MOVED)
    world.at(500 + IDLE).remove("reserved-1")
    assert world.at(1000).spans(Kind.TASK) == world.spans(*WORK) == [(0, 490)]


def test_a_replacement_that_is_withdrawn_leaves_no_row(world):
    on_its_way_back(world)
    move(world.at(110), returns.WITHDRAWING)
    world.remove("reserved-1")
    move(world.at(115), returns.GIVEN_UP)
    assert world.at(500).spans(Kind.ACTOR) == world.spans(*WORK) == [(0, 490)]


def test_a_probe_that_gets_no_node_leaves_no_row(world):
    world.ray()
    world.gate("reserved", probe=True)
    world.ask("reserved-1")
    world.at(120).remove("reserved-1")
    assert world.at(500).spans(*WORK) == []


@pytest.mark.parametrize(("suspended", "back"), [(False, 101), (True, 700)], ids=["pod", "whole cluster"])
def test_preempted_work_goes_on_in_the_pod_that_follows(world, suspended, back):
    world.ray()
    world.ask("reserved-1")
    world.at(10).start("reserved-1")
    world.at(100).change("ray", spec={"suspend": suspended})
    world.kill("reserved-1")
    world.at(back).change("ray", spec={"suspend": False})
    world.ask("reserved-2")
    world.at(800).start("reserved-2")
    assert world.at(900).spans(*WORK, Kind.CLUSTER) == [(0, 190), (0, 900)]


def test_a_pod_may_be_seen_before_its_cluster(world):
    world.at(10).ask("reserved-1")
    world.at(11).ray()
    world.at(20).start("reserved-1")
    assert world.at(100).spans(*WORK) == [(10, 80)]


def test_a_cluster_of_fixed_size_has_its_workers_in_its_manifest(world):
    world.ray(Group("reserved", replicas=2), cluster={"enableInTreeAutoscaling": False})
    world.ask("reserved-1", "reserved-2")
    assert world.at(100).spans(*WORK) == []
    assert world.manifests("RayCluster")[0]["spec"]["workerGroupSpecs"][0]["replicas"] == 2


STEPS = st.tuples(
    st.integers(0, 60), st.sampled_from(["reserved", "spot", "start", "kill"]), st.integers(0, 9)
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(STEPS, max_size=25))
def test_whichever_pods_hand_demand_on_every_second_of_work_is_in_one_row(tmp_path_factory, steps):
    world = Tracked(tmp_path_factory.getbasetemp() / "no manifests")
    world.ray()
    alive, asked, worked = {}, [], 0  # `alive` has each pod's start
    for number, (pause, action, choice) in enumerate(steps):
        worked += pause * sum(start is not None for start in alive.values())
        world.at(world.now + pause)
        pod = [*alive][choice % len(alive)] if alive else None
        if action in ("reserved", "spot"):
            world.ask(f"{action}-{number}")
            alive[f"{action}-{number}"] = None
            asked.append(world.now)
        elif pod and action == "kill":
            world.kill(pod)
            del alive[pod]
        elif pod and alive[pod] is None:
            world.start(pod)
            alive[pod] = world.now
    while_open = world.spans(*WORK)
    world.delete("ray")
    for spans in while_open, world.at(world.now + 100).spans(*WORK):
        assert sum(duration for _, duration in spans) == worked
        assert len(alive) <= len(spans) <= len(asked)
        assert {submitted for submitted, _ in spans} <= set(asked)
    assert world.tracker.state.clusters == {}
