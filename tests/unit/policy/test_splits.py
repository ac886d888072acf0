"""A cluster that Kueue refuses as a whole, and `on-refusal: fall-back`."""

import pytest

from scalegate.contract import names
from scalegate.contract.gates import NO_CAPACITY, Gate
from scalegate.contract.times import format_time
from scalegate.policy import notices
from scalegate.sandbox.builders import merged
from tests.support.objects import T0, Policy, cluster, group, obj, pods, queue, slices, template, workload

ASKED = {names.ON_REFUSAL: "fall-back"}
SUSPENDED = {"suspend": True, "enableInTreeAutoscaling": True}
A4, B0 = group("a", 4, priority=10), group("b", 0, priority=1)


def refused(*groups, name="ray", annotations=ASKED, spec=SUSPENDED, gates=None, **more):
    groups = groups or (A4, B0)
    counts = {each["groupName"]: each["replicas"] * each["numOfHosts"] for each in groups}
    made = cluster(*groups, name=name, annotations=annotations, spec=spec, gates=gates)
    return [made, *slices(None, counts, owner=("RayCluster", name), **more)]


def written(policy, name="ray"):
    split = policy.decisions[name].split
    return split and split.replicas


def offering(made, resources):
    return made | {"rayStartParams": {"resources": f'"{resources}"'}}


STRICT = {"queueingStrategy": "StrictFIFO"}
SPLITS = {
    "the difference goes to the next group": ([queue(a=1, b=9), refused()], {"a": 1, "b": 3}),
    "as far as its room goes": ([queue(a=1, b=2), refused()], {"a": 1, "b": 2}),
    "and its maxReplicas, by priority": (
        [queue(a=1, b=9, c=9), refused(A4, group("c", 0), B0 | {"maxReplicas": 2})],
        {"a": 1, "b": 2, "c": 1},
    ),
    "whole replicas": (
        [queue(a=5, b=9), refused(group("a", 4, hosts=2, priority=9), group("b", 0, hosts=2))],
        {"a": 2, "b": 2},
    ),
    "not to a smaller replica": (
        [queue(a=5, b=9), refused(group("a", 4, hosts=2, priority=9), B0)],
        {"a": 2, "b": 0},
    ),
    "not to one that lacks a resource": (
        [queue(a=1, b=9), refused(offering(A4, '{\\"licence\\": 1}'), B0)],
        {"a": 1, "b": 0},
    ),
    "not to a suspended group": ([queue(a=1, b=9), refused(A4, B0 | {"suspend": True})], {"a": 1, "b": 0}),
    "not into a stock-out": (
        [queue(a=1, b=9), refused(gates={"b": Gate(1, NO_CAPACITY, T0, T0 + 300)})],
        {"a": 1, "b": 1},
    ),
    "another group's minReplicas come first": (
        [queue(a=3), refused(A4, group("b", 1, pool="a") | {"minReplicas": 1}, pools={"b": "a"})],
        {"a": 2, "b": 1},
    ),
    "never below minReplicas": ([queue(a=1, b=9), refused(A4 | {"minReplicas": 2}, B0)], None),
    "the head does not fit": ([queue(head=0, a=1, b=9), refused()], None),
    "it fits as it is": ([queue(a=4, b=9), refused()], None),
    "behind the head of a StrictFIFO queue": (
        [queue(a=1, b=9, spec=STRICT), workload("first", {"a": 9}, verdict="no"), refused()],
        None,
    ),
    "at the head of one": ([queue(a=1, b=9, spec=STRICT), refused()], {"a": 1, "b": 3}),
    "Kueue says nothing": ([queue(a=1, b=9), refused(verdict=None)], {"a": 1, "b": 3}),
    "Kueue is preempting for it": ([queue(a=1, b=9), refused(verdict="Pending the preemption of 1")], None),
    "it is deactivated": (
        [queue(a=1, b=9), merged(refused()[1], {"spec": {"active": False}}), refused()[0]],
        None,
    ),
    "it has a pod": ([queue(a=1, b=9), refused(), pods("a", 1, gated=False)], None),
    "it is not suspended": ([queue(a=1, b=9), refused(spec=SUSPENDED | {"suspend": False})], None),
    "it does not autoscale": ([queue(a=1, b=9), refused(spec={"suspend": True})], None),
    "it has not asked": ([queue(a=1, b=9), refused(annotations={})], None),
    "it is ignored": ([queue(a=1, b=9), refused(annotations=ASKED | {names.IGNORE: "true"})], None),
}


@pytest.mark.parametrize(("objects", "replicas"), SPLITS.values(), ids=list(SPLITS))
def test_the_replicas_that_are_written(objects, replicas):
    policy = Policy().show(*objects)
    assert written(policy) is None
    assert written(policy.wait(5)) == replicas


def test_without_the_annotation_the_event_gives_the_counts():
    note = Policy().show(queue(a=1, b=9), refused(annotations={})).notices[notices.CLUSTER_REFUSED]
    assert "would be admitted with the replicas a=1,b=3" in note


def test_a_bad_value_is_named_and_changes_nothing():
    policy = Policy().show(queue(a=1, b=9), refused(annotations={names.ON_REFUSAL: "fallback"})).wait(5)
    assert written(policy) is None
    assert policy.notices[notices.INVALID_VALUE].startswith(f"{names.ON_REFUSAL}: 'fallback'")


def test_the_same_room_is_not_given_twice():
    policy = Policy().show(queue(a=1, b=4), refused(name="first", age=99), refused(name="second")).wait(5)
    assert (written(policy, "first"), written(policy, "second")) == ({"a": 1, "b": 3}, {"a": 0, "b": 1})


def test_a_doubted_view_rearranges_nothing():
    policy = Policy()
    policy.trusted = False
    assert written(policy.show(queue(a=1, b=9), refused()).wait(5)) is None


REARRANGED = ASKED | {names.REPLICAS_BEFORE: "a=4,b=0", names.REARRANGED_AT: format_time(T0 - 5)}


def test_it_waits_for_the_workload_to_follow():
    _, stale = refused()
    ray = cluster(A4 | {"replicas": 1}, B0 | {"replicas": 3}, annotations=REARRANGED, spec=SUSPENDED)
    assert written(Policy().show(queue(a=1, b=9), ray, stale).wait(5)) is None


def test_counts_that_were_put_back_are_left_until_the_next_preemption():
    policy = Policy().show(queue(a=1, b=9), refused(annotations=REARRANGED)).wait(60)
    assert (written(policy), notices.REARRANGING_UNDONE in policy.notices) == (None, True)
    evicted = {
        "type": "Evicted",
        "status": "True",
        "reason": "Preempted",
        "lastTransitionTime": format_time(T0),
    }
    verdict = {"type": "QuotaReserved", "status": "False", "reason": "Pending"}
    again = refused(annotations=REARRANGED, status={"conditions": [evicted, verdict]})
    assert written(policy.show(queue(a=1, b=9), again).wait(5)) == {"a": 1, "b": 3}


def test_no_room_is_set_aside_for_counts_that_were_put_back():
    objects = refused(name="first", age=99, annotations=REARRANGED), refused(name="second")
    policy = Policy().show(queue(a=1, b=4), *objects).wait(5)
    assert (written(policy, "first"), written(policy, "second")) == (None, {"a": 1, "b": 3})


INNER = {"enableInTreeAutoscaling": True, "headGroupSpec": {"template": template("head")}}
INNER["workerGroupSpecs"] = [A4, B0]
PARENTS = {
    "RayJob": {"suspend": True, "shutdownAfterJobFinishes": True, "rayClusterSpec": INNER},
    "RayService": {"rayClusterConfig": INNER | {"suspend": True}},
}


@pytest.mark.parametrize("kind", PARENTS)
def test_a_parent_without_a_cluster_is_told_and_rearranged_but_never_gated(kind):
    parent = obj(kind, "ray", PARENTS[kind], annotations=ASKED)
    policy = (
        Policy().show(queue(a=1, b=9), parent, slices(None, {"a": 4, "b": 0}, owner=(kind, "ray"))).wait(5)
    )
    assert (written(policy), policy.steps) == ({"a": 1, "b": 3}, [])
    assert not policy.decisions["ray"].split.counted.exists
    assert notices.CLUSTER_REFUSED in policy.notices


@pytest.mark.parametrize(("suspend", "replicas"), [(True, {"a": 1, "b": 3}), (False, None)])
def test_a_service_that_kueue_has_let_go_is_left_though_its_cluster_is_still_suspended(suspend, replicas):
    owner = "RayService", "service"
    service = obj(*owner, {"rayClusterConfig": INNER | {"suspend": suspend}}, annotations=ASKED)
    child = cluster(A4, B0, annotations=ASKED, spec=SUSPENDED, owner=owner)
    lagging = slices(None, {"a": 4, "b": 0}, owner=owner)
    assert written(Policy().show(queue(a=1, b=9), service, child, lagging).wait(5)) == replicas
