"""`why` and `status` for each cause, and for what can happen to a cluster as a whole."""

import json

import pytest

from scalegate.contract import names
from scalegate.contract.gates import (
    ADMISSION_CHECK_FAILED,
    NO_CAPACITY,
    QUOTA_EXCEEDED,
    RESOURCE_QUOTA_EXCEEDED,
    Gate,
)
from scalegate.contract.times import format_time
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import pick, subjects_in
from scalegate.explain.why.explainer import Explainer
from scalegate.manifests.enabling.objects import enable
from scalegate.sandbox.builders import QUEUE_LABEL
from tests.support.explain import workers
from tests.support.objects import T0, cluster, group, obj, pod_workloads, queue, slices, template, workload

ELASTIC = {"kueue.x-k8s.io/elastic-job": "true"}
QUEUE = queue(a=2, b=8)


def ray(a, b=0, *, gate=None, marks=None, spec=None, **more):
    groups = group("a", a, priority=9), group("b", b, priority=1)
    spec = {
        "enableInTreeAutoscaling": True,
        "rayVersion": "2.61.0",
        "autoscalerOptions": {"version": "v2"},
        **(spec or {}),
    }
    options = {"labels": {QUEUE_LABEL: "main"}, "annotations": ELASTIC | (marks or {}), "spec": spec}
    return enable(
        cluster(*groups, gates=gate and {"a": gate}, **options, **more) | {"apiVersion": "ray.io/v1"}
    )


def gate(allow, reason, **more):
    return Gate(allow, reason, T0 - 90, T0 + 30, **more)


def pods(name, **states):
    return [each | {"metadata": each["metadata"] | {"namespace": "team"}} for each in workers(name, **states)]


def job(replicas, marks=None, status=None):
    spec = {
        "suspend": True,
        "shutdownAfterJobFinishes": True,
        "submissionMode": "HTTPMode",
        "entrypoint": "true",
    }
    metadata = {
        "labels": {QUEUE_LABEL: "main"},
        "annotations": ELASTIC | {names.PRIORITIES: "a=9"} | (marks or {}),
    }
    return obj("RayJob", "ray", spec | {"rayClusterSpec": ray(replicas)["spec"]}, status=status, **metadata)


def condition(kind, status, reason, message):
    fields = {"type": kind, "status": status, "reason": reason, "message": message}
    return {"conditions": [fields | {"lastTransitionTime": format_time(T0 - 120)}]}


def event(about, source, reason, message, kind="Warning"):
    fields = {"involvedObject": {"uid": about}, "source": {"component": source}, "type": kind}
    fields |= {"reason": reason, "message": message, "lastTimestamp": format_time(T0 - 60)}
    return obj("Event", reason, None) | fields


def explained(*objects, hidden=()):
    snapshot = Snapshot(live=True, hidden=set(hidden))
    for each in objects:
        for one in each if isinstance(each, list) else [each]:
            if one["kind"] not in hidden:
                snapshot.add(Entry(one))
    subject = pick(snapshot, subjects_in(snapshot), "ray", None)
    return Explainer(snapshot, subject, T0).explain()


def text(answer):
    groups = (line for each in answer.groups for line in (each.headline, *each.lines))
    return "\n".join([*answer.cluster, *groups, answer.unseen])


FULL = obj("ResourceQuota", "cap", {}, status={"hard": {"pods": 3}, "used": {"pods": 3}})
PREEMPTED = condition(
    "Evicted", "True", "Preempted", "Preempted to accommodate a workload (UID: urgent, JobUID: x)"
)
URGENT = workload("urgent", {"a": 2}, admitted=True, owner=("Job", "etl"))
FELL_BACK = {
    names.FALLBACKS: json.dumps(
        {"a": {"at": format_time(T0 - 300), "reason": NO_CAPACITY, "allow": 1, "to": ["b"]}}
    )
}
REFUSED_JOB = slices(None, {"a": 4, "b": 0}, owner=("RayJob", "ray"))
HELD_TWO = slices({"a": 2, "b": 0})
NO_NODES = [HELD_TWO, pods("a", running=1, unschedulable=1)]

# The objects beside the queue, what `why` says, and what it must not.
CASES = {
    "the counts are apart": (
        [ray(2), *NO_NODES],
        [
            "Ray wants 2 replicas, and has 2 admitted, 1 scheduled, 1 running.",
            "no node for 1 pod: 0/3 nodes fit",
        ],
        [],
    ),
    "a stock-out": (
        [ray(2, gate=gate(1, NO_CAPACITY)), *NO_NODES],
        [
            "held at 1 replica (NoCapacity), because no node is found",
            "ends when one more replica gets its node",
        ],
        ["is short by", "free or add"],
    ),
    "a node autoscaler's word": (
        [
            ray(2, gate=gate(1, NO_CAPACITY)),
            *NO_NODES,
            event("ray-a-0", "cluster-autoscaler", "FailedScaleUp", "sold out"),
        ],
        ["cluster-autoscaler says: sold out"],
        [],
    ),
    "a retry": (
        [ray(2, gate=gate(1, NO_CAPACITY, probe=True)), *NO_NODES],
        ["A retry is under way"],
        ["next retry"],
    ),
    "a ResourceQuota": (
        [ray(2, gate=gate(2, RESOURCE_QUOTA_EXCEEDED)), HELD_TWO, pods("a", running=2), FULL],
        ["because ResourceQuota cap has 3 of 3 pods in use", "ends when that ResourceQuota has room"],
        [],
    ),
    "an admission check": (
        [ray(1, gate=gate(1, ADMISSION_CHECK_FAILED)), slices({"a": 1, "b": 0})],
        ["(AdmissionCheckFailed), because an admission check did not", "ends when the check passes"],
        [],
    ),
    "two causes": (
        [ray(2, gate=gate(1, NO_CAPACITY, also=(gate(2, QUOTA_EXCEEDED),))), *NO_NODES],
        [
            "(NoCapacity)",
            "To let the group grow again, free or add 1 cpu",
        ],
        [],
    ),
    "it asks for more than fits": (
        [ray(4, gate=gate(2, QUOTA_EXCEEDED)), slices({"a": 1, "b": 0}, {"a": 4, "b": 0})],
        [
            "For all 4 replicas to be admitted, free or add 2 cpu of flavor a.",
            "already wait in the queue will take 1 cpu",
        ],
        ["5 replicas"],
    ),
    "a fallback outlives its gate": (
        [ray(1, 2, marks=FELL_BACK), slices({"a": 1, "b": 2})],
        [
            "It last fell back 5m ago. It was held at 1 replica (NoCapacity)",
            "Workers started here 5m ago, while group a",
        ],
        [],
    ),
    "preempted": (
        [ray(2, spec={"suspend": True}), slices(None, {"a": 2, "b": 0}, status=PREEMPTED), URGENT],
        [
            "It has been stopped",
            f"preempted the cluster at {format_time(T0 - 120)} to make room for Job team/etl",
        ],
        ["has not started"],
    ),
    "evicted for another reason": (
        [
            ray(2, spec={"suspend": True}),
            slices(
                None, {"a": 2, "b": 0}, status=condition("Evicted", "True", "PodsReadyTimeout", "too slow")
            ),
        ],
        ["Kueue evicted it 2m ago (PodsReadyTimeout), and says: too slow"],
        [],
    ),
    "pods without quota": (
        [ray(3), slices(None, {"a": 3, "b": 0}), pods("a", running=2, gated=1), URGENT],
        ["Kueue charges no quota for 2 of its running workers", "is short by 3 cpu"],
        [],
    ),
    "a RayJob above the quota": (
        [job(4), REFUSED_JOB],
        ["Kueue refuses the cluster as a whole", "a=2,b=2", f"set {names.ON_REFUSAL} to fall-back"],
        ["yet to gate"],
    ),
    "on-refusal": (
        [job(4, {names.ON_REFUSAL: "fall-back"}), REFUSED_JOB],
        ["a=2,b=2", "about to write those"],
        [],
    ),
    "a renamed group": (
        [cluster(group("b", 0, queue="main")), pod_workloads("a", admitted=2, waiting=2)],
        ["Group a is no longer in the spec"],
        ["Kueue says", "is short by"],
    ),
    "KubeRay's condition": (
        [
            ray(2, status=condition("ReplicaFailure", "True", "FailedCreateWorkerPod", "denied by policy")),
            HELD_TWO,
        ],
        ["KubeRay says: ReplicaFailure is True (FailedCreateWorkerPod): denied by policy"],
        [],
    ),
    "KubeRay's verdict on a job": (
        [job(1, status={"jobDeploymentStatus": "ValidationFailed", "message": "bad spec"})],
        ["KubeRay says: ValidationFailed: bad spec"],
        [],
    ),
    "an Event of KubeRay's": (
        [ray(1), event("ray", "raycluster-controller", "InvalidRayClusterSpec", "no")],
        ["raycluster-controller warned 1m ago (InvalidRayClusterSpec): no"],
        [],
    ),
    "Kueue's condition": (
        [ray(2), slices({"a": 1, "b": 0}, {"a": 2, "b": 0}, verdict="topology has no place")],
        ["Kueue says (it often names the wrong group): topology has no place"],
        [],
    ),
    "every problem of the set-up": (
        [
            ray(
                1,
                spec={
                    "workerGroupSpecs": [
                        group("a", 1) | {"groupName": "a_1", "template": template("nowhere")}
                    ]
                },
            )
        ],
        ["no pod set can have that name", "No flavor of ClusterQueue main accepts"],
        [],
    ),
}


@pytest.mark.parametrize(("objects", "said", "unsaid"), CASES.values(), ids=list(CASES))
def test_why(objects, said, unsaid):
    words = text(explained(QUEUE, *objects))
    assert [each for each in said if each not in words] == [], words
    assert [each for each in unsaid if each in words] == [], words


@pytest.mark.parametrize(
    "reason", [QUOTA_EXCEEDED, NO_CAPACITY, RESOURCE_QUOTA_EXCEEDED, ADMISSION_CHECK_FAILED]
)
def test_a_gate_is_explained_to_a_user_who_may_list_little(reason):
    hidden = "Node", "ResourceQuota", "ClusterQueue", "ResourceFlavor", "Cohort"
    note = event("ray", "scalegate.dev/controller", "GroupGated", "the controller's note")
    answer = explained(
        QUEUE, ray(2, gate=gate(2, reason)), HELD_TWO, pods("a", running=2), FULL, note, hidden=hidden
    )
    (limit,) = answer.to_json()["groups"]["a"]["limits"]
    assert (limit["reason"], limit["allow"]) == (reason, 2)
    assert limit["evidence"] in text(answer)
    assert answer.cluster == ["The controller last said: The controller's note."]
    assert "You may not list ResourceQuotas" in answer.unseen


def test_it_warns_while_an_elastic_cluster_borrows_what_can_be_taken_back():
    lender = queue("other", a=4, spec={"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}})
    for replicas, warned in (2, False), (3, True):
        own = queue(a=2, b=8, spec={"cohortName": "all"})
        words = text(explained(own, lender, ray(replicas), slices({"a": replicas, "b": 0})))
        assert ("may preempt the whole cluster, head included" in words) == warned
