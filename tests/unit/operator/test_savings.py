"""Resource-seconds and savings, on a clock that the test moves. Every pod takes one CPU."""

import time

import pytest

from scalegate.contract import names
from scalegate.contract.returns import DRAINING, GIVEN_UP, MOVED, Return, Returns
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.operator import savings
from scalegate.operator.metrics import Metrics
from scalegate.operator.savings import Savings
from scalegate.policy.decide import decide
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from scalegate.sandbox.builders import merged
from tests.support.objects import T0, cluster, group, pod_workloads, queue, slices, view_of

HELD = "resource_seconds_total"
FREED = "resources_given_back_total"
SAVED = "estimated_saved_resource_seconds_total"
HOUR = 3600


def ray(mode, reserved=0, spot=0, *, moves=(), name="ray", uid=None, hosts=1, marks=None):
    uid, local = uid or name, "main" if mode == "pod" else None
    groups = (
        group("reserved", reserved, priority=9, queue=local),
        group("spot", spot, hosts=hosts, queue=local),
    )
    record = {names.AUTOSCALER: format_status(AutoscalerStatus(uid=uid, returns=Returns(tuple(moves))))}
    made = merged(cluster(*groups, name=name, annotations=record | (marks or {})), {"metadata": {"uid": uid}})
    counts = {"reserved": reserved, "spot": spot * hosts}
    if mode == "pod":
        return [made, *(w for g, n in counts.items() for w in pod_workloads(g, admitted=n, of=name))]
    return [made, *slices(counts, owner=("RayCluster", uid))]


def move(state, pod="ray-spot-False-0", ago=-5):
    return Return(pod, "spot", state, "reserved", at=int(time.time()) - ago)


class Controller:
    def __init__(self):
        self.now, self.metrics = 0.0, Metrics()
        self.savings = self.metrics.savings = Savings(lambda: self.now)

    def see(self, *objects, then=0):
        view = view_of(queue(spot=99), *objects)
        outcome = decide(view, whole_view(view), Memory(), T0, Timers())
        assert not outcome.faults
        for decision in outcome.decisions:
            self.metrics.show(decision)
            self.cluster = decision.cluster
        self.now += then

    def end_idle(self):
        self.savings.count_idle_ending(self.cluster, self.savings.held(self.cluster))

    def read(self, name):
        """By flavor, and role or cause."""
        samples = (sample for family in self.savings.meters.collect() for sample in family.samples)
        return {
            f"{each.labels['flavor']} {each.labels.get('role') or each.labels['cause']}": each.value
            for each in samples
            if each.name == f"scalegate_{name}" and each.value
        }


@pytest.fixture
def controller():
    return Controller()


both_modes = pytest.mark.parametrize("mode", ["elastic", "pod"])


@both_modes
def test_time_counts_at_the_size_that_a_cluster_had(controller, mode):
    controller.see(ray(mode, 2), then=100)
    controller.see(ray(mode, 2, 3), ray(mode, 1, name="other"), then=10)
    controller.read(HELD)  # a scrape changes nothing
    controller.see(ray(mode, 2, 1), then=50)
    controller.metrics.forget("ray")
    controller.now += 1000
    heads = {"head head": 160 + 1060} if mode == "elastic" else {}
    assert controller.read(HELD) == {"reserved preferred": 2 * 160 + 1060, "spot fallback": 30 + 50, **heads}


def test_only_quota_that_is_held_counts(controller):
    growing = [cluster(group("reserved", 9)), *slices({"reserved": 2}, {"reserved": 9})]
    controller.see(growing, then=10)
    controller.see(growing[0], slices({"reserved": 2}, spec={"active": False}), then=100)
    controller.see(ray("elastic", 2, marks={names.IGNORE: "true"}), then=100)
    assert controller.read(HELD) == {"reserved preferred": 20, "head head": 10}


def test_a_decision_about_a_neighbour_adds_nothing_up_again(controller, monkeypatch):
    view = view_of(queue(spot=99), ray("pod", 5))
    sums = []
    monkeypatch.setattr(
        savings, "held_by", lambda member, real=savings.held_by: sums.append(1) or real(member)
    )
    for _ in range(3):
        controller.metrics.show(decide(view, whole_view(view), Memory(), T0, Timers()).decisions[0])
    assert len(sums) == 1


@both_modes
def test_a_return_saves_its_workers_quota_for_an_hour(controller, mode):
    controller.see(ray(mode, 1, 1, hosts=2, moves=[move(DRAINING)]), then=10)
    controller.see(ray(mode, 1, 0, hosts=2, moves=[move(DRAINING)]), then=10)
    ended = [move(MOVED), move(GIVEN_UP, "another")]
    for _ in range(2):
        controller.see(ray(mode, 1, 0, hosts=2, moves=ended), then=300)
    assert controller.read(SAVED) == {"spot return": 2 * 600}
    controller.now += HOUR
    assert controller.read(SAVED) == {"spot return": 2 * HOUR}
    assert controller.read(FREED) == {"spot return": 2}


@pytest.mark.parametrize("end", ["shrinks", "is deleted"])
def test_a_return_saves_nothing_once_the_work_may_be_over(controller, end):
    controller.see(ray("elastic", 3, 1))
    controller.see(ray("elastic", 3, 0, moves=[move(MOVED)]), then=40)
    controller.see(ray("elastic", 4, 0), then=60)
    controller.see(ray("elastic", 2, 0)) if end == "shrinks" else controller.metrics.forget("ray")
    controller.now += 500
    assert controller.read(SAVED) == {"spot return": 100}


def test_a_worker_gives_back_its_own_flavor(controller):
    made = ray("pod", 1, 2, moves=[move(DRAINING)])
    (workload,) = (each for each in made if each["metadata"]["name"] == "wl-ray-spot-False-0")
    workload["status"]["admission"]["podSetAssignments"][0]["flavors"]["cpu"] = "other"
    controller.see(made)
    controller.see(ray("pod", 1, 1, moves=[move(MOVED)]))
    assert controller.read(FREED) == {"other return": 1}


@both_modes
def test_a_deleted_cluster_saves_for_an_hour_and_no_longer(controller, mode):
    controller.see(ray(mode, 2), then=5)
    held = controller.savings.held(controller.cluster)
    controller.metrics.forget("ray")  # the watch is quicker than the answer to the request
    controller.savings.count_idle_ending(controller.cluster, held)
    controller.now += HOUR + 1800
    freed = {"reserved idle": 2} | ({"head idle": 1} if mode == "elastic" else {})
    assert controller.read(FREED) == freed
    assert controller.read(SAVED) == {key: n * HOUR for key, n in freed.items()}


@pytest.mark.parametrize("uid", ["ray", "made again"])
def test_a_cluster_that_comes_back_saves_no_more(controller, uid):
    controller.see(ray("pod", 2))
    controller.end_idle()
    controller.see(ray("pod", 1), then=20)  # its pods take a moment to go
    controller.see(ray("pod"), then=100)
    controller.see(ray("pod", 2, uid=uid), then=500)
    assert controller.read(SAVED) == {"reserved idle": 2 * 120}


def test_a_new_leader_counts_only_its_own_time_and_moves(controller):
    controller.now = 5000
    controller.metrics._returning._started -= 600  # it has stood by for ten minutes
    controller.metrics.lead(lambda: controller.now <= 5030)
    controller.see(ray("pod", 1, 1, moves=[move(MOVED, "counted", ago=60)]), then=30)
    want = {"reserved preferred": 30, "spot fallback": 30}
    assert controller.read(HELD) == want
    assert controller.read(FREED) == {}
    assert controller.metrics.registry.get_sample_value("scalegate_returns_total", {"result": "moved"}) == 0
    controller.now += 100  # its Lease has run out
    assert controller.read(HELD) == want


def test_series_start_at_zero_and_go_an_hour_after_their_last_use(controller):
    def series():
        return {family.name: len(family.samples) for family in controller.savings.meters.collect()}

    controller.see(ray("pod", 1), then=10 * HOUR)
    assert list(series().values()) == [3, 2, 2]
    controller.metrics.forget("ray")
    controller.now += HOUR
    assert controller.read(HELD) == {"reserved preferred": 10 * HOUR}
    controller.now += 1
    assert not any(series().values())
