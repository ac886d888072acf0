"""Faults that must strike at one exact moment."""

import pytest

from scalegate.contract import names
from scalegate.kube.kinds import POD, RAY_CLUSTER
from tests.support.chaos import ENDS_WHEN_IDLE

pytestmark = pytest.mark.sandbox_only


@pytest.fixture
def replica(start_replica):
    _, replica = start_replica({}, "--idle-grace=0s", "--retry-after=10m")
    return replica


def test_a_deletion_under_way_ends_neither_a_cluster_that_got_work_nor_its_successor(scene, replica):
    def mark(name, value):
        scene.patch(RAY_CLUSTER, name, {"metadata": {"annotations": {names.IDLE_EXPIRED: value}}})

    def create(name):
        scene.apply(scene.ray_cluster(name=name, mode=None, **ENDS_WHEN_IDLE))

    def deletions():
        return [each.status for each in replica.proxy.writes("rayclusters") if each.method == "DELETE"]

    with replica.proxy.holding("DELETE"):
        for name in "busy", "successor":
            create(name)
            mark(name, "true")
        scene.wait_for(lambda: len(deletions()) >= 2, "both deletions to be sent")
        mark("busy", None)
        scene.delete(RAY_CLUSTER, "successor")
        create("successor")
    scene.wait_for(lambda: deletions().count(409) == 2, "both deletions to be refused")
    assert scene.cluster("busy")
    assert scene.cluster("successor")


def test_a_gap_after_which_nothing_is_left_to_list_still_empties_the_view(scene, replica):
    """kopf hands over no object then, so nothing but its request shows that there was a gap."""
    scene.queue({"reserved": 0, "spot": 0})
    scene.start(scene.ray_cluster(mode="pod"))
    scene.scale({"reserved": 1})
    scene.wait_for(lambda: replica.metric("scalegate_gated_groups") == 1, "the gate")
    with replica.proxy.gap():
        scene.delete(RAY_CLUSTER, "ray")
        scene.wait_for(lambda: not scene.client.list(POD, scene.namespace), "the pods to go")
    scene.wait_for(lambda: replica.metric("scalegate_gated_groups") == 0, "the cluster to be forgotten")
