"""Rules of Kueue's that the arithmetic relies on, each in a scene small enough to check by eye."""

import pytest

from scalegate.kube import kinds
from scalegate.model.workloads import parse_workload
from scalegate.policy.verdict import Verdict, read_verdict
from scalegate.quota.ledger import Ledger
from scalegate.quota.victims import victims
from scalegate.sandbox.reader import is_true
from tests.support.scenes import GPU, MAIN, pod_spec, workload
from tests.support.scenes_trial import Bench, is_admitted


@pytest.fixture
def bench(backend):
    with Bench(backend.client) as bench:
        yield bench


def pod(cpu=1, pool=None):
    return pod_spec({"cpu": cpu}, **({"nodeSelector": {"pool": pool}} if pool else {}))


# The admitted slice, the one that replaces it, and whether that fits. There are 4 CPUs in pools x and y.
SLICES = {
    "a shrink makes room for a later pod set": (
        {"a": (2, pod(pool="x")), "b": (2, pod(pool="x"))},
        {"a": (1, pod(pool="x")), "b": (3, pod(pool="x"))},
        True,
    ),
    "a shrink makes none for an earlier one": (
        {"a": (2, pod(pool="x")), "b": (2, pod(pool="x"))},
        {"a": (3, pod(pool="x")), "b": (1, pod(pool="x"))},
        False,
    ),
    "a pod set keeps its flavor": ({"a": (4, pod())}, {"a": (5, pod())}, False),
    "an empty pod set is stuck with a full flavor": (
        {"a": (4, pod()), "b": (0, pod())},
        {"a": (4, pod()), "b": (1, pod())},
        False,
    ),
    "a larger template costs the admitted pods too": ({"a": (2, pod())}, {"a": (3, pod(2))}, False),
    "a smaller template makes room": ({"a": (2, pod(2))}, {"a": (4, pod())}, True),
}


@pytest.mark.parametrize(("first", "second", "fits"), SLICES.values(), ids=list(SLICES))
def test_a_slice(bench, first, second, fits):
    bench.cpu_queue({"x": 4, "y": 4})
    owner = bench.get(kinds.LOCAL_QUEUE, MAIN)
    bench.admit(workload("first", MAIN, first, **bench.slice_metadata(owner)))
    replacement = workload("second", MAIN, second, **bench.slice_metadata(owner, replaces="first"))
    assert bench.predicts_fit(replacement) == fits
    assert is_admitted(*bench.judge(replacement)) == fits


FIRST_ADMISSIONS = {
    "a pod set moves on when a later one needs its flavor": (
        {"a": (1, pod()), "b": (4, pod(pool="x"))},
        True,
    ),
    "not every combination is tried": (
        {"a": (2, pod()), "b": (2, pod()), "c": (2, pod(pool="x")), "d": (2, pod(pool="y"))},
        False,
    ),
    "an empty pod set without a flavor blocks all": ({"a": (1, pod()), "b": (0, pod(pool="z"))}, False),
}


@pytest.mark.parametrize(("pod_sets", "fits"), FIRST_ADMISSIONS.values(), ids=list(FIRST_ADMISSIONS))
def test_a_first_admission(bench, pod_sets, fits):
    bench.cpu_queue({"x": 4, "y": 4})
    first = workload("first", MAIN, pod_sets)
    assert bench.predicts_fit(first) == fits
    assert is_admitted(*bench.judge(first)) == fits


def test_deactivation_frees_the_quota_before_the_admission_is_gone(bench):
    bench.cpu_queue({"x": 4})
    bench.admit(workload("holder", MAIN, {"main": (4, pod())}))
    successor = workload("successor", MAIN, {"main": (4, pod())})
    assert not bench.predicts_fit(successor)
    bench.patch(kinds.WORKLOAD, "holder", {"spec": {"active": False}})
    bench.wait_for(lambda: bench.predicts_fit(successor), "room")  # the queue's status lags
    bench.admit(successor)
    assert bench.get(kinds.WORKLOAD, "holder")["status"]["admission"]


def test_freed_quota_goes_to_its_own_queue_before_a_borrower_of_higher_priority(bench):
    bench.cpu_queue({"x": 4}, cohort="team")
    bench.cpu_queue({"x": 0}, "poor", cohort="team")
    everything = {"main": (4, pod())}
    bench.admit(workload("holder", MAIN, everything))
    bench.judge(workload("borrower", "poor", everything, priority=9))
    bench.judge(workload("owner", MAIN, everything))
    bench.delete(kinds.WORKLOAD, "holder")
    admitted = bench.wait_for(lambda: [*filter(is_admitted, bench.workloads())], "an admission")
    assert [each["metadata"]["name"] for each in admitted] == ["owner"]


def test_a_resource_without_quota_is_named_whether_or_not_kueue_answers(bench):
    bench.cpu_queue({"x": 4})
    spec = pod_spec({"memory": "1Gi", GPU: 1})  # Kueue weighs memory first
    spec["containers"][0]["resources"]["limits"] = {GPU: 1}
    bench.apply(workload("uncovered", MAIN, {"main": (1, spec)}))
    bench.answer(bench.hopeless(MAIN))
    bench.view = bench.read()
    weighed = bench.get(kinds.WORKLOAD, "uncovered")
    claim = bench.claim(weighed)
    assert not is_admitted(weighed)
    assert GPU in (claim.cause or claim.suspicion).note


OWN = {"withinClusterQueue": "LowerPriority"}
ANY = {"reclaimWithinCohort": "Any"}
LOWER = {"reclaimWithinCohort": "LowerPriority"}
TO_BORROW = LOWER | {"borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 1}}

# Under one root, `main` (3 CPUs) and `sibling` (2) share a cohort, and `other` (2) is outside it. The request
# has priority 5. A row is main's policy, the holders as (queue, CPUs, priority), our bound, and the most
# that Kueue really makes room for.
PREEMPTIONS = {
    "in its own queue": (OWN, [("other", 4, 0), ("main", 2, 0), ("main", 1, 9)], 2, 2),
    "lent quota, from anyone": (ANY, [("other", 2, 9), ("sibling", 2, 9), ("other", 3, 9)], 3, 3),
    "lent quota, from lower priorities": (LOWER, [("other", 6, 9), ("other", 1, 0)], 1, 1),
    "what its cohort has lent": (ANY, [("other", 2, 9), ("other", 5, 9)], 5, 5),
    "in order to borrow": (
        TO_BORROW,
        [("main", 3, 9), ("sibling", 2, 9), ("sibling", 1, 2), ("sibling", 1, 1)],
        1,
        1,
    ),
    "too high for a request that must borrow": (OWN, [("main", 7, 0)], 7, 3),
}


@pytest.mark.parametrize(("policy", "holders", "bound", "real"), PREEMPTIONS.values(), ids=list(PREEMPTIONS))
def test_room_is_an_upper_bound_on_preemption(bench, policy, holders, bound, real):
    bench.cohort("team", parent="root")
    bench.cpu_queue({"x": 3}, cohort="team", preemption=policy)
    bench.cpu_queue({"x": 2}, "sibling", cohort="team")
    bench.cpu_queue({"x": 2}, "other", cohort="root")
    for number, (queue, cpus, priority) in enumerate(holders):
        bench.admit(workload(f"holder{number}", queue, {"main": (cpus, pod())}, priority))

    def request(count):
        return workload(f"asks-{count}", MAIN, {"main": (count, pod())}, priority=5)

    def evicted():
        return [each["metadata"]["name"] for each in bench.workloads() if is_true(each, "Evicted")]

    assert bench.claim(request(99)).request.trim({"main": 99}, {"main": 1}) == {"main": bound}
    refused = bench.judge(*map(request, {real + 1, bound + 1}))
    assert {read_verdict(parse_workload(each)) for each in refused} == {Verdict.REFUSED}
    assert not evicted()
    bench.drop_refused(refused)

    asked, ledger = bench.claim(request(real)).request, Ledger(bench.read())
    foreseen = victims(ledger, asked.queue, asked.rank, asked.assign({"main": real}).usage)
    name = bench.apply(request(real))["metadata"]["name"]
    assert read_verdict(parse_workload(bench.answer(name))) is Verdict.PREEMPTING
    names = {each.name for each in foreseen}
    bench.wait_for(lambda: set(evicted()) == names, f"the victims {names}")
    for victim in names:
        bench.delete(kinds.WORKLOAD, victim)  # a bare Workload has no job that would give its quota back
    bench.wait_for(lambda: is_admitted(bench.get(kinds.WORKLOAD, name)), "the admission")
