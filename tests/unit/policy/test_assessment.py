"""What the assessment says of a cluster that runs, and that one cluster cannot spoil it for others."""

import copy
import json

import pytest

from scalegate.contract import names
from scalegate.contract.gates import QUOTA_EXCEEDED, Gate, format_gates
from scalegate.contract.times import format_time
from scalegate.model.fallbacks import Fallback, parse_fallbacks
from scalegate.policy import allocation, notices, waiting
from scalegate.policy.assessment import ONE_LOOK, assess
from scalegate.policy.decide import decide, decide_on
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from scalegate.quota.assign import Request
from scalegate.sandbox.builders import merged
from tests.support.objects import (
    T0,
    Policy,
    cluster,
    group,
    pod_workloads,
    pods,
    queue,
    slices,
    view_of,
    workload,
)

GATE = Gate(2, QUOTA_EXCEEDED, T0 - 30, T0 + 60)
VERDICT = {"type": "QuotaReserved", "status": "False", "reason": "Pending"}


def assessed(*objects):
    view = view_of(*objects)
    return assess(view, whole_view(view), Memory(), T0, ONE_LOOK).clusters["ray"]


def asking(name, **more):
    return [
        cluster(group("a", 4), name=name, **more),
        *slices({"a": 0}, {"a": 4}, owner=("RayCluster", name)),
    ]


def test_memory_goes_in_and_comes_out_as_a_value():
    view = view_of(queue(a=9), asking("ray"), asking("gated", gates={"a": GATE}))
    first = decide_on(assess(view, whole_view(view), Memory(), T0, Timers()), Timers()).memory
    kept = copy.deepcopy(first)
    outcomes = [decide_on(assess(view, whole_view(view), first, T0 + 20, Timers()), Timers()) for _ in "ab"]
    assert first == kept != Memory()
    assert outcomes[0] == outcomes[1]
    assert outcomes[0].memory != first


def test_wanted_admitted_scheduled_and_running_are_counted_apart():
    made = pods("a", 4, gated=False)
    for pod, phase in zip(made, ["Running", "Pending"], strict=False):
        pod |= {"spec": {"nodeName": "node"}, "status": {"phase": phase}}
    (only,) = assessed(queue(a=4), cluster(group("a", 6)), slices({"a": 4}, {"a": 6}), made).groups
    counts = only.allocation
    assert (counts.wanted, counts.admitted, counts.scheduled, counts.running) == (6, 4, 2, 1)


def preempted(grown, reason="Preempted", verdict=VERDICT):
    """A slice that once replaced another goes on naming it."""
    message = "Preempted to accommodate a workload (UID: urgent, JobUID: x) due to prioritization"
    evicted = {"type": "Evicted", "status": "True", "reason": reason, "message": message}
    evicted["lastTransitionTime"] = format_time(T0)
    old, new = slices({"a": 1}, {"a": 5}, status={"conditions": [evicted, verdict]})
    new = new if grown else merged(new, {"metadata": {"annotations": None}})
    assert old["metadata"]["name"] in json.dumps(new) or not grown
    winner = workload("urgent", {"a": 4}, admitted=True, owner=("Job", "urgent"))
    return queue(a=6), cluster(group("a", 5), spec={"suspend": True}), new, winner


DRAINED = VERDICT | {"reason": "Inadmissible", "message": "ClusterQueue main is inactive"}


@pytest.mark.parametrize("grown", [False, True])
@pytest.mark.parametrize("how", [("Preempted",), ("ClusterQueueStopped",), ("ClusterQueueStopped", DRAINED)])
def test_a_cluster_that_lost_its_quota_is_gated_and_told_whether_or_not_it_had_grown(grown, how):
    policy = Policy().show(*preempted(grown, *how)).wait(3)
    assert policy.allowances() == {"a": 2}
    assert notices.CLUSTER_REFUSED in policy.notices


def test_a_preempted_cluster_is_told_by_whom_and_when():
    note = Policy().show(*preempted(True)).notices[notices.CLUSTER_PREEMPTED]
    assert note == f"Kueue preempted the cluster at {format_time(T0)} to make room for Job team/urgent"


def test_pods_that_run_without_quota_are_told():
    objects = queue(a=1), cluster(group("a", 4)), slices(None, {"a": 4}), pods("a", 3, gated=False)
    assert assessed(*objects).pods_without_quota == 3
    assert notices.WITHOUT_QUOTA not in Policy().show(*objects).wait(14).notices
    assert "3 of its running workers" in Policy().show(*objects).wait(16).notices[notices.WITHOUT_QUOTA]


def test_the_pods_of_a_renamed_group_are_told():
    renamed = cluster(group("new", 0, pool="a", queue="main"), gates={"a": GATE})
    policy = Policy().show(queue(a=2), renamed, pod_workloads("a", admitted=2, waiting=2)).wait(16)
    assert policy.allowances() == {}
    assert "ray.io/group=a" in policy.notices[notices.STRANDED]


def with_spot(age, gates, record=None):
    started = [
        merged(pod, {"metadata": {"creationTimestamp": format_time(T0 - age)}})
        for pod in pods("b", 2, gated=False)
    ]
    ray = cluster(
        group("a", 2, priority=9), group("b", 2), gates=gates, annotations={names.FALLBACKS: record}
    )
    return Policy().show(queue(a=2, b=9), ray, slices({"a": 2, "b": 2}), started).decisions["ray"]


def test_a_fallback_is_recorded_and_told_once_and_outlives_its_gate():
    decision = with_spot(10, {"a": GATE})
    record = decision.marks[names.FALLBACKS]
    assert parse_fallbacks(record) == {"a": Fallback(at=T0 - 10, reason=QUOTA_EXCEEDED, allow=2, to=("b",))}
    assert [each.reason for each in decision.news] == [notices.FELL_BACK]
    for later in with_spot(10, {"a": GATE}, record), with_spot(10, {}, record):
        assert (later.marks, later.news) == ({}, ())


def test_workers_from_before_the_gate_are_no_fallback():
    assert with_spot(31, {"a": GATE}).marks == {}


@pytest.mark.parametrize("record", ["{", "[]", '{"a": 1}', '{"a": {"at": "noon"}}'])
def test_a_damaged_record_of_fallbacks_is_written_anew(record):
    assert parse_fallbacks(with_spot(10, {"a": GATE}, record).marks[names.FALLBACKS])["a"].to == ("b",)


def test_a_pod_cost_beyond_any_pods_is_named_and_hurts_nobody():
    huge = format_gates({"a": Gate(0, QUOTA_EXCEEDED, T0, T0 + 600, (("cpu", 10**4000),))})
    view = view_of(queue(a=2), asking("ray", annotations={names.GATES: huge}), asking("other"))
    outcome = decide(view, whole_view(view), Memory(), T0, Timers())
    by_name = {each.cluster.name: each for each in outcome.decisions}
    assert [bool(each.gates) for each in by_name.values()] == [True, True]
    assert "podCost" in by_name["ray"].notices[0].note


def test_a_record_with_many_unknown_groups_is_one_event():
    policy, view = Policy(), view_of(cluster(gates={f"g{n}": GATE for n in range(500)}))
    (decision,) = decide(view, whole_view(view), policy.memory, T0, Timers()).decisions
    assert (decision.gates, sum(each.notice is not None for each in decision.changes)) == ({}, 1)


STAGES = {
    "reading its Workload": (waiting, "_read", lambda _, workload, *__: workload.owner_name == "bad"),
    "weighing it": (Request, "trim", lambda request, *_: request.rank.priority == 1),
    "its allocation": (
        allocation.Allocator,
        "allocation",
        lambda _, member, __: member.cluster.name == "bad",
    ),
}


@pytest.mark.parametrize(("owner", "name", "strikes"), STAGES.values(), ids=list(STAGES))
def test_a_fault_of_ours_leaves_out_only_its_cluster(monkeypatch, owner, name, strikes):
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: 1 / 0 if strikes(*args) else sound(*args))
    bad = [merged(each, {"spec": {"priority": 1}}) for each in asking("bad")]
    view = view_of(queue(a=2), bad, asking("good"))
    outcome = decide(view, whole_view(view), Memory(), T0, Timers())
    assert [(each.cluster.name, list(each.gates)) for each in outcome.decisions] == [("good", ["a"])]
    assert [(each.subject.name, type(each.error)) for each in outcome.faults.values()] == [
        ("bad", ZeroDivisionError)
    ]
