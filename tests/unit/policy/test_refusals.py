"""Which groups a refusal gates, and at what allowance."""

import pytest

from scalegate.contract import names
from scalegate.contract.times import format_time
from scalegate.model.cost_rules import KueueConfig
from scalegate.policy import notices
from scalegate.sandbox.builders import merged
from tests.support.objects import (
    T0,
    Policy,
    cluster,
    group,
    obj,
    pod_workloads,
    pods,
    queue,
    slices,
    workload,
)

A4 = cluster(group("a", 4))
A4_PODS = cluster(group("a", 4, queue="main"))
SHARED = {"a": "x", "b": "x"}
LOW = workload("low", {"a": 3}, admitted=True, spec={"priority": -1})
OFF = {"active": False}

GATES = {
    "nothing waits": ([queue(a=2), cluster(group("a", 2)), slices({"a": 2})], {}),
    "a gated pod alone": ([queue(a=0), A4, slices({"a": 4}), pods("a", 4, gated=True)], {}),
    "half fits": ([queue(a=2), A4, slices({"a": 0}, {"a": 4})], {"a": 2}),
    "running ones count": ([queue(a=6), cluster(group("a", 9)), slices({"a": 4}, {"a": 9})], {"a": 6}),
    "quota cut below use": ([queue(a=1), A4, slices({"a": 3}, {"a": 4})], {"a": 3}),
    "a stale verdict on counts that fit": ([queue(a=4), A4, slices({"a": 0}, {"a": 4})], {}),
    "the slice still asks for what was withdrawn": (
        [queue(a=2), cluster(group("a", 0)), slices({"a": 0}, {"a": 4})],
        {},
    ),
    "only the group that falls short": (
        [queue(a=9, b=1), cluster(group("a", 3), group("b", 3)), slices({"a": 0, "b": 0}, {"a": 3, "b": 3})],
        {"b": 1},
    ),
    "one flavor goes by priority, not by order": (
        [
            queue(x=4),
            cluster(group("a", 3, pool="x"), group("b", 3, pool="x", priority=5)),
            slices({"a": 0, "b": 0}, {"a": 3, "b": 3}, pools=SHARED),
        ],
        {"a": 1},
    ),
    "priority from the annotation": (
        [
            queue(x=4),
            cluster(group("a", 3, pool="x"), group("b", 3, pool="x"), annotations={names.PRIORITIES: "b=5"}),
            slices({"a": 0, "b": 0}, {"a": 3, "b": 3}, pools=SHARED),
        ],
        {"a": 1},
    ),
    "a shrink makes room for a later group": (
        [
            queue(x=4),
            cluster(group("a", 1, pool="x"), group("b", 5, pool="x")),
            slices({"a": 4, "b": 0}, {"a": 1, "b": 5}, pools=SHARED),
        ],
        {"b": 3},
    ),
    "whole replicas": ([queue(a=5), cluster(group("a", 3, hosts=2)), slices({"a": 0}, {"a": 6})], {"a": 2}),
    "a group name in capitals": (
        [queue(a=2), cluster(group("A", 4, pool="a")), slices({"a": 0}, {"a": 4})],
        {"A": 2},
    ),
    "usage in the status only": ([queue(a=4, reserved={"a": 3}), A4, slices({"a": 0}, {"a": 4})], {"a": 1}),
    "usage ahead of the status": ([queue(a=4), LOW, A4, slices({"a": 0}, {"a": 4})], {"a": 1}),
    "a deactivated Workload holds nothing": (
        [queue(a=3), workload("job", {"a": 3}, admitted=True, spec=OFF), A4, slices({"a": 0}, {"a": 4})],
        {"a": 3},
    ),
    "usage that Kueue could preempt": (
        [
            queue(a=3, spec={"preemption": {"withinClusterQueue": "LowerPriority"}}),
            *(LOW, A4, slices({"a": 0}, {"a": 4})),
        ],
        {"a": 3},
    ),
    "a waiting Workload that fits goes first": (
        [queue(a=3), workload("job", {"a": 2}, age=1), A4, slices({"a": 0}, {"a": 4})],
        {"a": 1},
    ),
    "a waiting Workload asks nothing for its finished pods": (
        [
            queue(a=3),
            workload("job", {"a": 9}, status={"reclaimablePods": [{"name": "a", "count": 7}]}),
            *(A4, slices({"a": 0}, {"a": 4})),
        ],
        {"a": 1},
    ),
    "a waiting Workload that cannot fit takes nothing": (
        [queue(a=3), workload("job", {"a": 9}, verdict="no"), A4, slices({"a": 0}, {"a": 4})],
        {"a": 3},
    ),
    "a deactivated Workload": ([queue(a=2), A4, slices(None, {"a": 4}, spec=OFF)], {}),
    "a RayJob's": (
        [
            queue(a=2),
            cluster(group("a", 4), owner=("RayJob", "job")),
            slices({"a": 0}, {"a": 4}, owner=("RayJob", "job")),
        ],
        {"a": 2},
    ),
    "ignored": (
        [queue(a=2), cluster(group("a", 4), annotations={names.IGNORE: "true"}), slices({"a": 0}, {"a": 4})],
        {},
    ),
    "pod mode": ([queue(a=2), A4_PODS, pod_workloads("a", admitted=2, waiting=2)], {"a": 2}),
    "pod mode, before the admissions show": ([queue(a=2), A4_PODS, pod_workloads("a", waiting=4)], {"a": 2}),
    "pod mode, half a replica": (
        [
            queue(a=3),
            cluster(group("a", 2, hosts=2, queue="main")),
            pod_workloads("a", admitted=3, waiting=1),
        ],
        {"a": 1},
    ),
    "preempted while a slice was pending": (
        [queue(a=1), A4, slices(None, {"a": 4}), pods("a", 3, gated=False)],
        {"a": 3},
    ),
    **{
        f"the detailed reason {reason}": (
            [queue(a=2), A4, slices({"a": 0}, {"a": 4}, verdict=(reason, ""))],
            {"a": 2},
        )
        for reason in ("WaitingForQuota", "ExceedsMaxQuota", "NoMatchingFlavor")
    },
}


@pytest.mark.parametrize(("objects", "allowances"), GATES.values(), ids=list(GATES))
def test_the_gate_is_there_at_once_and_stays(objects, allowances):
    policy = Policy().show(*objects)
    assert policy.allowances() == allowances
    assert policy.wait(10).allowances() == allowances
    assert len(policy.steps) == len(allowances)


def waiting(verdict):
    return [queue(a=2), A4, slices({"a": 0}, {"a": 4}, verdict=verdict), pods("a", 4, gated=True)]


CAUSES = {
    "preempting": (waiting("no quota. Pending the preemption of 1 workload(s)"), notices.PREEMPTING),
    "preempting, detailed": (waiting(("WaitingForPreemptedWorkloads", "")), notices.PREEMPTING),
    "namespace": (waiting("workload namespace doesn't match ClusterQueue selector"), notices.MISCONFIGURED),
    "LimitRange": (waiting("resources didn't satisfy LimitRange constraints: x"), notices.MISCONFIGURED),
    "uncovered": (waiting("resource example.com/tpu unavailable in ClusterQueue"), notices.MISCONFIGURED),
    "waiting for others' pods": (waiting(("Waiting", "waiting for all admitted workloads")), notices.HELD),
    "stopped queue": (
        [queue(a=2, spec={"stopPolicy": "Hold"}), A4, slices({"a": 0}, {"a": 4})],
        notices.QUEUE_UNAVAILABLE,
    ),
    "no LocalQueue": ([queue(a=2)[:-1], A4, slices({"a": 0}, {"a": 4})], notices.QUEUE_UNAVAILABLE),
    "a cycle of cohorts": (
        [
            queue(a=2, spec={"cohortName": "x"}),
            *(obj("Cohort", "x", {"parentName": "y"}), obj("Cohort", "y", {"parentName": "x"})),
            *(A4, slices({"a": 0}, {"a": 4})),
        ],
        notices.QUEUE_UNAVAILABLE,
    ),
    "no eligible flavor": ([queue(b=9), A4_PODS, pod_workloads("a", waiting=4)], notices.NO_ELIGIBLE_FLAVOR),
    "admission check": (
        [
            *(queue(a=4), A4),
            workload(
                "new",
                {"a": 4},
                admitted=True,
                owner=("RayCluster", "ray"),
                status={"admissionChecks": [{"name": "nodes", "state": "Pending"}]},
            ),
        ],
        notices.CHECK_PENDING,
    ),
}


@pytest.mark.parametrize(("objects", "reason"), CAUSES.values(), ids=list(CAUSES))
def test_what_is_no_refusal_gets_a_notice_and_no_gate(objects, reason):
    policy = Policy().show(*objects).wait(120)
    assert policy.steps == []
    assert list(policy.notices) == [reason]


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        (("OnHold", "Job is on hold"), notices.HELD),
        (("Waiting", "waiting for all admitted workloads"), notices.HELD),
        (("WaitingForPreemptedWorkloads", ""), notices.PREEMPTING),
    ],
)
def test_a_wait_that_asks_for_no_mend_does_not_hide_a_mistake_in_the_spec(verdict, reason):
    wrong = cluster(group("a", 4) | {"minReplicas": 4, "maxReplicas": 3})
    policy = Policy().show(queue(a=2), wrong, slices({"a": 0}, {"a": 4}, verdict=verdict)).wait(120)
    assert set(policy.notices) == {reason, notices.MISCONFIGURED}
    assert "minReplicas" in policy.notices[notices.MISCONFIGURED]


@pytest.mark.parametrize(
    "verdict",
    [
        None,
        ("PendingEvaluation", "Workload is pending evaluation"),
        ("Inadmissible", "ClusterQueue main is inactive"),  # it no longer is
    ],
)
def test_without_a_verdict_the_arithmetic_decides_after_the_grace(verdict):
    policy = Policy().show(*waiting(verdict))
    assert policy.wait(1.9).allowances() == {}
    assert policy.wait(0.2).allowances() == {"a": 2}
    assert not policy.notices


def test_each_pods_wait_for_a_verdict_is_timed_while_another_is_refused():
    first_pod, second_pod, refused, _ = pod_workloads("a", waiting=2)
    silent = pod_workloads("a", waiting=2, verdict=None)[-1]
    policy = Policy().show(queue(a=0), A4_PODS, first_pod, second_pod, refused, silent).wait(5)
    [standing] = policy.show(queue(a=0), A4_PODS, second_pod, silent).decisions["ray"].standings
    assert standing.refused


def test_without_a_verdict_and_with_room_there_is_never_a_gate():
    strict = queue(a=4, spec={"queueingStrategy": "StrictFIFO"})
    head = workload("head", {"a": 9}, verdict="no")
    assert Policy().show(strict, head, *waiting(None)[1:]).wait(300).steps == []


def asking(name, uid=None, **more):
    old, new = slices({"a": 0}, {"a": 4}, owner=("RayCluster", name), **more)
    return [cluster(group("a", 4), name=name), old, merged(new, {"metadata": {"uid": uid or f"{name}-new"}})]


def evicted(reason):
    evicted = {"type": "Evicted", "status": "True", "reason": reason, "lastTransitionTime": format_time(T0)}
    return {"conditions": [evicted, {"type": "QuotaReserved", "status": "False", "reason": "Pending"}]}


# How the one that goes first asks, and how the other does.
ORDERS = {
    "the older": ({"age": 9}, {"age": 1}),
    "the higher priority": ({"age": 1, "spec": {"priority": 1}}, {"age": 9}),
    "within one second, the lower UID": ({"uid": "1"}, {"uid": "2"}),
    "a timeout loses the place": ({"age": 1}, {"age": 9, "status": evicted("PodsReadyTimeout")}),
    "so does an admission check": ({"age": 1}, {"age": 9, "status": evicted("AdmissionCheck")}),
    "a preemption does not": ({"age": 9, "status": evicted("Preempted")}, {"age": 1}),
}


@pytest.mark.parametrize(("first", "other"), ORDERS.values(), ids=list(ORDERS))
def test_two_clusters_share_the_room_in_kueues_order(first, other):
    policy = Policy().show(queue(a=3), asking("loser", **other), asking("winner", **first))
    assert (policy.allowances("winner"), policy.allowances("loser")) == ({"a": 3}, {"a": 0})


# The nominal quota of the owner's queue and of a third one, and the gates of the owner and the borrower.
LOANS = {
    "whole": (4, 0, {}, {"a": 0}),
    "trimmed": (3, 0, {"a": 3}, {"a": 0}),
    "when both must borrow, priority decides": (1, 2, {"a": 0}, {"a": 3}),
}


@pytest.mark.parametrize(("own", "lent", "owner", "borrower"), LOANS.values(), ids=list(LOANS))
def test_a_queues_own_quota_goes_to_it_before_a_borrower(own, lent, owner, borrower):
    quotas = {"main": own, "poor": 0, "third": lent}
    queues = [queue(name, a=amount, spec={"cohortName": "all"}) for name, amount in quotas.items()]
    urgent = asking("borrower", queue="poor", age=9, spec={"priority": 1})
    policy = Policy().show(*queues, urgent, asking("owner", age=1))
    assert (policy.allowances("owner"), policy.allowances("borrower")) == (owner, borrower)


def test_a_borrower_keeps_its_place_within_its_own_queue():
    queues = [queue(name, a=2, spec={"cohortName": "all"}) for name in ("main", "other")]
    small = workload("small", {"a": 1}, age=1)
    elsewhere = workload("elsewhere", {"head": 1}, queue="other")
    assert Policy().show(*queues, asking("ray", age=9), small, elsewhere).allowances() == {}


def test_a_cluster_refused_as_a_whole_is_gated_and_takes_no_room():
    whole = cluster(group("a", 4), name="new", spec={"suspend": True})
    first = slices(None, {"a": 4}, owner=("RayCluster", "new"), age=99)
    policy = Policy().show(queue(a=2), whole, first, A4, slices({"a": 0}, {"a": 4}))
    assert (policy.allowances("new"), policy.allowances()) == ({"a": 2}, {"a": 2})
    assert "cannot fall back" in policy.notices[notices.CLUSTER_REFUSED]


def test_when_not_even_the_head_fits_every_group_is_gated():
    whole = cluster(group("a", 0), spec={"suspend": True})
    policy = Policy().show(queue(head=0, a=2), whole, slices(None, {"a": 0})).wait(30)
    assert policy.steps == [("ray", "a", "raised")]
    assert notices.CLUSTER_REFUSED in policy.notices


def test_only_the_active_cluster_of_a_ray_service_is_gated():
    owner = ("RayService", "service")
    service = obj(*owner, {}, status={"activeServiceStatus": {"rayClusterName": "old"}})
    children = [
        cluster(group("a", 4), name=name, owner=owner, age=age) for name, age in (("old", 9), ("new", 1))
    ]
    policy = Policy().show(queue(a=2), service, children, slices({"a": 0}, {"a": 4}, owner=owner))
    assert (policy.allowances("old"), policy.allowances("new")) == ({"a": 2}, {})


def test_kueues_own_figure_for_a_pod_outlives_the_refusal():
    """A transformation that we were not told of must not make the gate clear and come back for ever."""
    quota = queue(a={"cpu": 100, "credits": 5})
    totals = {"resourceRequests": [{"name": "a", "resources": {"cpu": "4", "credits": "40"}}]}
    policy = Policy().show(quota, A4, slices({"a": 0}, {"a": 4}, status=totals))
    assert policy.allowances() == {"a": 0}
    policy.memory = type(policy.memory)()
    assert policy.show(quota, cluster(group("a", 0)), slices({"a": 0})).wait(30).allowances() == {"a": 0}
    roomy = queue(a={"cpu": 100, "credits": 10})
    assert policy.show(roomy, cluster(group("a", 0)), slices({"a": 0})).wait(1).allowances() == {}


def with_a_nic(objects):
    """No queue covers it."""
    for pod_set in (each["spec"]["podSets"][-1] for each in objects if each["kind"] == "Workload"):
        pod_set["template"]["spec"]["containers"][0]["resources"]["requests"]["x.io/nic"] = 1
    return objects


def test_an_uncovered_resource_blocks_only_when_kueues_configuration_is_known():
    objects = queue(a=2), A4_PODS, with_a_nic(pod_workloads("a", waiting=4))
    assert Policy().show(*objects).allowances() == {"a": 2}
    assert Policy(KueueConfig(excluded_prefixes=("x.io/",))).show(*objects).allowances() == {"a": 2}
    blocked = Policy(KueueConfig()).show(*objects).wait(5)
    assert blocked.steps == []
    assert "x.io/nic" in blocked.notices[notices.MISCONFIGURED]


def test_an_uncovered_resource_is_named_when_kueue_never_answers_what_fits():
    unanswered = with_a_nic(slices({"a": 0}, {"a": 4}, verdict=None))
    policy = Policy().show(queue(a=6), A4, unanswered, pods("a", 4, gated=True), asking("other", age=1))
    assert (policy.wait(14).notices, policy.allowances("other")) == ({}, {"a": 2})
    assert "x.io/nic" in policy.wait(4).notices[notices.MISCONFIGURED]
    assert (policy.allowances(), policy.allowances("other")) == ({}, {})


# Kueue has other reasons to say nothing, and may well exclude the resource.
SILENCES = {
    "no room": [queue(a=2)],
    "a StrictFIFO head": [
        queue(a=4, spec={"queueingStrategy": "StrictFIFO"}),
        workload("head", {"a": 9}, verdict="no"),
    ],
}


@pytest.mark.parametrize("objects", SILENCES.values(), ids=list(SILENCES))
def test_an_uncovered_resource_is_not_blamed_for_every_silence(objects):
    unanswered = with_a_nic(slices({"a": 0}, {"a": 4}, verdict=None))
    assert not Policy().show(*objects, A4, unanswered, pods("a", 4, gated=True)).wait(50).notices


def test_a_slice_pays_in_full_once_its_predecessor_is_deactivated():
    old, new = slices({"a": 3}, {"a": 4})
    other = asking("other", age=1)
    policy = Policy().show(queue(a=6), A4, merged(old, {"spec": OFF}), new, other)
    assert policy.allowances("other") == {"a": 2}
