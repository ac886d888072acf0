"""What one look at the API server says about a cluster: its state, and what is still to happen. Pure."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, dig, worker_groups
from scalegate.contract.gates import NO_CAPACITY, parse_gates
from scalegate.contract.idle import idle_setting
from scalegate.contract.returns import UNDER_WAY, YOUNG
from scalegate.contract.settings import is_ignored
from scalegate.experiment.result import GroupState, State
from scalegate.model.clusters import parse_cluster
from scalegate.policy.returns import returns_of
from scalegate.sandbox.reader import condition, is_gated, is_true, is_unschedulable

# How long a state must last to count as settled: always, while work waits or a gate stands, and while
# some controller still owes a reaction. The last only runs out when that reaction never comes.
QUIET = 2.0
CONTENDED = 6.0
OWED = 45.0


@dataclass(frozen=True, order=True)
class Doubt:
    """A reason to expect another change. It lapses after `patience` seconds without any."""

    patience: float
    what: str


@dataclass(frozen=True)
class Look:
    cluster: Json  # empty while there is none
    pods: Sequence[Json]
    workloads: Sequence[Json]  # unfinished, of the whole namespace
    existed: bool = True

    def running(self, role: str | None = None) -> list[str]:
        """UIDs."""
        pods = [pod for pod in self._live() if pod["status"]["phase"] == "Running"]
        return [pod["metadata"]["uid"] for pod in pods if role in (None, _label(pod, "ray.io/node-type"))]

    def state(self) -> State:
        if not self.cluster:
            return "deleted" if self.existed else "queued"
        if self.running("head"):
            return "running"
        owned = [each for each in self.workloads if self._owns(each)]
        inactive = any(dig(each, "spec", "active") is False for each in owned)
        return "suspended" if inactive or (self.cluster["spec"].get("suspend") and not owned) else "queued"

    def groups(self) -> dict[str, GroupState]:
        gates = parse_gates(annotations(self.cluster).get(names.GATES))
        live = self._live()
        running = Counter(_label(pod, "ray.io/group") for pod in live if pod["status"]["phase"] == "Running")
        queued = Counter(_label(pod, "ray.io/group") for pod in live if is_gated(pod))
        stuck = Counter(_label(pod, "ray.io/group") for pod in live if is_unschedulable(pod))
        states = {}
        for group in worker_groups(self.cluster):
            name, hosts = group["groupName"], group.get("numOfHosts") or 1
            states[name] = GroupState(
                wanted=0 if self.cluster["spec"].get("suspend") or group.get("suspend") else _wanted(group),
                running=running[name] // hosts,
                queued=-(-queued[name] // hosts),
                unschedulable=-(-stuck[name] // hosts),
                allow=gates[name].allow if name in gates else None,
                reason=gates[name].reason if name in gates else None,
            )
        return states

    def own_workloads(self) -> list[Json]:
        """Those of the cluster, of its parent and of its pods."""
        pods = {pod["metadata"]["uid"] for pod in self.pods}
        return [
            each for each in self.workloads if (self.cluster and self._owns(each)) or pods & _owners(each)
        ]

    def lacks_nodes(self) -> bool:
        return any(map(is_unschedulable, self._live()))

    def owed(self, scalegate: bool) -> Iterator[Doubt]:
        groups, state = self.groups(), self.state()
        if state == "queued" and not (any(map(is_refused, self.workloads)) or self.lacks_nodes()):
            yield Doubt(3 * OWED, "a head pod")
        if state == "suspended" and any(
            self._owns(w) and is_true(w, "QuotaReserved") for w in self.workloads
        ):
            yield Doubt(OWED, "Kueue to free the quota")
        if state != "running":
            if self.running():
                yield Doubt(OWED, "the pods to end")
            return
        if any(each.wanted != each.running + each.queued + each.unschedulable for each in groups.values()):
            yield Doubt(OWED, "KubeRay to create or delete pods")
        if any(each.queued for each in groups.values()):
            if self._has_admitted_pod_behind_gate():
                yield Doubt(OWED, "Kueue to let an admitted pod start")
            elif not any(map(is_refused, self.workloads)):
                yield Doubt(OWED, "Kueue's verdict")
            elif scalegate and not is_ignored(self.cluster) and all(g.allow is None for g in groups.values()):
                yield Doubt(OWED, "a gate")

    def stock_out(self, unschedulable_after: float) -> Iterator[Doubt]:
        """For a cluster with scalegate."""
        if any(each.unschedulable and each.reason != NO_CAPACITY for each in self.groups().values()):
            yield Doubt(unschedulable_after + 2 * CONTENDED, "scalegate to give up on the nodes")

    def room(self, steady_after: float) -> Iterator[Doubt]:
        """For a cluster with scalegate."""
        if self.state() != "running" or not (cluster := parse_cluster(self.cluster)).uses_room:
            return
        yield Doubt(steady_after + CONTENDED, "room to be steady")
        returns = returns_of(cluster)
        if any(each.state in UNDER_WAY for each in returns.moves):
            yield Doubt(OWED, "workers to move back")
        if any(each.state == YOUNG for each in returns.waiting):
            yield Doubt(
                (cluster.return_after or 0) + steady_after + CONTENDED, "workers to be due to move back"
            )

    def idle_workers(self, idle_groups: Collection[str]) -> Iterator[Doubt]:
        shared = dig(self.cluster, "spec", "autoscalerOptions", "idleTimeoutSeconds")
        for group in worker_groups(self.cluster):
            if group["groupName"] in idle_groups and _wanted(group) > (group.get("minReplicas") or 0):
                timeout = group.get("idleTimeoutSeconds", 60 if shared is None else shared)
                yield Doubt(timeout + OWED / 2, "Ray to remove idle workers")

    def idle_cluster(self, grace: float) -> Iterator[Doubt]:
        """For a cluster with no work and no driver."""
        setting = idle_setting(self.cluster)
        kept = dig(self.cluster, "metadata", "ownerReferences") or is_ignored(self.cluster)
        if setting and not kept and self.state() == "running":
            yield Doubt(setting.seconds + grace + OWED, "the idle cluster's end")

    def _has_admitted_pod_behind_gate(self) -> bool:
        gated = {pod["metadata"]["uid"] for pod in self._live() if is_gated(pod)}
        return any(is_true(each, "Admitted") and gated & _owners(each) for each in self.workloads)

    def _live(self) -> list[Json]:
        return [pod for pod in self.pods if "deletionTimestamp" not in pod["metadata"]]

    def _owns(self, workload: Json) -> bool:
        metadata = self.cluster["metadata"]
        uids = {each["uid"] for each in [metadata, *metadata.get("ownerReferences", [])]}
        return bool(uids & _owners(workload))


def _owners(workload: Json) -> set[str]:
    return {each["uid"] for each in workload["metadata"].get("ownerReferences", [])}


def is_refused(workload: Json) -> bool:
    return condition(workload, "QuotaReserved").get("status") == "False"


def preemptions_under_way(workloads: Sequence[Json]) -> Iterator[Doubt]:
    """Kueue's words stay on the preemptor until it looks at it again."""
    verdicts = (condition(each, "QuotaReserved").get("message", "") for each in workloads if is_refused(each))
    if any("Pending the preemption" in each for each in verdicts):
        yield Doubt(OWED, "a preemption to end")


def _wanted(group: Json) -> int:
    wanted: int = max(group.get("replicas") or 0, group.get("minReplicas") or 0)
    return min(wanted, group.get("maxReplicas", wanted))


def _label(pod: Json, key: str) -> str:
    return dig(pod, "metadata", "labels", key) or ""


class Settling:
    """A variant has settled when nothing has changed for long enough, and each autoscaler has had its say."""

    def __init__(self) -> None:
        self._state: object = None
        self._since = 0.0
        self._loops: Mapping[str, int] = {}

    def disturb(self) -> None:
        self._state = None

    def awaited(self, state: object, loops: Mapping[str, int], doubts: Sequence[Doubt], now: float) -> str:
        """Empty once it has settled."""
        if state != self._state:
            self._state, self._since, self._loops = state, now, loops
        doubt = max([*doubts, Doubt(QUIET, "things to settle")])
        if now - self._since < doubt.patience:
            return doubt.what
        # The first of them may have begun before the change.
        return "the autoscaler" if any(n < self._loops.get(name, 0) + 3 for name, n in loops.items()) else ""
