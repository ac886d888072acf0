"""Which clusters and queues a change marks for a new decision."""

import pytest

from scalegate.operator.store import Store
from tests.support.objects import cluster, group, obj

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
