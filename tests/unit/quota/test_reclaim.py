"""The ledger keeps its reclaiming up to date step by step. That must equal taking the victims away."""

from hypothesis import given, settings
from hypothesis import strategies as st

from scalegate.quota.ledger import Ledger, Rank
from tests.support.objects import view_of
from tests.support.scenes import GPU
from tests.support.scenes_unit import cohort, holder, queue

SLOT = "x", GPU
NAMES = "abcd"
PRIORITIES = st.integers(0, 3)
LIMITS = st.none() | st.integers(0, 4)
QUOTAS = st.tuples(st.integers(4, 9), LIMITS, LIMITS)
PREEMPTION = {"borrowWithinCohort": {"policy": "LowerPriority"}}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    queues=st.fixed_dictionaries(dict.fromkeys(NAMES, st.tuples(QUOTAS, st.sampled_from(["root", "left"])))),
    holders=st.sets(st.tuples(st.sampled_from(NAMES), st.integers(1, 7), PRIORITIES), max_size=8),
    steps=st.lists(st.tuples(st.sampled_from(NAMES), PRIORITIES, st.integers(0, 3)), min_size=1, max_size=6),
)
def test_room_is_what_would_be_available_without_the_borrowers_of_lower_priority(queues, holders, steps):
    def ledger_of(held, charged):
        tree = [queue(name, quota, parent, preemption=PREEMPTION) for name, (quota, parent) in queues.items()]
        view = view_of(cohort("left", (1, 3), "root"), tree, [holder(*each) for each in held])
        ledger = Ledger(view)
        for name, amount in charged:
            ledger.charge(view.queue_named.one(name), {SLOT: amount})
        return ledger

    ledger, charged = ledger_of(holders, []), []
    for name, priority, amount in steps:
        named = ledger.view.queue_named.one
        borrowers = {each for each in NAMES if ledger.used(named(each), SLOT) > queues[each][0][0]} - {name}
        spared = [each for each in holders if each[0] not in borrowers or each[2] >= priority]
        afresh = ledger_of(spared, [each for each in charged if each[0] not in borrowers])
        assert ledger.room(named(name), SLOT, Rank(priority, 0)) == afresh.available(named(name), SLOT)
        ledger.charge(named(name), {SLOT: amount})
        charged.append((name, amount))
