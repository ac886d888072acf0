"""Turns each loop's RayCluster and pods into the decision's records, with the little memory that takes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.decision import Group, Stage, Worker
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.pods import ELASTIC_GATE, Pod, desired_pods, hosts, workers_to_delete
from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, worker_groups
from scalegate.contract.gates import STALE_AFTER, Gate, gate_names, parse_gates
from scalegate.contract.priorities import field_priorities, parse_priorities

# Every pod is held for a moment. After this long it is not about to be admitted.
OVERDUE_AFTER = 10.0
# Our gate without a record has no retryAt, so it gets the life of a new gate that nobody renews.
UNRECORDED_FOR = 60.0 + STALE_AFTER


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


class Observer:
    def __init__(self, clock: Clock, warnings: Warnings) -> None:
        self._clock = clock
        self._warnings = warnings
        self._held_since: dict[str, float] = {}
        self._unrecorded_since: dict[str, float] = {}
        self._charged: dict[str, int] | None = None

    def observe(self, cluster: Json, pods: Mapping[str, Pod], instances: Iterable[Instance]) -> Observation:
        now = self._clock.monotonic()
        self._held_since = {name: self._held_since.get(name, now) for name, pod in pods.items() if pod.gates}
        overdue = {name for name, since in self._held_since.items() if now - since >= OVERDUE_AFTER}
        allowances = self._allowances(cluster, {pods[name].group for name in overdue})

        workers: dict[str, list[Worker]] = defaultdict(list)
        for each in sorted(instances, key=lambda each: _kueues_order(each, pods)):
            pod = pods.get(each.pod)
            stage = Stage.HELD if pod and pod.gates and each.stage is Stage.STARTING else each.stage
            workers[each.group].append(
                Worker(each.id, stage, pod.replica if pod else "", each.pod in overdue)
            )
        groups = tuple(
            Group(
                name=group["groupName"],
                workers=tuple(workers[group["groupName"]]),
                allow=allowances.get(group["groupName"]),
                min_replicas=group.get("minReplicas") or 0,
                hosts=hosts(group),
            )
            for group in worker_groups(cluster)
        )
        elastic = any(ELASTIC_GATE in pods[name].gates for name in self._held_since)
        return Observation(
            groups, self._priorities(cluster), elastic, self._shrunk(cluster, pods, allowances)
        )

    def _allowances(self, cluster: Json, refused: set[str]) -> dict[str, int]:
        """By gated group."""
        records = self._records(cluster)
        now = self._clock.monotonic()
        allowances, unrecorded = {}, {}
        for group in worker_groups(cluster):
            name, gates = group["groupName"], set(gate_names(group))
            if gates - {names.QUOTA_GATE}:
                allowances[name] = 0
            elif name in records:
                if not records[name].is_stale(self._clock.time()):
                    allowances[name] = records[name].allow
            elif gates:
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
        try:
            saved = parse_priorities(annotations(cluster).get(names.PRIORITIES))
            self._warnings.over(names.PRIORITIES)
        except FieldError as error:
            self._warn(cluster, error)
            saved = {}
        known = saved | field_priorities(cluster)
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


def _kueues_order(instance: Instance, pods: Mapping[str, Pod]) -> tuple[str, str]:
    """Kueue queues older pods first, but ungates those of a slice by name, withdrawn or not."""
    pod = pods.get(instance.pod)
    return (pod.created if pod and ELASTIC_GATE not in pod.gates else "", instance.pod)
