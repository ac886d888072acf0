"""Prometheus metrics. Every label comes from a bounded set."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from scalegate import __version__
from scalegate.contract.gates import QUOTA_EXCEEDED, REASONS, Gate
from scalegate.contract.idle import DELETE, SUSPEND
from scalegate.operator.events import Dropped
from scalegate.operator.expiring import Expiring
from scalegate.operator.returning import Returning
from scalegate.operator.savings import Savings
from scalegate.policy.decide import Decision
from scalegate.policy.gates import Step


@dataclass(frozen=True, slots=True)
class _GatedGroup:
    queue: str
    reasons: tuple[str, ...]  # the one with the lowest allowance first
    held_back: int


def _reasons(gate: Gate | None) -> tuple[str, ...]:
    """Anybody who can edit a RayCluster can write any reason, which must not become a label."""
    reasons = gate.reasons if gate else ()
    return tuple(dict.fromkeys(each if each in REASONS else QUOTA_EXCEEDED for each in reasons))


def _family(name: str, text: str, labels: list[str], values: Tally[tuple[str, ...]]) -> Metric:
    family = GaugeMetricFamily(f"scalegate_{name}", text, labels=labels)
    for each, value in values.items():
        family.add_metric(each, value)
    return family


class _Gates(Collector):
    """Summed when scraped, so the series of a queue goes with its last gate."""

    def __init__(self) -> None:
        self.by_cluster: dict[str, list[_GatedGroup]] = {}

    def collect(self) -> Iterator[Metric]:
        groups, causes, replicas = (Tally[tuple[str, ...]]() for _ in range(3))
        for gated in list(self.by_cluster.values()):  # a copy, since a scrape has a thread of its own
            for each in gated:
                groups[each.queue, each.reasons[0]] += 1
                causes.update((each.queue, reason) for reason in each.reasons)
                replicas[(each.queue,)] += each.held_back
        by_reason = ["cluster_queue", "reason"]
        yield _family("gated_groups", "Worker groups with a gate.", by_reason, groups)
        yield _family("gate_causes", "Gated worker groups, under every cause that stands.", by_reason, causes)
        text = "Replicas that gated groups ask for beyond their allowance."
        yield _family("replicas_held_back", text, ["cluster_queue"], replicas)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._gates = _Gates()
        registry.register(self._gates)
        self.expiring = Expiring()
        registry.register(self.expiring)
        self._returning = Returning()
        registry.register(self._returning)
        self.savings = Savings()
        registry.register(self.savings.meters)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"scalegate_{name}", text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"scalegate_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, *buckets: float) -> Histogram:
            return Histogram(f"scalegate_{name}_seconds", text, buckets=buckets, registry=registry)

        gauge("build_info", "The controller's version.", "version").labels(__version__).set(1)
        self.leader = gauge("leader", "1 on the replica that decides and writes.")
        self.synced = gauge("view_synced", "1 while the view is complete; no gate is cleared otherwise.")
        self.view_age = gauge("view_age_seconds", "Time since the API server last confirmed the view.")
        self.forbidden = gauge("watch_forbidden", "1 while a missing right turns a feature off.", "resource")
        self.time_to_gate = histogram(
            "time_to_gate",
            "From seeing a refusal until its gate is stored.",
            0.025,
            0.05,
            0.1,
            0.25,
            0.5,
            1,
            2.5,
            10,
        )
        self._gate_duration = histogram(
            "gate_duration", "How long a gate stood.", 1, 5, 15, 60, 120, 300, 600, 1800, 3600, 14400
        )
        self._changes = counter("gate_changes", "Changes to gates.", "change")
        self._raised = counter("gates_raised", "How often a cause began to hold a group back.", "reason")
        self.idle_actions = counter("idle_actions", "Actions on idle clusters.", "action", "result")
        self._dropped = counter("events_dropped", "Events that were not recorded.", "why")
        self._errors = counter("api_errors", "Failed API requests; code 0 is no answer.", "method", "code")
        self._writes = counter("api_writes", "Write requests, the Lease aside.", "method")

        # A series that starts at zero shows its first increase.
        for step in Step:
            self._changes.labels(step)
        for reason in REASONS:
            self._raised.labels(reason)
        for action in DELETE, SUSPEND:
            for result in "done", "forbidden", "dry_run":
                self.idle_actions.labels(action, result)
        for method in "PATCH", "POST", "DELETE":
            self._writes.labels(method)
        self._errors.labels("GET", "0")
        for why in Dropped:
            self._dropped.labels(why)

    def lead(self, still_leading: Callable[[], bool]) -> None:
        """Call it on being elected, so that nothing is counted by two replicas."""
        self._returning.take_over()
        self.savings.meters.counting = still_leading

    def count_dropped(self, why: Dropped) -> None:
        self._dropped.labels(why).inc()

    def count_error(self, method: str, status: int) -> None:
        # Not found and conflict are answers: an object went, or an Event or Lease was there already.
        if status not in (404, 409) and not 200 <= status < 300:
            self._errors.labels(method, str(status)).inc()

    def count_request(self, method: str, status: int) -> None:
        self.count_error(method, status)
        if method != "GET":
            self._writes.labels(method).inc()

    def show(self, decision: Decision) -> None:
        rows = [
            _GatedGroup(each.queue, _reasons(gate), max(0, each.group.replicas - gate.allow))
            for each in decision.standings
            if (gate := decision.gates.get(each.group.name))
        ]
        ended_moves = self._returning.show(decision)
        if decision.member:
            self.savings.show(decision.member, ended_moves)
        self._gates.by_cluster.pop(decision.cluster.uid, None)
        if rows:
            self._gates.by_cluster[decision.cluster.uid] = rows

    def forget(self, uid: str) -> None:
        self._gates.by_cluster.pop(uid, None)
        self._returning.forget(uid)
        self.savings.forget(uid)

    def count_changes(self, decision: Decision, waited: float, now: float) -> None:
        for change in decision.changes:
            self._changes.labels(change.step).inc()
            for reason in set(_reasons(change.after)).difference(_reasons(change.before)):
                self._raised.labels(reason).inc()
            if change.before is None:
                self.time_to_gate.observe(waited)
            elif change.after is None:
                self._gate_duration.observe(max(0, now - change.before.since))
