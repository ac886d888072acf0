"""Whom Kueue preempts. tests/integration/test_agreement_rules.py holds this against Kueue itself."""

import pytest

from scalegate.contract.times import format_time
from scalegate.quota.ledger import Ledger, Rank
from scalegate.quota.victims import victims
from tests.support.objects import T0, queue, view_of, workload

OWN = {"withinClusterQueue": "LowerPriority"}
ANY = {"reclaimWithinCohort": "Any"}
TO_BORROW = {
    "reclaimWithinCohort": "LowerPriority",
    "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 1},
}

# `main` and `other` have 4 CPUs each, and the request has priority 5. A row is main's policy, the holders as
# (queue, CPUs, priority) in the order of their admission, the CPUs asked for, and the victims by position.
CASES = {
    "nobody, while there is room": (OWN, [("main", 4, 0)], 4, []),
    "the lowest priority": (OWN, [("other", 4, 0), ("main", 2, 1), ("main", 2, 2)], 2, [1]),
    "then the newest": (OWN, [("other", 4, 0), ("main", 2, 1), ("main", 2, 1)], 2, [2]),
    "a small one is spared": (OWN, [("other", 4, 0), ("main", 1, 0), ("main", 3, 1)], 3, [2]),
    "several": (OWN, [("other", 4, 0), ("main", 1, 0), ("main", 3, 1)], 4, [1, 2]),
    "never an equal": (OWN, [("other", 4, 0), ("main", 4, 5)], 1, None),
    "a borrower before its own": (OWN | ANY, [("other", 4, 9), ("other", 2, 9), ("main", 2, 0)], 2, [1]),
    "only while it borrows": (
        OWN | ANY,
        [("other", 4, 0), ("other", 1, 0), ("main", 3, 1)],
        4,
        [1, 2],
    ),
    "not in order to borrow": (ANY, [("main", 4, 9), ("other", 4, 0)], 1, None),
    "unless that is allowed": (TO_BORROW, [("main", 3, 9), ("other", 2, 2), ("other", 3, 1)], 2, [2]),
    "and below the threshold": (TO_BORROW, [("main", 3, 9), ("other", 5, 2)], 2, None),
}


@pytest.mark.parametrize(("policy", "holders", "asked", "want"), CASES.values(), ids=list(CASES))
def test_victims(policy, holders, asked, want):
    made = [queue(a=4, spec={"cohortName": "all", "preemption": policy})]
    made.append(queue("other", a=4, spec={"cohortName": "all"}))
    for position, (name, cpus, priority) in enumerate(holders):
        reserved = {
            "type": "QuotaReserved",
            "status": "True",
            "lastTransitionTime": format_time(T0 + position),
        }
        options = {"queue": name, "spec": {"priority": priority}, "status": {"conditions": [reserved]}}
        made.append(workload(str(position), {"a": cpus}, admitted=True, **options))
    view = view_of(*made)
    ledger, main = Ledger(view), view.queue_named.one("main")
    before = ledger.available(main, ("a", "cpu"))
    found = victims(ledger, main, Rank(5, T0), {("a", "cpu"): 1000 * asked})
    assert (found and [int(each.name) for each in found]) == want
    assert ledger.available(main, ("a", "cpu")) == before
