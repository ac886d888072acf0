"""A sweep of the whole fleet, as figures for each value."""

from collections.abc import Sequence
from dataclasses import dataclass

from scalegate.charts.svg import Series, colour
from scalegate.explain.plan.fleet_outcome import FALLBACK, PREFERRED, WAITING, Account, FleetPlan
from scalegate.explain.plan.quota_changes import Figure

_MOST_COLOURS = 6


@dataclass(frozen=True, slots=True)
class FleetSweep:
    figures: Sequence[Figure]
    plans: Sequence[FleetPlan]

    @property
    def queues(self) -> list[str]:
        """Those whose quota is swept. For a cohort's, the queues that have the same flavor and resource."""
        if own := [each.owner for each in self.figures if each.kind == "ClusterQueue"]:
            return own
        return [each.name for each in self.plans[0].queues if self._account(self.plans[0], each.name)]

    def accounts(self, queue: str) -> list[Account]:
        """Of the swept flavor and resource, in the end."""
        return [self._account(plan, queue) or Account(0, 0, 0) for plan in self.plans]

    def series(self) -> list[Series]:
        """Replicas, with a colour for each queue that is swept and one for all the others."""
        counts, named = [plan.replicas() for plan in self.plans], self.queues[:_MOST_COLOURS]
        others = {queue for each in counts for queue, _ in each}.difference(named)

        def summed(queues: set[str], state: str) -> list[int]:
            return [sum(each[queue, state] for queue in queues) for each in counts]

        series = []
        for rank, (name, queues) in enumerate([*((each, {each}) for each in named), ("others", others)]):
            series.append(Series(f"{name}: preferred", colour(rank), summed(queues, PREFERRED)))
            series.append(Series(f"{name}: fallback", f"{colour(rank)} pale", summed(queues, FALLBACK)))
        series.append(Series("waiting for quota", "queued", summed({*named, *others}, WAITING)))
        return [each for each in series if any(each.values)]

    def _account(self, plan: FleetPlan, queue: str) -> Account | None:
        slot = self.figures[0].flavor, self.figures[0].resource
        return next(
            (q.accounts[slot][1] for q in plan.queues if q.name == queue and slot in q.accounts), None
        )
