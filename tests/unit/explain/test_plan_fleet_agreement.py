"""The plan of the fleet against `plan NAME`, and against its own books, on generated fleets."""

from hypothesis import given
from hypothesis import strategies as st

from scalegate.contract import names
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.plan.question import Question
from scalegate.kube import kinds
from scalegate.sandbox.builders import Group, merged
from tests.support.explain import gated, queue, ray, stored
from tests.support.seeded import seeded

SMALL = st.integers(0, 4)
POLICIES = st.sampled_from(
    [
        {},
        {"cohortName": "lab"},
        {"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}},
        {"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}, "queueingStrategy": "StrictFIFO"},
    ]
)


@st.composite
def fleets(draw, waiters):
    """Manifests, a move, and the clusters' names. The first `waiters` want more than they hold."""
    clusters, used = [], {(name, pool): 0 for name in "ab" for pool in ("reserved", "spot")}
    for index in range(draw(st.integers(2, 4))):
        name, holds, hosts = draw(st.sampled_from("ab")), draw(SMALL), draw(st.sampled_from([1, 1, 2]))
        waits, spot = index < waiters, draw(st.integers(0, 1))
        groups = Group("reserved", 10, holds + waits * draw(SMALL), hosts=hosts), Group("spot", 1, spot)
        mode, kind = draw(
            st.sampled_from(
                [("elastic", kinds.RAY_CLUSTER), ("elastic", kinds.RAY_JOB), ("pod", kinds.RAY_CLUSTER)]
            )
        )
        marks = {names.ON_REFUSAL: draw(st.sampled_from(["wait", "fall-back"]))}
        made = ray(*groups, name=f"ray{index}", queue=name, mode=mode, kind=kind, annotations=marks)
        if not waits or (kind is kinds.RAY_CLUSTER and draw(st.booleans())):
            made = stored(made, gated(reserved=holds) if waits else None)
            used[name, "reserved"] += holds * hosts
            used[name, "spot"] += spot
        clusters.append(made)
    quotas = {name: {pool: used[name, pool] + draw(SMALL) for pool in ("reserved", "spot")} for name in "ab"}
    policy = draw(POLICIES)
    queues = [each for name in "ab" for each in queue(quotas[name], name, **policy)]
    giver, taker = draw(st.permutations("ab"))
    move = f"{giver}:{taker}/reserved/cpu={draw(st.integers(0, quotas[giver]['reserved']))}"
    return [*queues, *clusters], move, [each["metadata"]["name"] for each in clusters]


def plan(objects, move, name=None, replicas=()):
    snapshot = Snapshot(live=False)
    for each in objects:
        namespaced = each["kind"].startswith(("Ray", "Local"))
        snapshot.add(Entry(merged(each, {"metadata": {"namespace": "team" if namespaced else None}})))
    return Question(snapshot, name, None, replicas, [], [move]).reply().to_json()


def counts(cluster):
    keys = "wanted", "admitted", "afterFallback", "waiting", "gated", "fallsBackTo"
    return cluster["starts"], [[group[key] for key in keys] for group in cluster["groups"].values()]


@seeded(25)
@given(fleets(waiters=0), st.data())
def test_the_cluster_that_is_named_last_gets_its_own_plan(fleet, data):
    objects, move, clusters = fleet
    named = data.draw(st.lists(st.sampled_from(clusters), min_size=1, unique=True))
    replicas = [f"{name}/reserved=+{data.draw(st.integers(0, 6))}" for name in named]
    ours = next(each for each in plan(objects, move, None, replicas)["clusters"] if each["name"] == named[-1])
    alone = plan(objects, move, named[-1], replicas)
    if not ours["preemptedBy"]:
        assert (counts(ours), ours["preempts"], ours["notes"]) == (
            counts(alone),
            alone["preempts"],
            alone["notes"],
        )


@seeded(25)
@given(fleets(waiters=1))
def test_with_one_cluster_waiting_all_get_their_own_plans_but_its_victims(fleet):
    objects, move, _ = fleet
    whole = plan(objects, move)
    for ours in whole["clusters"]:
        alone = plan(objects, move, ours["name"])
        if not ours["preemptedBy"]:
            assert counts(ours) == counts(alone)
            by_it = [each["name"] for each in whole["preemptions"] if each["by"].endswith(f"/{ours['name']}")]
            assert set(by_it) == {each["name"] for each in alone["preempts"]}


@seeded(25)
@given(fleets(waiters=4))
def test_the_queues_hold_what_the_clusters_get_and_no_room_is_given_twice(fleet):
    objects, move, _ = fleet
    whole = plan(objects, move)
    specs = {each["metadata"]["name"]: each["spec"].get("rayClusterSpec", each["spec"]) for each in objects}
    for index, pool in enumerate(["reserved", "spot"]):
        sides = {each["name"]: each["flavors"][pool]["cpu"] for each in whole["queues"]}
        for name, side in sides.items():
            pods = [
                each["groups"][pool]["afterFallback"]
                * specs[each["name"]]["workerGroupSpecs"][index]["numOfHosts"]
                for each in whole["clusters"]
                if each["groups"][pool]["clusterQueue"] == name
            ]
            assert int(side["after"]["used"]) == sum(pods)
        for sharing in [sides.values()] if whole["queues"][0]["cohort"] else zip(sides.values()):
            used, quota, before = (
                sum(int(each[side][key]) for each in sharing)
                for side, key in (("after", "used"), ("after", "nominalQuota"), ("before", "used"))
            )
            assert used <= max(quota, before)
