"""What is written down during a variant, and the View that counts quota as its Workloads change."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import TypeVar

from scalegate.model.cost_rules import KueueConfig
from scalegate.model.queues import Slot, Usage
from scalegate.model.view import View
from scalegate.model.workloads import Workload
from scalegate.quota.ledger import Ledger
from scalegate.simulation import history

K = TypeVar("K")
_Series = list[tuple[float, int]]


class MeteredView(View):
    """Keeps each queue's usage as a running total. The Workload of an admitted slice replaces the old one."""

    def __init__(self, config: KueueConfig | None) -> None:
        super().__init__(config)
        self.fallback_pod_sets: dict[str, Collection[str]] = {}  # by the UID of the Workloads' owner
        self.used: defaultdict[str, Usage] = defaultdict(dict)  # by ClusterQueue, like the next
        self.used_by_fallbacks: defaultdict[str, Usage] = defaultdict(dict)
        self.recounted: dict[str, None] = {}  # the queues whose usage has changed since the books looked
        self._unledgered: dict[str, Usage] = {}  # by queue, the change since the ledger was asked for
        self._ledger = Ledger(self)
        self.released: dict[str, Workload] = {}  # by owner, the last that gave its quota back

    def put(self, kind: str, uid: str, record: object) -> object:
        old = super().put(kind, uid, record)
        if isinstance(old, Workload) and old.reserved_in:
            self._count(old, -1)
            self.released[old.owner_uid] = old
        if isinstance(record, Workload) and record.reserved_in:
            self._count(record, 1)
        elif kind in ("ClusterQueue", "Cohort"):
            self._ledger, self._unledgered = Ledger(self), {}
        return old

    def usage(self, queue: str) -> Usage:
        return self.used[queue]

    def ledger(self) -> Ledger:
        """It is kept, since summing a cohort anew is much of a decision. Give back what you charge to it."""
        for name, change in self._unledgered.items():
            if queue := self.queue_named.one(name):
                self._ledger.catch_up(queue, change)
        self._unledgered.clear()
        return self._ledger

    def _count(self, workload: Workload, sign: int) -> None:
        queue, fallbacks = workload.reserved_in, self.fallback_pod_sets.get(workload.owner_uid, ())
        used, change = self.used[queue], self._unledgered.setdefault(queue, {})
        self.recounted[queue] = None
        for name, holding in workload.holdings.items():
            if pods := sign * holding.count:
                cost, fallen_back = holding.cost, self.used_by_fallbacks[queue] if name in fallbacks else None
                for resource, flavor in holding.flavors.items():
                    slot, amount = (flavor, resource), pods * cost.get(resource, 0)
                    used[slot] = used.get(slot, 0) + amount
                    change[slot] = change.get(slot, 0) + amount
                    if fallen_back is not None:
                        fallen_back[slot] = fallen_back.get(slot, 0) + amount


class Books:
    def __init__(self, view: MeteredView) -> None:
        self._view = view
        self.runs: list[history.Run] = []
        self.never_ran: list[history.NeverRan] = []
        self.preemptions: list[history.Preemption] = []
        self.returns: list[history.Return] = []
        self.idle_endings: list[history.IdleEnding] = []
        self.gates_raised = Counter[str]()
        self._usage: defaultdict[str, dict[Slot, _Series]] = defaultdict(dict)
        self._fallback_usage: defaultdict[str, dict[Slot, _Series]] = defaultdict(dict)
        self._nominal: defaultdict[str, dict[Slot, _Series]] = defaultdict(dict)
        self._waiting: dict[str, _Series] = {}
        self._waiting_now = Counter[str]()

    def count_usage(self, now: float) -> None:
        view = self._view
        for queue in view.recounted:
            _extend(self._usage[queue], view.used[queue], now)
            _extend(self._fallback_usage[queue], view.used_by_fallbacks[queue], now)
        view.recounted.clear()

    def count_quota(self, now: float) -> None:
        for prefix, nodes in ("", self._view.queues), ("cohort/", self._view.cohorts):
            for node in nodes:
                nominal = {slot: quota.nominal for slot, quota in node.quotas.items()}
                _extend(self._nominal[prefix + node.name], nominal, now)

    def count_waiting(self, queue: str, more: int, now: float) -> None:
        self._waiting_now[queue] += more
        _extend(self._waiting, {queue: self._waiting_now[queue]}, now)

    def history(
        self, variant: str, end: float, steps: list[history.StepEnd], notes: list[str], warnings: list[str]
    ) -> history.History:
        return history.History(
            variant=variant,
            end=end,
            runs=sorted(self.runs, key=lambda each: (each.end, each.row)),
            never_ran=sorted(self.never_ran, key=lambda each: each.row),
            usage=_by_account(self._usage),
            fallback_usage=_by_account(self._fallback_usage),
            nominal=_by_account(self._nominal),
            waiting={queue: series for queue, series in sorted(self._waiting.items()) if series},
            preemptions=sorted(self.preemptions, key=lambda each: (each.at, each.victim_queue)),
            returns=sorted(self.returns, key=lambda each: (each.at, each.cluster)),
            idle_endings=sorted(self.idle_endings, key=lambda each: (each.at, each.cluster)),
            gates_raised=dict(sorted(self.gates_raised.items())),
            steps=steps,
            notes=notes,
            warnings=warnings,
        )


def _extend(series_by_key: dict[K, _Series], values: Mapping[K, int], now: float) -> None:
    """A value that lasted no time leaves no point."""
    for key, value in values.items():
        series = series_by_key.get(key)
        if series is None:
            series = series_by_key[key] = []
        elif series and series[-1][1] == value:
            continue
        elif series and series[-1][0] == now:
            series.pop()
        if value != (series[-1][1] if series else 0):
            series.append((now, value))


def _by_account(by_queue: Mapping[str, Mapping[Slot, _Series]]) -> dict[history.Account, history.Series]:
    return {
        (queue, *slot): series
        for queue, slots in sorted(by_queue.items())
        for slot, series in sorted(slots.items())
        if series
    }
