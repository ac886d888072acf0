"""The figures that variants are compared by. Pure."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from scalegate.model.queues import Slot
from scalegate.simulation.answer.resources import by_scarcity, unit
from scalegate.simulation.answer.result import Figures, Hours, Waits
from scalegate.simulation.answer.series import area, combined
from scalegate.simulation.history import Account, History, Series
from scalegate.simulation.question.prices import Prices


class _Wait(NamedTuple):
    seconds: float
    items: int
    ran: bool


def waits_of(waits: Iterable[tuple[float, int]]) -> Waits:
    """From seconds and how many items waited so long. A percentile is a wait that some item really had."""
    ordered = sorted(each for each in waits if each[1])
    if not ordered:
        return Waits()
    ranks = list(itertools.accumulate(items for _, items in ordered))

    def percentile(share: int) -> float:
        return round(ordered[bisect.bisect_left(ranks, ranks[-1] * share / 100)][0], 1)

    mean = round(sum(seconds * items for seconds, items in ordered) / ranks[-1], 1)
    return Waits(mean=mean, p50=percentile(50), p95=percentile(95), max=percentile(100))


class Measuring:
    """One variant, from the start until `end`."""

    def __init__(
        self, history: History, accounts: Sequence[Account], end: float, prices: Prices | None
    ) -> None:
        self._history, self._accounts, self._end, self._prices = history, accounts, end, prices
        self._queue_waits: dict[str, list[_Wait]] = defaultdict(list)
        self._flavor_waits: dict[str, list[_Wait]] = defaultdict(list)
        for run in history.runs:
            if not run.interrupted:
                wait = _Wait(run.waited, run.count, ran=True)
                self._queue_waits[run.queue].append(wait)
                self._flavor_waits[run.flavor].append(wait)
        # Left out, these would make a variant that starves its work look quick.
        for left in history.never_ran:
            self._queue_waits[left.queue].append(_Wait(end - left.submitted, left.count, ran=False))

    def whole(self) -> Figures:
        waits = [wait for each in self._queue_waits.values() for wait in each]
        return self._figures(self._accounts, waits, len(self._history.preemptions))

    def queue(self, name: str) -> Figures:
        preemptions = sum(each.victim_queue == name for each in self._history.preemptions)
        accounts = [each for each in self._accounts if each[0] == name]
        return self._figures(accounts, self._queue_waits.get(name, []), preemptions)

    def flavor(self, name: str) -> Figures:
        held = ({flavor for (flavor, _), n in each.usage.items() if n} for each in self._history.preemptions)
        accounts = [each for each in self._accounts if each[1] == name]
        return self._figures(accounts, self._flavor_waits.get(name, []), sum(name in each for each in held))

    def _figures(self, accounts: Sequence[Account], waits: Sequence[_Wait], preemptions: int) -> Figures:
        history, slots = self._history, _by_slot(accounts)

        def total(series: Mapping[Account, Series]) -> Hours:
            return _hours(slots, lambda own: sum(area(series.get(each, ()), self._end) for each in own))

        def left_over(own: Sequence[Account]) -> float:
            """What one of these queues lends to another is in use."""
            nominal, usage = (
                [series.get(each, ()) for each in own] for series in (history.nominal, history.usage)
            )
            return area(combined(nominal, usage), self._end)

        used, quota, unused = total(history.usage), total(history.nominal), _hours(slots, left_over)
        return Figures(
            items=sum(each.items for each in waits),
            never_ran=sum(each.items for each in waits if not each.ran),
            wait_seconds=waits_of((each.seconds, each.items) for each in waits),
            resource_hours=used,
            fallback_hours=total(history.fallback_usage),
            quota_hours=quota,
            unused_hours=unused,
            preemptions=preemptions,
            cost=self._cost(used, quota),
            unused_cost=self._cost({}, unused),
        )

    def _cost(self, if_paid_by_use: Hours, if_always_paid: Hours) -> float | None:
        """None where no flavor has a price."""
        priced = self._prices.flavors if self._prices else {}
        flavors = [each for each in if_always_paid if each in priced]
        cost = 0.0
        for flavor in flavors:
            prices = priced[flavor]
            hours = (if_always_paid if prices.paid_when_unused else if_paid_by_use).get(flavor, {})
            cost += sum(price * hours.get(resource, 0) for resource, price in prices.per_hour.items())
        return round(cost, 2) if flavors else None


def _by_slot(accounts: Iterable[Account]) -> dict[Slot, list[Account]]:
    slots = defaultdict(list)
    for account in accounts:
        slots[account[1:]].append(account)
    return slots


def _hours(slots: Mapping[Slot, Sequence[Account]], seconds: Callable[[Sequence[Account]], float]) -> Hours:
    return {
        flavor: {
            resource: round(seconds(slots[flavor, resource]) / 3600 / unit(resource), 6)
            for resource in by_scarcity(resource for each, resource in slots if each == flavor)
        }
        for flavor in dict.fromkeys(flavor for flavor, _ in slots)
    }
