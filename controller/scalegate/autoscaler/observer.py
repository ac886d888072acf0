"""Turns each loop's RayCluster and pods into the decision's records, with the little memory that takes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scalegate.autoscaler.caps import Group, Stage, Worker
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.pods import ELASTIC_GATE, Pod, desired_pods, hosts, workers_to_delete
from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, worker_groups
from scalegate.contract.gates import (
    ADMISSION_CHECK_FAILED,
    NO_CAPACITY,
    RESOURCE_QUOTA_EXCEEDED,
    STALE_AFTER,
    Gate,
    gate_names,
    parse_gates,
)
from scalegate.contract.settings import priorities_of

# Every pod is held for a moment. After this long it is not about to be admitted.
OVERDUE_AFTER = 10.0
# Our gate without a record has no retryAt, so it gets the life of a new gate that nobody renews.
UNRECORDED_FOR = 60.0 + STALE_AFTER

_OTHER_CAUSES = frozenset({NO_CAPACITY, RESOURCE_QUOTA_EXCEEDED, ADMISSION_CHECK_FAILED})


@dataclass(frozen=True, slots=True)
class Instance:
    """A worker as Ray sees it: one with a held pod is STARTING."""

    id: str
    group: str
    stage: Stage
    pod: str


@dataclass(frozen=True, slots=True)
class Observation:
    groups: tuple[Group, ...]
    priorities: Mapping[str, int]
    elastic: bool
    shrunk: bool
    unscheduled_since: float | None = None  # when a group last began to wait for nodes, with no gate for that


class Observer:
    def __init__(self, clock: Clock, warnings: Warnings) -> None:
        self._clock = clock
        self._warnings = warnings
        self._held_since: dict[str, float] = {}
        self._unrecorded_since: dict[str, float] = {}
        self._unscheduled_since: dict[str, float] = {}
        self._check_retried_at: dict[str, float] = {}
        self._charged: dict[str, int] | None = None

    def observe(self, cluster: Json, pods: Mapping[str, Pod], instances: Iterable[Instance]) -> Observation:
        now = self._clock.monotonic()
        self._held_since = {name: self._held_since.get(name, now) for name, pod in pods.items() if pod.gates}
        overdue = {name for name, since in self._held_since.items() if now - since >= OVERDUE_AFTER}
        records = self._records(cluster)
        allowances = self._allowances(cluster, records, {pods[name].group for name in overdue})
        standing = {name: gate for name, gate in records.items() if not gate.is_stale(self._clock.time())}
        other_cause = {name for name, gate in standing.items() if _OTHER_CAUSES.intersection(gate.reasons)}
        rejected = self._rejected(pods, standing, now)
        in_slices = ELASTIC_GATE in annotations(cluster)

        workers: dict[str, list[Worker]] = defaultdict(list)
        for each in sorted(instances, key=lambda each: _kueues_order(each, pods)):
            pod = pods.get(each.pod)
            stage = Stage.HELD if pod and pod.gates and each.stage is Stage.STARTING else each.stage
            no_node = stage is Stage.STARTING and pod is not None and not pod.has_node
            workers[each.group].append(
                Worker(
                    each.id,
                    stage,
                    pod.replica if pod else "",
                    overdue=each.pod in overdue,
                    rejected=each.pod in rejected,
                    unscheduled=no_node and each.group in other_cause,
                    about_to_start=stage is Stage.STARTING and pod is not None and pod.started,
                )
            )
        groups = tuple(
            Group(
                name=name,
                workers=tuple(workers[name]),
                allow=allowances.get(name),
                min_replicas=group.get("minReplicas") or 0,
                hosts=hosts(group),
                other_cause=name in other_cause,
                probe=name in other_cause and standing[name].probe and not _has_foreign_gate(group),
                probe_is_risky=in_slices and name in self._check_retried_at,
            )
            for name, group in ((group["groupName"], group) for group in worker_groups(cluster))
        )
        unscheduled = {pod.group for pod in pods.values() if not (pod.gates or pod.has_node)} - other_cause
        self._unscheduled_since = {name: self._unscheduled_since.get(name, now) for name in unscheduled}
        return Observation(
            groups,
            self._priorities(cluster),
            elastic=any(ELASTIC_GATE in pods[name].gates for name in self._held_since),
            shrunk=self._shrunk(cluster, pods, allowances),
            unscheduled_since=max(self._unscheduled_since.values(), default=None),
        )

    def _rejected(self, pods: Mapping[str, Pod], gates: Mapping[str, Gate], now: float) -> set[str]:
        """The pods that were held before the retry of an admission check began.

        The controller retries only when no check of the group is pending, and Kueue leaves such pods gated.
        """
        self._check_retried_at = {
            name: self._check_retried_at.get(name, now)
            for name, gate in gates.items()
            if gate.probe and ADMISSION_CHECK_FAILED in gate.reasons
        }
        return {
            name
            for name, since in self._held_since.items()
            if since <= self._check_retried_at.get(pods[name].group, -math.inf)
        }

    def _allowances(self, cluster: Json, records: Mapping[str, Gate], refused: set[str]) -> dict[str, int]:
        """By gated group."""
        now = self._clock.monotonic()
        allowances, unrecorded = {}, {}
        for group in worker_groups(cluster):
            name = group["groupName"]
            if _has_foreign_gate(group):
                allowances[name] = 0
            elif name in records:
                if not records[name].is_stale(self._clock.time()):
                    allowances[name] = records[name].allow
            elif gate_names(group):
                # Pods that stay held prove the gate right, whoever wrote it.
                unrecorded[name] = now if name in refused else self._unrecorded_since.get(name, now)
                if now - unrecorded[name] <= UNRECORDED_FOR:
                    allowances[name] = 0
        self._unrecorded_since = unrecorded
        return allowances

    def _records(self, cluster: Json) -> dict[str, Gate]:
        try:
            records = parse_gates(annotations(cluster).get(names.GATES))
        except FieldError as error:
            self._warn(cluster, error)
            return {}
        self._warnings.over(names.GATES)
        return records

    def _priorities(self, cluster: Json) -> dict[str, int]:
        errors: list[FieldError] = []
        known = priorities_of(cluster, errors.append)
        for error in errors:
            self._warn(cluster, error)
        if not errors:
            self._warnings.over(names.PRIORITIES)
        return {group["groupName"]: known.get(group["groupName"], 0) for group in worker_groups(cluster)}

    def _warn(self, cluster: Json, error: FieldError) -> None:
        self._warnings.once(error.field, f"RayCluster {cluster['metadata']['name']}: {error}")

    def _shrunk(self, cluster: Json, pods: Mapping[str, Pod], allowances: Mapping[str, int]) -> bool:
        """Whether Kueue still charges for pods that are gone. It does while a slice is pending."""
        groups = {group["groupName"]: group for group in worker_groups(cluster)}
        desired = {name: desired_pods(group) for name, group in groups.items()}
        admitted = Counter(pod.group for pod in pods.values() if not pod.gates)
        if self._charged is None:
            # After a restart. Every launch empties workersToDelete, so what it lists left after the last one.
            self._charged = {
                name: admitted[name] + len(workers_to_delete(group))
                for name, group in groups.items()
                if name not in allowances
            }
        before = self._charged if self._held_since else {}
        self._charged = {
            name: max(before.get(name, 0), min(admitted[name], desired[name])) for name in groups
        }
        return any(desired[name] < self._charged[name] for name in groups)


def _has_foreign_gate(group: Json) -> bool:
    return any(name != names.QUOTA_GATE for name in gate_names(group))


def _kueues_order(instance: Instance, pods: Mapping[str, Pod]) -> tuple[str, str]:
    """Kueue queues older pods first, but ungates those of a slice by name, withdrawn or not."""
    pod = pods.get(instance.pod)
    return (pod.created if pod and ELASTIC_GATE not in pod.gates else "", instance.pod)
