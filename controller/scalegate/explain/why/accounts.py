"""One short flavor and resource: who holds it, and what was borrowed or lent."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scalegate.explain.wording import listed
from scalegate.model.quantity import format_amount
from scalegate.model.queues import NEVER, ClusterQueue, Quota, Slot
from scalegate.model.view import View
from scalegate.quota.ledger import Ledger

_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class Account:
    slot: Slot
    queue: ClusterQueue
    used: int
    lent: int  # of its nominal quota, in use elsewhere
    holders: list[tuple[str, int]]  # the largest first

    @classmethod
    def of(cls, view: View, queue: ClusterQueue, slot: Slot) -> "Account":
        ledger = Ledger(view)
        used, nominal = ledger.used(queue, slot), queue.quotas.get(slot, Quota()).nominal
        holders: Counter[str] = Counter()
        for workload in view.holders(queue.name):
            holders[view.title_of(workload)] += workload.usage().get(slot, 0)
        holders["Workloads out of view"] = used - holders.total()
        lent = max(0, nominal - used - ledger.available(queue, slot))
        return cls(slot, queue, used, lent, (+holders).most_common())

    @property
    def quota(self) -> Quota:
        return self.queue.quotas.get(self.slot, Quota())

    @property
    def borrowed(self) -> int:
        return max(0, self.used - self.quota.nominal) if self.queue.parent else 0

    def _text(self, amount: int) -> str:
        return format_amount(self.slot[1], amount)

    def to_json(self) -> dict[str, Any]:
        amounts = {
            "nominalQuota": self.quota.nominal,
            "borrowingLimit": self.quota.borrowing_limit,
            "lendingLimit": self.quota.lending_limit,
            "used": self.used,
            "borrowed": self.borrowed,
            "lent": self.lent,
        }
        return {
            "clusterQueue": self.queue.name,
            **{key: None if amount is None else self._text(amount) for key, amount in amounts.items()},
            "holders": [{"name": name, "amount": self._text(amount)} for name, amount in self.holders],
        }

    def sentences(self) -> Iterator[str]:
        queue, quota, text = self.queue, self.quota, self._text
        nominal = f"{text(quota.nominal)} {self.slot[1]}"
        parts = [f"ClusterQueue {queue.name} has a quota of {nominal}, and uses {text(self.used)}."]
        if self.borrowed:
            parts.append(f"It has borrowed {text(self.borrowed)} from cohort {queue.parent}.")
        if quota.borrowing_limit is not None and self.used >= quota.nominal:
            parts.append(f"Its borrowingLimit is {text(quota.borrowing_limit)}.")
        if self.lent:
            kept = ", which Kueue does not take back because reclaimWithinCohort is Never"
            parts.append(f"It has lent {text(self.lent)}{kept if queue.policies.reclaim == NEVER else ''}.")
        if quota.lending_limit is not None and self.used < quota.nominal:
            parts.append(f"Its lendingLimit is {text(quota.lending_limit)}.")
        yield " ".join(parts)
        if self.holders:
            yield f"  Used by {listed((f'{name} ({text(n)})' for name, n in self.holders), _MOST_NAMED)}."


def accounts_around(view: View, queue: ClusterQueue, slot: Slot) -> list[Account]:
    """The queue's own, then those of the queues that it shares with, the largest borrower first."""
    others = [Account.of(view, each, slot) for each in view.relatives(queue) if each.name != queue.name]
    others = [each for each in others if each.used or each.quota.nominal]
    return [Account.of(view, queue, slot), *sorted(others, key=lambda each: (-each.borrowed, -each.used))]
