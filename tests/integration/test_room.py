"""Borrowing last and moving back, on real Kueue and KubeRay and on Ray's real autoscaler."""

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.room import parse_room
from scalegate.experiment.standin import StandIn
from scalegate.kube.kinds import POD
from scalegate.sandbox.names import PENDING
from tests.support.scene import Group
from tests.support.streams import returns_of

pytestmark = pytest.mark.sandbox_only


def test_the_lender_comes_back_and_the_cluster_runs_on_and_with_no_other_room_it_borrows(
    scene, stopped_controller
):
    def room():
        record = parse_room(annotations(scene.cluster()).get(names.ROOM))
        return record and dict(record.replicas)

    def see_placed(**actors):
        scene.wait_for(lambda: ray.snapshot().placed == actors, f"the actors on {actors}")

    scene.queue({"reserved": 2, "spot": 1}, cohort="all")
    scene.queue({"reserved": 2}, "lender", cohort="all", preemption={"reclaimWithinCohort": "Any"})
    stopped_controller.start("--steady-room=1s")
    name = scene.start(scene.ray_cluster(annotations={names.BORROWING: "last"}))
    head = scene.head()
    scene.wait_for(lambda: room() == {"reserved": 2, "spot": 1}, "the room")

    with StandIn(scene.client, scene.namespace, name, interval=0.5) as ray:
        ray.gcs.set_actors(3)
        see_placed(reserved=2, spot=1)
        scene.neighbour("reserved", 2, queue="lender")
        scene.holds(lambda: not scene.cluster()["spec"].get("suspend"), 2, "the cluster's admission")
        assert (scene.head(), ray.snapshot().lost, scene.admitted()) == (head, 0, {"reserved": 2, "spot": 1})

        scene.delete(POD, "neighbour")
        scene.wait_for(lambda: not scene.reservation("lender"), "the lender's quota to be free")
        ray.gcs.set_actors(4)
        see_placed(reserved=3, spot=1)

        # What the setting spared it: with one replica on a loan, the lender ends the whole cluster.
        scene.neighbour("reserved", 2, queue="lender")
        scene.wait_for(lambda: ray.snapshot().lost >= 4, "the preemption")


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_quota_that_goes_away_in_mid_move_leaves_nothing_over_across_restarts(
    scene, stopped_controller, mode
):
    def see(state):
        scene.wait_for(lambda: [each.state for each in returns_of(scene).moves] == [state], f"a move {state}")

    scene.queue({"reserved": 0, "spot": 8})
    controller = stopped_controller.start("--steady-room=1s")
    groups = Group("reserved", priority=10, pods=PENDING), Group("spot", priority=1, replicas=1)
    name = scene.start(scene.ray_cluster(*groups, mode=mode, annotations={names.RETURN_AFTER: "0"}))

    with StandIn(scene.client, scene.namespace, name, interval=0.5) as ray:
        ray.snapshot()
        ray.gcs.set_tasks(1)
        scene.set_quota("reserved", 1)
        scene.wait_for(lambda: scene.starting() == {"reserved": 1}, "the replacement")
        ray.restart()
        controller.restart()
        see("starting")

        scene.set_quota("reserved", 0)
        see("withdrawing")
        ray.restart()
        scene.finish_starting()
        see("given-up")
        scene.wait_for(
            lambda: "reserved" not in scene.reservation() | scene.admitted(), "the quota to be free"
        )
        assert (scene.replicas(), scene.gated()) == ({"reserved": 0, "spot": 1}, {})
        assert (ray.snapshot().placed, ray.snapshot().lost) == ({"spot": 1}, 0)
    (event,) = scene.wait_for(lambda: scene.events("ReturnGivenUp"), "the Event")
    assert "the room in reserved has gone" in event["note"]
