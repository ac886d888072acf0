"""The warning, for `why` and `plan`, that an elastic cluster runs on quota that may be taken back."""

from collections.abc import Iterable, Iterator

from scalegate.explain.wording import listed
from scalegate.model.problem import Problem
from scalegate.policy.scope import Member
from scalegate.quota.ledger import Ledger


def borrowing_warnings(ledger: Ledger, member: Member, problems: Iterable[Problem]) -> Iterator[str]:
    """`doctor` warns wherever it could happen. This is for a cluster whose queue does borrow."""
    risk = next((each for each in problems if each.code == "borrowing-preempts-cluster"), None)
    queue = ledger.view.queue_named.one(member.admitted.reserved_in) if member.admitted else None
    if risk and queue and member.admitted:
        usage = member.admitted.usage()
        borrowed = [slot for slot, n in usage.items() if n and ledger.borrowing_level(queue, slot, 0)]
        if named := listed(f"{resource} of flavor {flavor}" for flavor, resource in borrowed):
            yield f"It runs on borrowed quota: {named}. {risk}."
