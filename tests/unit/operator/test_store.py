"""Which clusters and queues a change marks for a new decision."""

from dataclasses import replace

import pytest

from scalegate.contract import names
from scalegate.contract.gates import NO_CAPACITY, QUOTA_EXCEEDED, RESOURCE_QUOTA_EXCEEDED, Gate
from scalegate.contract.times import format_time
from scalegate.model.table import Table
from scalegate.operator.store import Store
from scalegate.sandbox.builders import merged
from tests.support.objects import T0, cluster, group, obj, pods, queue

LIMITS = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]}


def local_queue(team, feeds, **metadata):
    return obj("LocalQueue", f"{team}-local", {"clusterQueue": feeds}, namespace=team, **metadata)


@pytest.fixture
def store():
    store = Store(None)
    for team in "red", "blue", "green":
        ray = cluster(group("cpu", 1), name=f"{team}-ray", namespace=team)
        for each in obj("ClusterQueue", team, {}), local_queue(team, team), ray:
            store.put(each["kind"], each)
    store.dirty_clusters.clear()
    store.dirty_queues.clear()
    return store


CHANGES = {
    "a LimitRange": (obj("LimitRange", "limits", LIMITS, namespace="red"), {"red-ray"}, {"red"}),
    "a LimitRange where no Ray is": (obj("LimitRange", "limits", LIMITS, namespace="web"), set(), set()),
    "a new team's LocalQueue": (local_queue("web", "blue"), set(), {"blue"}),
    "a LocalQueue that moves": (
        local_queue("red", "blue", resourceVersion="2"),
        {"red-ray"},
        {"red", "blue"},
    ),
    "a LocalQueue's status": (
        local_queue("red", "red", resourceVersion="2", status={"pendingWorkloads": 3}),
        set(),
        set(),
    ),
    "a ResourceFlavor": (obj("ResourceFlavor", "spot", {}), {"red-ray", "blue-ray", "green-ray"}, set()),
}


@pytest.mark.parametrize(("changed", "clusters", "queues"), CHANGES.values(), ids=list(CHANGES))
def test_a_change_marks_only_what_it_can_affect(store, changed, clusters, queues):
    store.put(changed["kind"], changed)
    assert (set(store.dirty_clusters), set(store.dirty_queues)) == (clusters, queues)


def test_a_deleted_local_queue_marks_the_queue_that_it_fed(store):
    store.drop("LocalQueue", "red-local")
    assert (set(store.dirty_clusters), set(store.dirty_queues)) == ({"red-ray"}, {"red"})


def woken_by(store, *changed):
    store.dirty_clusters.clear()
    for each in changed:
        store.put(each["kind"], each)
    return set(store.dirty_clusters)


def gated(name, *reasons):
    first, *others = (Gate(0, reason, T0, T0 + 60) for reason in reasons)
    return cluster(group("cpu", 1), name=name, gates={"cpu": replace(first, also=tuple(others))})


def node(version, ready="True", heartbeat="2026-01-01T00:00:00Z"):
    condition = {"type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat}
    return obj("Node", "node", {}, resourceVersion=str(version), status={"conditions": [condition]})


def hint(name, pod):
    about = {"involvedObject": {"uid": pod}, "source": {"component": "karpenter"}, "reason": "Nominated"}
    return obj("Event", name, {}) | about


def test_a_new_node_wakes_only_clusters_that_lack_nodes_and_its_heartbeat_none(store):
    woken_by(store, gated("full", QUOTA_EXCEEDED), gated("stock-out", QUOTA_EXCEEDED, NO_CAPACITY))
    assert woken_by(store, node(1, ready="False")) == set()
    assert woken_by(store, node(2)) == {"stock-out"}
    assert woken_by(store, node(3, heartbeat="2026-01-01T00:05:00Z")) == set()


def test_a_resource_quotas_usage_wakes_only_clusters_that_have_met_it(store):
    def quota(version, hard, used):
        status = {"hard": {"pods": hard}, "used": {"pods": used}}
        return obj("ResourceQuota", "cap", {}, resourceVersion=str(version), status=status)

    woken_by(store, gated("full", QUOTA_EXCEEDED), gated("capped", RESOURCE_QUOTA_EXCEEDED), quota(1, 5, 5))
    assert woken_by(store, quota(2, 5, 4)) == {"capped"}
    assert woken_by(store, quota(3, 9, 4)) == {"capped", "full"}


def test_a_hint_wakes_its_pods_cluster_and_stays_only_as_long_as_the_pod(store):
    (pod,) = pods("cpu", 1, gated=False)
    woken_by(store, cluster(group("cpu", 1)), pod)
    assert woken_by(store, hint("foreign", "some-web-server")) == set()
    assert woken_by(store, hint("ours", pod["metadata"]["uid"])) == {"ray"}
    store.drop_stray_hints()
    assert list(store.versions["Event"]) == ["ours"]
    store.drop("Pod", pod["metadata"]["uid"])
    store.drop_stray_hints()
    assert (store.versions["Event"], list(store.view.hints_for)) == ({}, [])


def test_a_ray_job_is_decided_on_before_its_cluster_comes_and_after_it_goes(store):
    job = obj("RayJob", "job", {"rayClusterSpec": {"workerGroupSpecs": [group("cpu", 1)]}})
    (stand_in,) = woken_by(store, job)
    assert woken_by(store, cluster(group("cpu", 1), name="child", owner=("RayJob", "job"))) == {"child"}
    store.drop("RayCluster", "child")
    assert stand_in in store.dirty_clusters


def test_what_is_remembered_of_a_stand_in_goes_when_its_cluster_comes(store):
    gone = []
    store.on_gone = gone.append
    (stand_in,) = woken_by(store, obj("RayJob", "job", {"rayClusterSpec": {}}))
    assert gone == []
    woken_by(store, cluster(name="child", owner=("RayJob", "job")))
    assert gone == [stand_in]


def test_queues_that_are_listed_do_not_each_go_through_the_whole_fleet(store, monkeypatch):
    woken_by(store, cluster(name="ranked", annotations={names.RANK_BY: "flavor-order"}))
    monkeypatch.delattr(Table, "__iter__")
    assert woken_by(store, local_queue("red", "blue", resourceVersion="2")) == {"red-ray"}
    assert woken_by(store, queue("new", a=1)[-2]) == {"ranked"}


def test_a_pod_that_leaves_a_new_node_wakes_the_clusters_that_lack_nodes(store):
    def on(node_name, number):
        return merged(pods("cpu", 2, gated=False, of="other")[number], {"spec": {"nodeName": node_name}})

    new = merged(node(1), {"metadata": {"creationTimestamp": format_time(T0 + 5)}})
    woken_by(store, gated("stock-out", NO_CAPACITY), new, on("old", 0), on("node", 1))
    store.dirty_clusters.clear()
    store.drop("Pod", "other-cpu-False-0")
    assert not store.dirty_clusters
    store.drop("Pod", "other-cpu-False-1")
    assert set(store.dirty_clusters) == {"stock-out"}


def test_a_cluster_that_cannot_be_read_leaves_the_view_and_its_owner_is_told(store):
    told = []
    store.on_unreadable = lambda ray, notice: told.append((ray.namespace, ray.uid, notice.note))
    store.put("RayCluster", cluster(group("cpu", -1), name="red-ray", namespace="red", resourceVersion="2"))
    ((*subject, note),) = told
    assert (subject, store.view.clusters.get("red-ray")) == (["red", "red-ray"], None)
    assert "spec.workerGroupSpecs[0].replicas: -1 is not valid" in note
