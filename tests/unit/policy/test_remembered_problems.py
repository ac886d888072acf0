"""A cluster's problems are remembered between decisions, and are never out of date."""

import random

import pytest

from scalegate.contract.injection import ENABLED
from scalegate.model.parsing import uid_of
from scalegate.policy.problems import problems_of
from scalegate.sandbox.builders import merged
from tests.support.objects import cluster, group, obj, pod_workloads, queue, slices, view_of

ELASTIC = {
    "labels": {"kueue.x-k8s.io/queue-name": "main"},
    "annotations": {"kueue.x-k8s.io/elastic-job": "true"},
    "spec": {"enableInTreeAutoscaling": True},
}
HEAD = {"ray.io/cluster": "ray", "ray.io/node-type": "head"}
# Each can change the answer, and a later one of the same name replaces the earlier.
CHANGES = [
    *queue(a=1),
    *queue(a=9),
    *queue(a=9, spec={"queueingStrategy": "StrictFIFO"}),
    *queue(a=9, spec={"namespaceSelector": {"matchLabels": {ENABLED: "true"}}}),
    merged(queue(a=9)[1], {"spec": {"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}}),
    *slices({"a": 4}),
    cluster(group("a", 4), **ELASTIC),
    cluster(group("a", 12), group("b", 0), **ELASTIC),
    obj("Pod", "head", {}, labels=HEAD),
    obj("Namespace", "team", {}, labels={ENABLED: "true"}),
    obj("LimitRange", "limits", {"limits": [{"type": "Container", "max": {"cpu": "500m"}}]}),
    obj("ResourceQuota", "quota", {"hard": {"pods": "1"}}, status={"hard": {"pods": "1"}}),
]


def put(view, made):
    view.add(made)
    return problems_of(view, view.clusters.get("ray"))


@pytest.mark.parametrize("seed", range(5))
def test_after_any_change_they_are_those_of_a_fresh_look(seed):
    chance, seen = random.Random(seed), set()
    view = view_of(queue(a=9), cluster(group("a", 4), **ELASTIC))
    for made in chance.choices(CHANGES, k=200):
        if made["kind"] != "RayCluster" and chance.random() < 0.3:
            view.put(made["kind"], uid_of(made), None)
        else:
            view.add(made)
        view.unseen ^= {"ResourceFlavor"} if chance.random() < 0.1 else set()
        remembered = problems_of(view, view.clusters.get("ray"))
        view.problems.clear()
        assert remembered == problems_of(view, view.clusters.get("ray")), made
        seen.add(remembered)
    assert len(seen) > 10


def test_usage_does_not_make_them_be_worked_out_again():
    view = view_of(queue(a=1))
    first = put(view, cluster(group("a", 4), **ELASTIC))
    assert first
    for made in *queue(a=1, reserved={"a": 1}), *pod_workloads("a", admitted=1):
        assert put(view, made) is first


def test_they_go_with_their_cluster():
    view = view_of(queue(a=1))
    put(view, cluster(group("a", 4), **ELASTIC))
    view.put("RayCluster", "ray", None)
    assert not view.problems
