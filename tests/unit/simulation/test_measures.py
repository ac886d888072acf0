"""The measures of a history that is written by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate.simulation.answer.measures import Measuring, waits_of
from scalegate.simulation.answer.resources import leading
from scalegate.simulation.answer.result import Waits
from scalegate.simulation.answer.series import area, combined, means
from scalegate.simulation.history import History, NeverRan, Preemption, Run
from scalegate.simulation.question.prices import Prices
from tests.support.seeded import seeded

GPU, HOUR = "nvidia.com/gpu", 3600
A, B, SPOT = ("a", "reserved", GPU), ("b", "reserved", GPU), ("a", "spot", GPU)
CPU, MEMORY = ("a", "spot", "cpu"), ("a", "spot", "memory")
PRICES = {
    "reserved": {"perHour": {GPU: 1}, "paidWhenUnused": True},
    "spot": {"perHour": {GPU: 3, "cpu": 0.5}},
}


def run(count, waited, flavor, interrupted=False):
    place = {"cluster": "n/c", "queue": "a", "flavor": flavor, "group": flavor, "fallback": False}
    return Run(row=0, **place, count=count, start=waited, end=HOUR, waited=waited, interrupted=interrupted)


@pytest.fixture
def measuring():
    """Over ten hours, `a` borrows 2 GPUs for five, and has a spot worker for the last two."""
    preemption = Preemption(
        at=1, victim="x", victim_queue="a", preemptor="y", preemptor_queue="b", usage={A[1:]: 6}, items=6
    )
    history = History(
        variant="today",
        end=9 * HOUR,
        runs=[run(6, 10, "reserved", interrupted=True), run(6, 30, "reserved"), run(3, 100, "spot")],
        never_ran=[NeverRan(row=1, cluster="n/d", queue="b", count=1, submitted=9 * HOUR, reason="")],
        usage={
            A: [(0, 6), (5 * HOUR, 0)],
            SPOT: [(8 * HOUR, 1), (11 * HOUR, 0)],
            CPU: [(8 * HOUR, 500)],
            MEMORY: [(8 * HOUR, 4 * 2**30)],
        },
        fallback_usage={SPOT: [(9 * HOUR, 1)]},
        nominal={A: [(0, 4)], B: [(0, 4)], SPOT: [(0, 8)]},
        waiting={},
        preemptions=[preemption],
        returns=[],
        idle_endings=[],
        gates_raised={},
        steps=[],
        notes=[],
    )
    prices = Prices.model_validate({"flavors": PRICES})
    return Measuring(history, [A, B, MEMORY, CPU, SPOT], 10 * HOUR, prices)


def test_hours_are_of_devices_cores_and_gibibytes_until_the_common_end(measuring):
    whole = measuring.whole()
    assert whole.resource_hours == {"reserved": {GPU: 30}, "spot": {GPU: 2, "cpu": 1, "memory": 8}}
    assert list(whole.resource_hours["spot"]) == [GPU, "cpu", "memory"]
    assert whole.fallback_hours["spot"][GPU] == 1


def test_lent_quota_is_unused_for_its_queue_and_used_for_the_flavor(measuring):
    parts = measuring.queue("a"), measuring.queue("b"), measuring.flavor("reserved")
    assert [each.unused_hours["reserved"][GPU] for each in parts] == [20, 40, 50]


def test_reserved_quota_is_paid_for_by_its_owner_whether_used_or_not(measuring):
    assert (measuring.whole().cost, measuring.whole().unused_cost) == (86.5, 50)
    assert (measuring.queue("a").cost, measuring.queue("b").cost) == (46.5, 40)
    assert (measuring.flavor("reserved").cost, measuring.flavor("spot").cost) == (80, 6.5)


def test_each_item_waits_once_and_one_that_never_ran_waits_until_the_end(measuring):
    whole = measuring.whole()
    assert (whole.items, whole.never_ran) == (10, 1)
    assert whole.wait_seconds == Waits(mean=408, p50=30, p95=HOUR, max=HOUR)
    assert measuring.flavor("spot").wait_seconds.mean == 100


def test_a_preemption_counts_for_its_victim(measuring):
    parts = [*map(measuring.queue, "ab"), *map(measuring.flavor, ("reserved", "spot"))]
    assert [each.preemptions for each in parts] == [1, 0, 1, 0]


def test_percentiles_go_by_items():
    assert waits_of([(500, 5), (1, 95)]) == Waits(mean=25.9, p50=1, p95=1, max=500)
    assert waits_of([(500, 6), (1, 94)]).p95 == 500
    assert waits_of([(7, 0)]) == Waits()


def test_accelerators_lead():
    assert leading(["memory", "cpu", GPU, "google.com/tpu"]) == ["google.com/tpu", GPU]
    assert leading(["pods", "memory", "cpu"]) == ["cpu"]


SERIES = st.lists(st.tuples(st.integers(0, 14), st.integers(0, 5)), max_size=5).map(sorted)


@seeded(60)
@given(SERIES, SERIES)
def test_sums_agree_with_counting_second_by_second(first, second):
    def seconds(series):
        return [[0, *(value for at, value in series if at <= n)][-1] for n in range(12)]

    left = [max(0, a - b) for a, b in zip(seconds(first), seconds(second), strict=True)]
    assert area(combined([first], [second]), 12) == sum(left)
    assert means(first, [0, 4, 8, 12]) == [sum(seconds(first)[n : n + 4]) / 4 for n in (0, 4, 8)]
