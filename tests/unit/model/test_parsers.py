import pytest

from scalegate.contract.fields import FieldError
from scalegate.model.pods import parse_pod
from scalegate.model.queues import Policies, Quota, parse_cluster_queue, parse_cohort
from scalegate.model.workloads import Holding, parse_workload
from scalegate.sandbox.builders import merged
from tests.support.objects import view_of
from tests.support.scenes import GPU, pod_spec, workload
from tests.support.scenes_unit import cohort, queue

SLOT = "x", GPU


def condition(kind, status, **more):
    return {"type": kind, "status": status, **more}


def waiting(count=4, **status):
    return workload("w", "main", {"a": (count, pod_spec({"cpu": 1}))}) | {"status": status}


def admitted(count=4, was=4, **status):
    entry = {"name": "a", "count": was, "flavors": {"cpu": "x"}, "resourceUsage": {"cpu": f"{was * 1500}m"}}
    return waiting(count, admission={"clusterQueue": "q", "podSetAssignments": [entry]}, **status)


def test_a_cluster_queue():
    borrowing = {"policy": "LowerPriority", "maxPriorityThreshold": 7}
    parsed = parse_cluster_queue(
        queue(
            "q", {"x": ("1k", 0, "2"), "y": 3}, "team", used=5, preemption={"borrowWithinCohort": borrowing}
        )
    )
    assert (parsed.parent, parsed.reserved, parsed.inactive) == ("team", {SLOT: 5}, "")
    assert parsed.quotas == {SLOT: Quota(1000, 0, 2), ("y", GPU): Quota(3, None, None)}
    assert parsed.policies == Policies(preempt_to_borrow="LowerPriority", highest_victim=7)
    assert [group.flavors for group in parsed.resource_groups] == [("x", "y")]
    assert (parsed.covers(GPU), parsed.covers("cpu")) == (True, False)


def test_an_inactive_queue_keeps_kueues_words():
    status = {"conditions": [condition("Active", "False", message="references missing flavor x")]}
    assert parse_cluster_queue(queue("q", 1) | {"status": status}).inactive == "references missing flavor x"


def test_older_api_versions():
    old = {"apiVersion": "kueue.x-k8s.io/v1beta1"}
    assert parse_cluster_queue(merged(queue("q", 1), old | {"spec": {"cohort": "team"}})).parent == "team"
    assert parse_cohort(merged(cohort("team"), old | {"spec": {"parentName": "root"}})).parent == "root"
    assert parse_cohort(merged(cohort("team"), {"spec": {"parent": "root"}})).parent == "root"


def test_null_is_absent():
    spec = {"cohortName": None, "resourceGroups": None, "preemption": None, "stopPolicy": None}
    parsed = parse_cluster_queue({"metadata": {"name": "q"}, "spec": spec, "status": None})
    assert (parsed.parent, parsed.quotas, parsed.policies) == ("", {}, Policies())

    nulls = pod_spec({"cpu": 1, "memory": None}, tolerations=None, affinity=None, initContainers=None)
    obj = waiting()
    obj["metadata"] |= {"creationTimestamp": None, "labels": None}
    obj["spec"]["podSets"][0]["template"]["spec"] = nulls
    assert parse_workload(obj) == parse_workload(waiting())


HOLDINGS = {
    "as admitted": (admitted(), 4),
    "a shrink edits only the spec": (admitted(count=1), 1),
    "admitted in part": (admitted(count=9), 4),
    "finished pods give quota back": (admitted(reclaimablePods=[{"name": "a", "count": 3}]), 1),
}


@pytest.mark.parametrize(("obj", "count"), HOLDINGS.values(), ids=list(HOLDINGS))
def test_what_a_workload_holds(obj, count):
    parsed = parse_workload(obj)
    assert parsed.holdings == {"a": Holding(count, {"cpu": "x"}, {"cpu": 1500})}
    assert (parsed.usage(), parsed.pending) == ({("x", "cpu"): 1500 * count}, False)


def test_an_empty_pod_set_holds_a_flavor_and_no_quota():
    assert parse_workload(admitted(0, 0)).holdings == {"a": Holding(0, {"cpu": "x"}, {})}


def test_a_refused_slice():
    refusal = condition("QuotaReserved", "False", reason="Pending", message="no room", observedGeneration=3)
    obj = waiting(conditions=[refusal], resourceRequests=[{"name": "a", "resources": {"cpu": "4"}}])
    obj["metadata"]["annotations"] = {"kueue.x-k8s.io/workload-slice-replacement-for": "default/before"}
    parsed = parse_workload(obj)
    assert (parsed.pending, parsed.replaces, parsed.requested) == (True, "before", {"a": {"cpu": 4000}})
    assert (parsed.verdict.message, parsed.verdict.generation) == ("no room", 3)


def test_workloads_that_wait_for_no_quota():
    assert parse_workload(admitted(conditions=[condition("Finished", "True")])) is None
    assert not parse_workload(merged(waiting(), {"spec": {"active": False}})).pending
    checks = [{"name": "nodes", "state": "Pending"}, {"name": "budget", "state": "Ready"}]
    assert parse_workload(admitted(admissionChecks=checks)).pending_checks == ("nodes",)
    assert parse_workload(waiting(admissionChecks=checks)).pending_checks == ()


@pytest.mark.parametrize(
    ("change", "want"),
    [
        ({}, ("gpu", False, False)),
        ({"metadata": {"labels": {"ray.io/node-type": "head"}}}, ("", False, False)),
        ({"spec": {"schedulingGates": [{"name": "any"}]}}, ("gpu", True, False)),
        ({"status": {"phase": "Failed"}}, ("gpu", False, True)),
        ({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, ("gpu", False, True)),
    ],
)
def test_a_pod(change, want):
    pod = parse_pod(merged({"metadata": {"name": "p", "labels": {"ray.io/group": "gpu"}}}, change))
    assert (pod.group, pod.gated, pod.leaving) == want


def limit_range(**limit):
    return {"kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": [limit]}}


QUOTA = "spec.resourceGroups[0].flavors[0].resources[0]"
ERRORS = [
    (queue("q", "8 GPUs"), f"{QUOTA}.nominalQuota: '8 GPUs' is not a quantity; write it like 2, 500m or 4Gi"),
    (queue("q", None), f"{QUOTA}.nominalQuota: is missing; add it"),
    (cohort("c", (1, "a; b")), f"{QUOTA}.borrowingLimit: 'a; b' is not a quantity; write it like"),
    (merged(queue("q", 1), {"metadata": {"name": None}}), "metadata.name: is missing; add it"),
    (waiting(count=-1), "spec.podSets[0].count: -1 is not valid; it should be greater than or equal to 0"),
    (
        workload("w", "main", {"a": (1, pod_spec({"memory": "1GB"}))}),
        "spec.podSets[0].template.spec.containers[0].resources.requests.memory: '1GB' is not a quantity",
    ),
    (
        merged(waiting(), {"spec": {"podSets": "a"}}),
        "spec.podSets: reads as 'a', which is not a list; start each entry with a dash",
    ),
    (
        limit_range(type="Container", max=3),
        "spec.limits[0].max: reads as 3, which is not a mapping; check the indentation",
    ),
    (
        merged(queue("q", 1), {"spec": {"resourceGroups": [7]}}),
        "spec.resourceGroups[0]: reads as 7, which is not a mapping; check the indentation",
    ),
    (limit_range(), "spec.limits[0].type: is missing; add it"),
]


@pytest.mark.parametrize(("obj", "start"), ERRORS, ids=[start.partition(":")[0] for _, start in ERRORS])
def test_an_error_names_the_field_and_the_mend(obj, start):
    with pytest.raises(FieldError) as caught:
        view_of(obj)
    assert str(caught.value).startswith(start)
