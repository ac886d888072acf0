"""Counters of resource-seconds. Each keeps its present rate, so time passes without any work."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from scalegate.operator.holdings import FALLBACK, HEAD, PREFERRED, Amounts, Place

RETURN, IDLE = "return", "idle"

# How long what was given back would have been held otherwise. Nobody can know, so it is on the short side.
ASSUMED_STAY = 3600.0
_KEPT_UNUSED = 3600.0  # after that, the series of a queue that may be gone are dropped

_ROLES, _CAUSES = (PREFERRED, FALLBACK, HEAD), (RETURN, IDLE)
_HELD = "Quota that Ray clusters have held, over time: in cores, bytes or devices, times seconds."
_GIVEN_BACK = "Quota that moves back and idle endings have freed: in cores, bytes or devices."
_SAVED = (
    "An estimate, not a measurement. Assumes that what was given back would have been held for one more "
    "hour, or until the cluster came back, or the group that a worker moved to shrank."
)


@dataclass(slots=True)
class _Meter:
    """Of one place. The keys are roles and causes."""

    since: float
    last_used: float
    rates: dict[str, int] = field(default_factory=lambda: dict.fromkeys((*_ROLES, *_CAUSES), 0))
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys((*_ROLES, *_CAUSES), 0.0))
    # From zero as soon as the place is in use, or Prometheus would miss the first increase.
    given_back: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_CAUSES, 0))

    def advance(self, now: float) -> None:
        for key, rate in self.rates.items():
            if rate:
                self.seconds[key] += rate * (now - self.since)
                self.last_used = now
        self.since = now


@dataclass(slots=True)
class Estimate:
    cause: str
    amounts: Amounts
    until: float
    running: bool = True


class Meters(Collector):
    def __init__(self, clock: Callable[[], float]) -> None:
        self.counting: Callable[[], bool] = lambda: True  # False once another replica may lead
        self._clock = clock
        self._lock = threading.Lock()  # a scrape has a thread of its own
        self._meters: dict[Place, _Meter] = {}
        self._estimates: deque[Estimate] = deque()  # the first to run out comes first

    def change(self, old: dict[str, Amounts], new: dict[str, Amounts]) -> None:
        """What one cluster holds, by role."""
        with self._lock:
            now = self._now()
            for by_role, sign in (old, -1), (new, 1):
                for role, amounts in by_role.items():
                    self._add(role, amounts, sign, now)

    def give_back(self, cause: str, amounts: Amounts) -> Estimate:
        with self._lock:
            now = self._now()
            self._add(cause, amounts, 1, now)
            for place, amount in amounts.items():
                self._meters[place].given_back[cause] += amount
            self._estimates.append(Estimate(cause, amounts, now + ASSUMED_STAY))
            return self._estimates[-1]

    def stop(self, estimate: Estimate) -> None:
        with self._lock:
            self._stop(estimate, self._now())

    def collect(self) -> Iterator[Metric]:
        labels = ["cluster_queue", "flavor", "resource"]
        held = CounterMetricFamily("scalegate_resource_seconds", _HELD, labels=[*labels, "role"])
        freed = CounterMetricFamily("scalegate_resources_given_back", _GIVEN_BACK, labels=[*labels, "cause"])
        saved = CounterMetricFamily(
            "scalegate_estimated_saved_resource_seconds", _SAVED, labels=[*labels, "cause"]
        )
        for place, seconds, given_back in self._readings():
            unit = 1000 if place[2] == "cpu" else 1
            for role in _ROLES:
                held.add_metric([*place, role], seconds[role] / unit)
            for cause in _CAUSES:
                freed.add_metric([*place, cause], given_back[cause] / unit)
                saved.add_metric([*place, cause], seconds[cause] / unit)
        yield from (held, freed, saved)

    def _readings(self) -> list[tuple[Place, dict[str, float], dict[str, int]]]:
        with self._lock:
            if self.counting():
                now = self._now()
                for place, meter in list(self._meters.items()):
                    meter.advance(now)
                    if now > meter.last_used + _KEPT_UNUSED:
                        del self._meters[place]
            return [(place, {**each.seconds}, {**each.given_back}) for place, each in self._meters.items()]

    def _now(self) -> float:
        """First ends the estimates that have run out, each at its own moment."""
        now = self._clock()
        while self._estimates and self._estimates[0].until <= now:
            estimate = self._estimates.popleft()
            self._stop(estimate, estimate.until)
        return now

    def _stop(self, estimate: Estimate, moment: float) -> None:
        if estimate.running:
            estimate.running = False
            self._add(estimate.cause, estimate.amounts, -1, moment)

    def _add(self, key: str, amounts: Amounts, sign: int, now: float) -> None:
        for place, amount in amounts.items():
            if place not in self._meters:
                self._meters[place] = _Meter(now, now)
            meter = self._meters[place]
            meter.advance(now)
            meter.rates[key] += sign * amount
