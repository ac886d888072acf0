import pytest

from scalegate.model.pods import PodShape
from scalegate.quota.assign import Ask, Request
from scalegate.quota.ledger import Ledger, Rank
from scalegate.sandbox.builders import cluster_queue, flavor, resource_group
from tests.support.objects import view_of
from tests.support.scenes import GPU
from tests.support.scenes_unit import cohort, holder, queue

FLAVORS = [flavor(name, name) for name in "xyz"]
TWO_POOLS = queue("q", {"x": 4, "y": 4})


def ask(name, size=1, pool=None, held=0, on=None, was=None):
    """`on` is the flavor of the admitted slice, and `was` the size of a pod in it."""
    shape = PodShape(node_selector=(("pool", pool),) if pool else ())
    return Ask(name, shape, {GPU: size}, held, {GPU: on} if on else {}, was and {GPU: was})


def request(objects, *asks):
    view = view_of(*FLAVORS, *objects)
    return Request(Ledger(view), view.queue_named.one("q"), Rank(5, 0), asks)


def placed(objects, *pod_sets):
    """The flavor of each (ask, count), as one string; None when they do not fit."""
    assignment = request(objects, *(each for each, _ in pod_sets)).assign({a.name: n for a, n in pod_sets})
    return "".join(each[GPU] for each in assignment.flavors.values()) if assignment.fits else None


FIRST_ADMISSIONS = {
    "the first that fits": ([(ask("a"), 4)], "x"),
    "a pod set is never split": ([(ask("a"), 5)], None),
    "demands add up": ([(ask("a"), 3), (ask("b"), 2)], "xy"),
    "an empty pod set takes a full flavor": ([(ask("a"), 4), (ask("b"), 0)], "xx"),
    "an empty pod set needs a flavor": ([(ask("a"), 1), (ask("b", pool="z"), 0)], None),
    "a second attempt moves on": ([(ask("a"), 1), (ask("b", pool="x"), 4)], "yx"),
    "not every combination is tried": (
        [(ask("a"), 2), (ask("b"), 2), (ask("c", pool="x"), 2), (ask("d", pool="y"), 2)],
        None,
    ),
}


@pytest.mark.parametrize(("pod_sets", "want"), FIRST_ADMISSIONS.values(), ids=list(FIRST_ADMISSIONS))
def test_a_first_admission(pod_sets, want):
    assert placed([TWO_POOLS], *pod_sets) == want


# The slice before holds all of x.
SLICES = {
    "it keeps its flavor": ([(ask("a", held=4, on="x"), 5)], None),
    "an empty pod set keeps its flavor": ([(ask("a", held=4, on="x"), 4), (ask("b", on="x"), 1)], None),
    "only the growth counts": ([(ask("a", held=4, on="x"), 4), (ask("b", on="y"), 4)], "xy"),
    "a shrink before a growth": ([(ask("a", held=2, on="x"), 1), (ask("b", held=2, on="x"), 3)], "xx"),
    "a shrink after a growth": ([(ask("a", held=2, on="x"), 3), (ask("b", held=2, on="x"), 1)], None),
    "a larger template": ([(ask("a", size=2, held=4, on="x", was=1), 4)], None),
    "a smaller template": ([(ask("a", held=2, on="x", was=2), 4)], "x"),
}


@pytest.mark.parametrize(("pod_sets", "want"), SLICES.values(), ids=list(SLICES))
def test_a_slice(pod_sets, want):
    assert placed([TWO_POOLS, holder("q", 4)], *pod_sets) == want


NEXT, STOP = "TryNextFlavor", "MayStopSearch"
# One GPU is to be had in x by preempting, in y by borrowing from the root, and in z from the nearest cohort.
FUNGIBILITY = {
    "by default the first without preemption": ({}, "y"),
    "stop at preemption": ({"whenCanPreempt": STOP}, "x"),
    "the nearest loan": ({"whenCanBorrow": NEXT}, "z"),
    "rather preempt than borrow": ({"whenCanBorrow": NEXT, "preference": "PreemptionOverBorrowing"}, "x"),
}


@pytest.mark.parametrize(("policy", "want"), FUNGIBILITY.values(), ids=list(FUNGIBILITY))
def test_flavor_fungibility(policy, want):
    preemption = {"withinClusterQueue": "LowerPriority"}
    own = queue("q", {"x": 1, "y": 0, "z": 0}, "c", flavorFungibility=policy, preemption=preemption)
    objects = [own, holder("q", 1), cohort("c", {"z": 1}, "root"), cohort("root", {"y": 1})]
    assert placed(objects, (ask("a"), 1)) == want


def test_each_resource_group_gets_its_own_flavor_and_pods_are_counted():
    groups = [resource_group({"x": {"cpu": 9, "pods": 2}}), TWO_POOLS["spec"]["resourceGroups"][0]]
    groups[1] = groups[1] | {"flavors": groups[1]["flavors"][1:]}
    mixed = Ask("a", PodShape(), {"cpu": 1000, GPU: 1, "not.covered/thing": 1})
    made = request([cluster_queue("q", {}, resourceGroups=groups)], mixed)
    assert made.assign({"a": 2}).usage == {("x", "cpu"): 2000, ("x", "pods"): 2, ("y", GPU): 2}
    assert [*map(str, made.assign({"a": 3}).shortages)] == [
        "asks for 3 more pods of flavor x, which has room for 2"
    ]


def test_shortages_are_those_of_the_first_pod_set_that_fails_on_each_flavor():
    made = request([TWO_POOLS, holder("q", 1), holder("q", 2, flavor="y")], ask("a"), ask("b"))
    shortages = made.assign({"a": 4, "b": 9}).shortages
    assert [(each.flavor, each.needed, each.room) for each in shortages] == [("x", 4, 3), ("y", 4, 2)]


def test_a_pod_set_without_a_flavor_is_named():
    assert request([TWO_POOLS], ask("a"), ask("b", pool="z")).without_flavor() == "b"
    assert request([TWO_POOLS], ask("a"), ask("b", pool="y")).without_flavor() is None
    assert request([queue("q", {"missing": 4})], ask("a")).without_flavor() == "a"


# There are 7 GPUs. The head takes one, and `a` holds one.
TRIMS = {
    "all fits": ({"a": 3, "b": 3}, {"a": 1, "b": 1}, {"a": 3, "b": 3}),
    "the preferred group first": ({"a": 9, "b": 4}, {"b": 1, "a": 1}, {"a": 2, "b": 4}),
    "never below what is held": ({"a": 9, "b": 9}, {"b": 1, "a": 1}, {"a": 1, "b": 5}),
    "whole replicas, and the rest goes on": ({"a": 9, "b": 8}, {"b": 2, "a": 1}, {"a": 2, "b": 4}),
    "a shrink is kept": ({"a": 0, "b": 9}, {"b": 1, "a": 1}, {"a": 0, "b": 6}),
    "what may not be cut does not fit": ({"a": 9, "b": 1}, {"b": 1}, None),
}


@pytest.mark.parametrize(("wanted", "steps", "want"), TRIMS.values(), ids=list(TRIMS))
def test_trim(wanted, steps, want):
    made = request([queue("q", 7), holder("q", 1)], ask("head"), ask("a", held=1, on="x"), ask("b"))
    assert made.trim({"head": 1} | wanted, steps) == (want and {"head": 1} | want)


def test_a_charge_takes_room_and_a_shrink_frees_none_yet():
    made = request([TWO_POOLS, holder("q", 4)], ask("a", held=4, on="x"), ask("b", on="y"))
    made.charge(made.assign({"a": 1, "b": 3}))
    assert made.trim({"a": 9, "b": 9}, {"a": 1, "b": 1}) == {"a": 4, "b": 1}
