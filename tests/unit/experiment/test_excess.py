"""Preemptions, and usage that the quota does not allow."""

import json

import pytest

from scalegate.experiment import summary
from scalegate.experiment.measures import measure
from scalegate.experiment.observing import preemptions_under_way
from scalegate.experiment.preemptions import Preemptions
from scalegate.experiment.quota_use import quota_states
from scalegate.experiment.report import render
from scalegate.experiment.result import QuotaState, Result, Sample
from tests.support.objects import obj, workload
from tests.unit.experiment.test_results import result


def owner(kind, name, nominal, cohort=None, **limits):
    flavor = {"name": "gpu", "resources": [{"name": "cpu", "nominalQuota": nominal, **limits}]}
    groups = [{"coveredResources": ["cpu"], "flavors": [flavor]}]
    return obj(kind, name, {"cohortName": cohort, "resourceGroups": groups})


def queue(name, nominal, cohort="all", **limits):
    return owner("ClusterQueue", name, nominal, cohort, **limits)


THREE = [queue("a", 24), queue("b", 8), queue("c", 16)]
EXCESSES = {
    "borrowing what is lent": (THREE, [], (16, 16, 16), (0, 0, 0)),
    "more than the cohort has": (THREE, [], (20, 16, 16), (0, 4, 0)),
    "the cohort's own quota": (THREE, [owner("Cohort", "all", 4)], (20, 16, 16), (0, 0, 0)),
    "past a borrowing limit": ([queue("a", 4, borrowingLimit=1), queue("b", 9)], [], (7, 0), (2, 0)),
    "past a lending limit": ([queue("a", 4), queue("b", 9, lendingLimit=2)], [], (7, 0), (1, 0)),
    "no cohort": ([queue("a", 4, None), queue("b", 9, None)], [], (5, 0), (1, 0)),
}


@pytest.mark.parametrize(("queues", "cohorts", "used", "want"), EXCESSES.values(), ids=list(EXCESSES))
def test_the_excess_of_each_queue(queues, cohorts, used, want):
    workloads = [workload(q, {"gpu": n}, admitted=True, queue=q) for q, n in zip("abc", used, strict=False)]
    assert tuple(each.excess for each in quota_states(queues, workloads, str, cohorts)) == want


def test_an_excess_that_lasts_is_told():
    def sample(at, excess):
        quota = QuotaState(queue="b", flavor="gpu", resource="cpu", nominal=8, used=16, excess=excess)
        return Sample(at=at, clusters={}, quota=[quota])

    plain = result()
    (variant,) = plain.variants
    samples = [sample(0, 9), sample(0.4, 0), sample(5, 2), sample(6, 4)]
    measures = measure(samples, variant.outcomes, {}, 10)
    over = plain.model_copy(update={"variants": [variant.model_copy(update={"measures": measures})]})
    sentence = (
        "In variant ray, usage exceeds the quota for 5.0 s: b holds up to 4 more cpu of flavor gpu "
        "than it may own or borrow."
    )
    assert summary.excesses(over)[0] == sentence
    assert sentence in render(over)
    assert summary.excesses(plain) == []


def test_each_preemption_counts_once():
    def evicted(uid, times):
        evictions = [{"reason": "Preempted", "count": times}, {"reason": "Deactivated", "count": 5}]
        return {"metadata": {"uid": uid}, "status": {"schedulingStats": {"evictions": evictions}}}

    def event(uid, reason="Preempted"):
        return {"reason": reason, "regarding": {"kind": "Workload", "uid": uid}}

    preemptions = Preemptions()
    preemptions.see("train", [evicted("slice", 1)])
    preemptions.see("serve", [{"metadata": {"uid": "pod"}}, {"metadata": {"uid": "winner"}}])
    preemptions.hear([event("slice"), event("pod"), event("winner", "PreemptedWorkload")])
    assert preemptions.take() == {"serve": 1, "train": 1}
    preemptions.see("train", [evicted("slice", 3)])
    preemptions.hear([event("slice"), event("pod")])
    assert preemptions.take() == {"train": 2}


def test_a_step_waits_for_a_preemption_that_is_under_way():
    short = "insufficient unused quota for cpu in flavor gpu, 1 more needed"
    for verdict, doubts in ((short, 0), (f"{short}. Pending the preemption of 1 workload(s)", 1)):
        assert len(list(preemptions_under_way([workload("w", {"gpu": 1}, verdict=verdict)]))) == doubts


def test_an_older_result_opens_and_claims_no_count():
    stored = json.loads(result().to_json())
    (variant,) = stored["variants"]
    del (
        variant["measures"]["preemptions"],
        variant["measures"]["excess"],
        variant["outcomes"][0]["preemptions"],
    )
    for quota in (quota for sample in variant["samples"] for quota in sample["quota"]):
        del quota["excess"]
    assert Result.model_validate(stored) == result()
    assert ["Preemptions", "-"] in summary.comparison(result())
