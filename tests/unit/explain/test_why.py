"""`why` and `status` on saved objects."""

import json
import re
import shlex
import time

import pytest
import yaml

from scalegate.contract import names
from scalegate.contract.gates import KUEUE_DISAGREES, QUOTA_EXCEEDED, Gate, format_gates
from scalegate.contract.times import format_time, parse_time
from scalegate.kube import kinds
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group
from tests.support.explain import GPU, data, holder, queue, ray, run, stored, workers

NOW = parse_time("2026-01-01T01:00:00Z")


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)


def running(reserved=2, spot=2, reason=QUOTA_EXCEEDED, retry_in=30, marks=None, most=10, **options):
    """A cluster whose first group is gated at what it has, with its admitted Workload."""
    groups = (
        Group("reserved", priority=10, replicas=reserved),
        Group("spot", priority=1, replicas=spot, max=most),
    )
    gates = format_gates({"reserved": Gate(reserved, reason, NOW - 90, NOW + retry_in)})
    cluster = stored(ray(*groups, **options), {names.GATES: gates, **(marks or {})})
    pod_sets = [
        {"name": each["groupName"], "count": each["replicas"], "template": each["template"]}
        for each in cluster["spec"]["workerGroupSpecs"]
    ]
    assignments = [
        {"name": each["name"], "flavors": {"cpu": each["name"]}, "resourceUsage": {"cpu": each["count"]}}
        for each in pod_sets
    ]
    owners = [{"kind": "RayCluster", "name": "ray", "uid": "ray"}]
    spec = {"queueName": "main", "podSets": pod_sets}
    status = {"admission": {"clusterQueue": "main", "podSetAssignments": assignments}}
    return [
        cluster,
        builders.manifest(kinds.WORKLOAD, "w", spec, ownerReferences=owners) | {"status": status},
    ]


def idle(expired=False, **record):
    marks = {
        names.IDLE_SECONDS: "600",
        names.AUTOSCALER: json.dumps({"uid": "ray", "fallback": "active"} | record),
    }
    return running(marks=marks | ({names.IDLE_EXPIRED: "true"} if expired else {}))


def cohort(own, other, **options):
    return [
        *queue({"reserved": own, "spot": 8}, cohortName="lab", **options),
        *queue({"reserved": other}, "other", cohortName="lab"),
    ]


SAYINGS = {
    "short": ([*queue(), *running()], "no room for one more replica: the quota is short by 1 cpu of flavor"),
    "holders": (
        [*queue({"reserved": 5, "spot": 8}), holder("etl", "main", "reserved", 3), *running()],
        "Used by Job default/etl (3), RayCluster default/ray (2).",
    ),
    "unseen holders": (
        [*queue({"reserved": 5, "spot": 8}, reserved={"reserved": 5}), *running()],
        "Workloads out of view (3)",
    ),
    "borrowed": (
        [*cohort(1, 9, borrowing={"reserved": 1}), *running()],
        "It has borrowed 1 from cohort lab. Its borrowingLimit is 1.",
    ),
    "lent": (
        [*cohort(5, 0), holder("etl", "other", "reserved", 3), *running()],
        "has lent 3, which Kueue does not take back because reclaimWithinCohort is Never",
    ),
    "moved": ([*queue(), *running()], "Work that does not fit falls back to spot (2 replicas)."),
    "nowhere to move": ([*queue(), *running(spot=0, most=0)], "Work that does not fit has to wait"),
    "no extension": (
        [*queue(), *running(spot=0, enabled=False)],
        "Its work cannot fall back. It runs Ray's stock autoscaler",
    ),
    "at the maximum": ([*queue(), *running(most=2)], "It is at its maxReplicas"),
    "room": ([*queue({"reserved": 3, "spot": 8}), *running()], "the controller is about to clear the gate"),
    "disagreement": (
        [*queue({"reserved": 3, "spot": 8}), *running(reason=KUEUE_DISAGREES)],
        "Kueue goes on refusing",
    ),
    "stale": ([*queue(), *running(retry_in=-60)], "The gate's retry is overdue"),
    "no queues": (running(), "The input has no ClusterQueues"),
    "not started": ([*queue(), ray(kind=kinds.RAY_JOB)], "It has not started."),
    "no quota for a resource": (
        [*queue(), ray(Group("spot", size={"cpu": 1, GPU: 1}))],
        f"no quota for {GPU}",
    ),
    "idle is off": (running(), f"Idle termination is off: {names.IDLE_SECONDS} is not set."),
    "a bad threshold": (running(marks={names.IDLE_SECONDS: "soon"}), "'soon' is not a number of seconds"),
    "busy": (
        idle(busy="actor `[b]a\x07`"),
        r"It is not idle: actor `[b]a\x07`. It will be deleted after 10m",
    ),
    "idle": (
        idle(idleSince=format_time(NOW - 60)),
        "It has been idle for 1m, and will be deleted in about 9m.",
    ),
    "expired": (idle(expired=True, expiredAt=format_time(NOW)), "It has been idle for over 10m"),
    "unconfirmed": (idle(expired=True), "own autoscaler has not confirmed it"),
}


@pytest.mark.parametrize(("objects", "saying"), SAYINGS.values(), ids=list(SAYINGS))
def test_why(objects, saying):
    assert saying in run("why", "ray", objects=objects).stdout


@pytest.mark.parametrize(
    "queues",
    [
        queue(),
        queue({"reserved": 1, "spot": 8}),
        cohort(1, 1),
        cohort(0, 1),
        cohort(1, 9, borrowing={"reserved": 1}),
        [*cohort(5, 0), holder("etl", "other", "reserved", 7)],
    ],
    ids=["full", "overdrawn", "cohort", "overdrawn cohort", "borrowing limit", "lent and overdrawn"],
)
def test_what_it_suggests_clears_the_gate(queues):
    objects = [*queues, *running()]
    lines = data("why", objects=objects)["groups"]["reserved"]["explanation"]
    (suggestion,) = [
        line.removeprefix("To preview that: scalegate ")
        for line in lines
        if line.startswith("To preview that")
    ]
    assert data(*shlex.split(suggestion), objects=objects)["groups"]["reserved"]["admitted"] == 3


def test_status():
    objects = [*queue(), *idle(idleSince=format_time(NOW - 60)), *workers("reserved", running=2)]
    objects += workers("spot", starting=1, unschedulable=1)
    result = run("status", "-n", "default", objects=objects)
    resting = "idle 1m of 10m, expires 01:09Z"
    header, *rows = (re.split("   +", line) for line in result.stdout.splitlines())
    assert header[3:9] == ["WANTED", "ADMITTED", "SCHEDULED", "RUNNING", "ALLOWED", "REASON"]
    assert rows == [
        ["ray", "reserved", "10", "2", "2", "2", "2", "2", QUOTA_EXCEEDED, "1m30s", "in 30s", resting],
        ["ray", "spot", "1", "2", "2", "1", "0", "-", "-", "-", "-", resting],
    ]
    assert "Group reserved is held at 2 replicas (QuotaExceeded), because ClusterQueue main" in result.stderr
    assert "priorities=reserved=10" in run("status", "-o", "wide", objects=objects).stdout
    assert yaml.safe_load(run("status", "-o", "yaml", objects=objects).stdout) == data(
        "status", objects=objects
    )


def test_a_jobs_cluster_is_found_by_either_name_with_the_jobs_workload():
    cluster, workload = running()
    owned = {"metadata": {"ownerReferences": [{"kind": "RayJob", "name": "etl", "uid": "etl"}]}}
    job = stored(ray(kind=kinds.RAY_JOB, name="etl"))
    objects = [*queue(), job, builders.merged(cluster, owned), builders.merged(workload, owned)]
    for name in "etl", "rayjob/etl", "ray":
        answer = data("why", name, objects=objects)
        assert (answer["kind"], answer["rayCluster"], answer["groups"]["spot"]["admitted"]) == (
            "RayJob",
            "ray",
            2,
        )
        assert (
            answer["groups"]["reserved"]["shortages"][0]["queues"][0]["holders"][0]["name"]
            == "RayJob default/etl"
        )


def test_a_cluster_without_groups_has_a_row():
    objects = [ray(cluster={"workerGroupSpecs": None})]
    assert run("status", "-o", "wide", objects=objects).stdout.splitlines()[1].split()[:3] == [
        "default",
        "ray",
        "-",
    ]


def test_an_empty_list_is_no_error():
    result = run("status", objects=[])
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "No Ray clusters in the input.\n")
    assert data("status", objects=[]) == {"items": []}
