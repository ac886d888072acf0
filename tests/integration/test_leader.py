"""Two replicas with one Lease, each behind a proxy that records what it writes."""

import contextlib
import time

import pytest

from scalegate.kube.kinds import LEASE
from tests.support.install import chart_rights
from tests.support.proxy import Replica

pytestmark = pytest.mark.sandbox_only


@pytest.fixture
def replicas(scene, tmp_path):
    """Starts a leader and a standby, and has the leader gate `reserved`."""
    with contextlib.ExitStack() as stack:

        def start(lease_duration):
            values = {"scope": {"namespaces": [scene.namespace]}}
            rights = chart_rights(scene.backend.kubeconfig, tmp_path, values, scene.namespace)
            installed = stack.enter_context(rights)
            pair = [Replica(scene, tmp_path / name, installed) for name in ("one", "two")]
            for each in pair:
                stack.callback(each.close)
                stack.callback(lambda each=each: print(each.log))
                each.start(f"--leader-elect-lease-duration={lease_duration}", "--retry-after=10m", wait=False)
            scene.queue({"reserved": 2, "spot": 1})
            scene.start(scene.ray_cluster(mode="pod"))
            scene.scale({"reserved": 4})
            scene.wait_for(lambda: all(each.is_ready() for each in pair), "both replicas")
            scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the first gate")
            leader, standby = sorted(pair, key=lambda each: -each.metric("scalegate_leader"))
            assert (leader.metric("scalegate_leader"), standby.metric("scalegate_leader")) == (1, 0)
            assert standby.proxy.writes() == []
            return leader, standby

        yield start


def lease(scene):
    (found,) = scene.client.list(LEASE, scene.namespace)
    return found


def takes_over(scene, leader, standby, gate, since):
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2, "spot": 1}, "the standby's gate")
    assert scene.gates()["reserved"] == gate
    full_lists = [
        each
        for each in standby.proxy.exchanges
        if each.arrived > since and each.path.endswith(("/pods", "/workloads")) and "watch" not in each.query
    ]
    assert full_lists == [], "its cache was not warm"
    scene.set_quota("reserved", 5)
    scene.wait_for(lambda: scene.allowances() == {"spot": 1}, "the standby to clear the leader's gate")

    # Attempts count too: one that was dropped here could have arrived on another network.
    elected = min(each.arrived for each in standby.proxy.writes("leases", since) if each.status == 200)
    assert max(each.arrived for each in leader.proxy.writes()) < elected
    assert elected < min(each.arrived for each in standby.proxy.writes())


def test_the_standby_takes_over_from_a_killed_leader(scene, replicas):
    leader, standby = replicas("6s")
    gate, since = scene.gates()["reserved"], time.monotonic()
    leader.kill()
    scene.scale({"spot": 2})
    takes_over(scene, leader, standby, gate, since)


def test_a_leader_that_is_cut_off_silently_stops_writing_and_exits(scene, replicas):
    leader, standby = replicas("6s")
    gate, since = scene.gates()["reserved"], time.monotonic()
    with leader.proxy.answering(503, methods=("PATCH",)):  # so that it has a write that it keeps trying
        scene.scale({"spot": 2})
        scene.wait_for(lambda: leader.proxy.writes("rayclusters", since), "the leader to try")
        with leader.proxy.silent():
            takes_over(scene, leader, standby, gate, since)
            assert leader.process.wait(30) == 1
    assert "lost Lease" in leader.log
    assert "Traceback" not in leader.log


def test_a_leader_that_still_sees_but_cannot_renew_stops_writing(scene, replicas):
    leader, standby = replicas("6s")
    gate, since = scene.gates()["reserved"], time.monotonic()
    with leader.proxy.holding("PUT"), leader.proxy.answering(409, methods=("PATCH",)):
        scene.scale({"spot": 2})
        takes_over(scene, leader, standby, gate, since)
        assert leader.process.wait(30) == 1


def test_a_clean_stop_hands_over_without_waiting_for_the_lease_to_run_out(scene, replicas):
    leader, standby = replicas("10m")  # far longer than any wait here
    gate, since = scene.gates()["reserved"], time.monotonic()
    held = "scalegate_resource_seconds_total"
    assert leader.metric(held) > standby.metric(held) == 0
    assert leader.stop() == 0
    scene.scale({"spot": 2})
    takes_over(scene, leader, standby, gate, since)
    assert 0 < standby.metric(held, role="head", resource="cpu") < 1.5 * (time.monotonic() - since)
    assert lease(scene)["spec"]["leaseTransitions"] == 1
