import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate.quota.ledger import Ledger, Rank
from tests.support.objects import view_of
from tests.support.scenes import GPU
from tests.support.scenes_unit import cohort, holder, queue
from tests.support.seeded import seeded

SLOT = "x", GPU
RANK = Rank(priority=5, queued=100)


def books(*objects):
    view = view_of(*objects)
    return Ledger(view), view.queue_named.one("a")


# A quota is a nominal one, or (nominal, borrowing limit, lending limit).
AVAILABLE = {
    "alone": ([queue("a", 10, used=4)], 6),
    "after a cut in quota": ([queue("a", 2, used=4)], 0),
    "borrowing": ([queue("a", 10, "c", used=9), queue("b", 10, "c", used=2)], 9),
    "a borrowing limit": ([queue("a", (10, 2), "c", used=9), queue("b", 10, "c")], 3),
    "a lending limit": ([queue("a", 10, "c", used=9), queue("b", (10, None, 3), "c", used=2)], 4),
    "what is not lent cannot be taken": (
        [queue("a", (10, None, 3), "c", used=2), queue("b", 0, "c", used=3)],
        5,
    ),
    "a cohort's own quota": ([queue("a", 1, "c"), cohort("c", 5)], 6),
    "a cohort's borrowing limit": (
        [
            cohort("root", 20),
            cohort("c", (0, 2), "root"),
            queue("a", 4, "c", used=5),
            queue("b", 4, "c", used=1),
        ],
        4,
    ),
    "a cohort's lending limit": (
        [queue("a", 1, "root"), cohort("c", (0, None, 2), "root"), queue("b", 9, "c")],
        3,
    ),
    "a queue and a cohort of one name": ([queue("a", 1, "a"), cohort("a", 5)], 6),
    "a cycle counts as no cohort": ([queue("a", 1, "c"), cohort("c", 5, "d"), cohort("d", 5, "c")], 1),
    "Workloads that the status lacks": ([queue("a", 10, used=1), holder("a", 3)], 7),
    "usage that is out of view": ([queue("a", 10, used=6), holder("a", 3)], 4),
}


@pytest.mark.parametrize(("objects", "want"), AVAILABLE.values(), ids=list(AVAILABLE))
def test_available(objects, want):
    ledger, a = books(*objects)
    assert ledger.available(a, SLOT) == ledger.room(a, SLOT, RANK) == want


def a_with(within="Never", reclaim="Never", borrow=None):
    policy = {"withinClusterQueue": within, "reclaimWithinCohort": reclaim, "borrowWithinCohort": borrow}
    return queue("a", 4, "c", preemption=policy)


B = queue("b", 4, "c")
NEWER = {"creationTimestamp": "1970-01-01T01:00:00Z"}
TO_BORROW = {"policy": "LowerPriority"}
ROOM = {
    "lower priorities": ([a_with("LowerPriority"), holder("a", 3, 4), holder("a", 1, 5, **NEWER)], 3),
    "and newer equals": (
        [a_with("LowerOrNewerEqualPriority"), holder("a", 3, 5), holder("a", 1, 5, **NEWER)],
        1,
    ),
    "no reclaim": ([a_with(), B, holder("b", 7)], 1),
    "reclaim stops at the nominal quota": ([a_with(reclaim="Any"), B, holder("a", 1), holder("b", 7, 9)], 3),
    "reclaim from lower priorities": (
        [a_with(reclaim="LowerPriority"), B, holder("b", 7, 5), holder("b", 1, 4)],
        1,
    ),
    "reclaim from what is out of view": ([a_with(reclaim="LowerPriority"), queue("b", 4, "c", used=8)], 4),
    "own victims and reclaim": ([a_with("LowerPriority", "Any"), B, holder("a", 1), holder("b", 7)], 4),
    "reclaim for the cohort above": (
        [a_with(reclaim="Any"), B, cohort("c", 0, "root"), queue("far", 1, "root"), holder("far", 9)],
        8,
    ),
    "preempting to borrow": ([a_with(reclaim="Any", borrow=TO_BORROW), B, holder("a", 2), holder("b", 6)], 6),
    "only below the threshold": (
        [
            a_with(reclaim="Any", borrow=TO_BORROW | {"maxPriorityThreshold": 1}),
            B,
            holder("a", 2),
            holder("b", 6, 2),
        ],
        2,
    ),
    "never from a queue within its quota": ([a_with(reclaim="Any", borrow=TO_BORROW), B, holder("b", 4)], 4),
}


@pytest.mark.parametrize(("objects", "want"), ROOM.values(), ids=list(ROOM))
def test_room(objects, want):
    ledger, a = books(*objects)
    available = ledger.available(a, SLOT)
    assert ledger.room(a, SLOT, RANK) == want
    assert ledger.available(a, SLOT) == available


@pytest.mark.parametrize(("amount", "level"), [(2, 0), (3, 1), (5, 1), (6, 2), (99, 2)])
def test_borrowing_level(amount, level):
    ledger, a = books(queue("a", 3, "c", used=1), cohort("c", 3, "root"), cohort("root", 9))
    assert ledger.borrowing_level(a, SLOT, amount) == level


LIMITS = st.sampled_from([None] * 18 + [*range(9)])
QUOTAS, USAGE = st.tuples(st.sampled_from(range(10, -1, -1)), LIMITS, LIMITS), st.integers(0, 12)


class Naive:
    """Kueue's formula, by plain recursion and with nothing kept."""

    def __init__(self, draw):
        self.parent = {"c0": None}
        cohorts, queues = range(1, draw(st.integers(1, 5))), range(draw(st.integers(1, 6)))
        for name in [f"c{n}" for n in cohorts] + [f"q{n}" for n in queues]:
            self.parent[name] = draw(st.sampled_from([each for each in self.parent if each[0] == "c"]))
        self.quota = {name: draw(QUOTAS) for name in self.parent}
        self.quota["c0"] = self.quota["c0"][0], None, None  # a root can have no limits
        self.usage = {name: draw(USAGE) for name in self.parent if name[0] == "q"}

    def objects(self):
        for name, parent in self.parent.items():
            quota = self.quota[name]
            yield (
                queue(name, quota, parent, self.usage[name])
                if name in self.usage
                else cohort(name, quota, parent)
            )

    def children(self, name):
        return [child for child, parent in self.parent.items() if parent == name]

    def total(self, name):
        return self.quota[name][0] + sum(self.total(each) - self.kept(each) for each in self.children(name))

    def kept(self, name):
        lending = self.quota[name][2]
        return 0 if lending is None else max(0, self.total(name) - lending)

    def used(self, name):
        return self.usage.get(name, 0) + sum(
            max(0, self.used(each) - self.kept(each)) for each in self.children(name)
        )

    def available(self, name):
        total, kept, used, limit = self.total(name), self.kept(name), self.used(name), self.quota[name][1]
        if self.parent[name] is None:
            return total - used
        most = math.inf if limit is None else total - kept - max(0, used - kept) + limit
        return max(0, kept - used) + min(self.available(self.parent[name]), most)


def test_the_ledger_follows_the_formula_through_charges_and_refunds():
    answers = set()

    @seeded(200)
    @given(st.data())
    def check(data):
        naive = Naive(data.draw)
        view = view_of(*naive.objects())
        ledger = Ledger(view)
        for _ in range(5):
            name = data.draw(st.sampled_from([*naive.usage]))
            amount = data.draw(st.integers(-naive.usage[name], 4))
            ledger.charge(view.queue_named.one(name), {SLOT: amount})
            naive.usage[name] += amount
            for name in naive.usage:
                answer = ledger.available(view.queue_named.one(name), SLOT)
                assert answer == max(0, naive.available(name)), name
                answers.add(answer)

    check()
    assert answers >= set(range(25))
