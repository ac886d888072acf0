"""What Ray's autoscaler asks of GCS, made up from Running pods and a demand that the caller sets."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ray.core.generated import autoscaler_pb2 as pb
from ray.core.generated.common_pb2 import LabelSelectorOperator

from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.pods import is_fenced, workers_to_delete
from scalegate.contract.fields import Json, dig, worker_groups
from scalegate.experiment.standin_autoscaler import node_shape

STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
HEAD = "headgroup"
TASK_SECONDS = 1.0


@dataclass(frozen=True)
class Bundle:
    """Ray resources, on a node that has all of `labels`."""

    resources: Mapping[str, float] = field(default_factory=lambda: {"CPU": 1})
    labels: Mapping[str, str] = field(default_factory=dict)


ONE_CPU = Bundle()


@dataclass(frozen=True)
class Snapshot:
    """Demand is counted in bundles."""

    nodes: Mapping[str, int]  # live workers, by group
    placed: Mapping[str, int]  # by group
    pending: int
    infeasible: int  # as the autoscaler last reported
    ever_infeasible: bool
    lost: int  # were on a node when it went away


@dataclass(eq=False)
class _Node:
    pod: str
    group: str
    total: dict[str, float]
    labels: dict[str, str]
    idle_since: float
    free: dict[str, float]
    bundles: int = 0
    alive: bool = True
    draining_since: float | None = None
    id: bytes = field(default_factory=lambda: (uuid.uuid4().bytes * 2)[:28])

    def fits(self, bundle: Bundle) -> bool:
        return (
            self.draining_since is None
            and bundle.labels.items() <= self.labels.items()
            and all(self.free.get(name, 0) >= amount - 1e-9 for name, amount in bundle.resources.items())
        )

    def take(self, bundle: Bundle, count: int) -> None:
        self.bundles += count
        for name, amount in bundle.resources.items():
            self.free[name] = max(0.0, round(self.free.get(name, 0) - count * amount, 6))


@dataclass
class _Work:
    """An actor, a stream of tasks or a placement group. Each is placed whole or not at all."""

    bundles: Sequence[Bundle]
    strategy: str | None = None  # of a placement group
    task_seconds: float | None = None  # of a stream: the longest that it stays on a draining node
    nodes: list[_Node] = field(default_factory=list)


class Gcs:
    """Safe to share between threads."""

    def __init__(self, clock: Clock = time) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._nodes: dict[str, _Node] = {}  # by pod; dead ones stay, as they do in GCS
        self._work: dict[str, list[_Work]] = {}
        self._requested: Sequence[Bundle] = ()
        self._infeasible = self._lost = 0
        self._ever_infeasible = False

    def set_actors(self, count: int, bundle: Bundle = ONE_CPU, *, name: str = "actors") -> None:
        """There are `count` actors under this name from now on. Pending ones end first, then the newest."""
        self._set_count(name, count, _Work([bundle]))

    def set_tasks(
        self, count: int, bundle: Bundle = ONE_CPU, *, name: str = "tasks", seconds: float = TASK_SECONDS
    ) -> None:
        """Like actors, but each ends after `seconds` and another follows. So they leave a draining node."""
        self._set_count(name, count, _Work([bundle], task_seconds=seconds))

    def _set_count(self, name: str, count: int, like: _Work) -> None:
        with self._lock:
            works = sorted(self._work.get(name, []), key=lambda each: not each.nodes)
            kept = [each for each in works if replace(each, nodes=[]) == like][:count]
            self._replace(name, kept + [replace(like, nodes=[]) for _ in range(count - len(kept))])

    def set_placement_group(
        self, bundles: Sequence[Bundle], strategy: str = "PACK", *, name: str = "placement-group"
    ) -> None:
        """No bundles remove it."""
        if strategy not in STRATEGIES:
            raise ValueError(f"{strategy!r} is not one of {', '.join(STRATEGIES)}")
        with self._lock:
            self._replace(name, [_Work(list(bundles), strategy)] if bundles else [])

    def request_resources(self, bundles: Sequence[Bundle]) -> None:
        self._requested = list(bundles)

    def sync(self, cluster: Json, pods: Iterable[Json]) -> None:
        """A pod's node joins when the pod is Running, and dies when it no longer is."""
        groups = {group["groupName"]: group for group in worker_groups(cluster)}
        groups[HEAD] = cluster["spec"]["headGroupSpec"]
        running = {
            pod["metadata"]["name"]: pod["metadata"]["labels"].get("ray.io/group")
            for pod in pods
            if dig(pod, "status", "phase") == "Running"
            and "deletionTimestamp" not in pod["metadata"]
            and not is_fenced(pod)  # a real kubelet would not have started it
        }
        # Ray takes longer to start than KubeRay to delete a pod, whereas a marked pod is Running at once.
        doomed = {pod for group in worker_groups(cluster) for pod in workers_to_delete(group)}
        with self._lock:
            for node in self._alive():
                if node.pod not in running:
                    self._kill(node)
                elif node.draining_since is not None:
                    self._go_on_draining(node, self._clock.monotonic() - node.draining_since)
            for pod, group in running.items():
                if pod not in self._nodes and pod not in doomed and group in groups:
                    total, labels = node_shape(groups[group], head=group == HEAD)
                    total = total | ({"node:__internal_head__": 1} if group == HEAD else {})
                    self._nodes[pod] = _Node(pod, group, total, labels, self._clock.monotonic(), dict(total))
            self._place()

    def snapshot(self) -> Snapshot:
        with self._lock:
            return Snapshot(
                nodes=dict(Counter(node.group for node in self._alive() if node.group != HEAD)),
                placed=dict(Counter(node.group for work in self._all_work() for node in work.nodes)),
                pending=sum(len(work.bundles) for work in self._all_work() if not work.nodes),
                infeasible=self._infeasible,
                ever_infeasible=self._ever_infeasible,
                lost=self._lost,
            )

    def report(self, state: Any) -> None:
        """Takes the `AutoscalingState` that a loop returned."""
        constraints = state.infeasible_cluster_resource_constraints
        with self._lock:
            self._infeasible = (
                len(state.infeasible_resource_requests)
                + sum(len(gang.requests) for gang in state.infeasible_gang_resource_requests)
                + sum(each.count for constraint in constraints for each in constraint.resource_requests)
            )
            self._ever_infeasible |= self._infeasible > 0

    # The next four are what a drain asks of Ray.

    def actors(self) -> dict[str, str]:
        with self._lock:
            return {
                node.id.hex(): f"one of the {name} runs on it"
                for name, works in self._work.items()
                for work in works
                for node in work.nodes
                if not (work.strategy or work.task_seconds)
            }

    def processes(self, node: str) -> str:
        return ""

    def drain(self, node: str) -> None:
        with self._lock:
            for each in self._alive():
                if each.id.hex() == node and each.draining_since is None:
                    each.draining_since = self._clock.monotonic()

    def was_drained(self, node: str) -> bool:
        with self._lock:
            return any(
                each.id.hex() == node and each.draining_since is not None for each in self._nodes.values()
            )

    # The next four are the methods of Ray's GcsClient that its autoscaler calls.

    def get_cluster_resource_state(self, timeout_s: float | None = None) -> bytes:
        state = pb.ClusterResourceState()
        with self._lock:
            state.node_states.extend(self._node_state(node) for node in self._nodes.values())
            for name, works in self._work.items():
                pending = [work for work in works if not work.nodes]
                if pending and pending[0].strategy:
                    state.pending_gang_resource_requests.append(_gang(name, pending[0]))
                elif pending:
                    request = _request(pending[0].bundles[0])
                    state.pending_resource_requests.add(request=request, count=len(pending))
        if requested := self._requested:
            counted = [pb.ResourceRequestByCount(request=_request(each), count=1) for each in requested]
            state.cluster_resource_constraints.add(resource_requests=counted)
        return bytes(pb.GetClusterResourceStateReply(cluster_resource_state=state).SerializeToString())

    def drain_node(self, node_id: str, **_: Any) -> tuple[bool, str]:
        with self._lock:
            for node in self._alive():
                if node.id.hex() == node_id:
                    if node.bundles:
                        return False, "the node is no longer idle"
                    node.draining_since, node.alive = self._clock.monotonic(), False
            return True, ""

    def drain_nodes(self, node_ids: Sequence[bytes]) -> Sequence[bytes]:
        with self._lock:
            for node in self._alive():
                if node.id in node_ids:
                    self._kill(node)
        return node_ids

    def get_all_job_info(self, **_: Any) -> dict[bytes, Any]:
        return {}

    def _alive(self) -> list[_Node]:
        return [node for node in self._nodes.values() if node.alive]

    def _all_work(self) -> list[_Work]:
        return [work for works in self._work.values() for work in works]

    def _replace(self, name: str, works: list[_Work]) -> None:
        kept = set(map(id, works))
        for work in self._work.get(name, []):
            if id(work) not in kept:
                self._release(work)
        self._work[name] = works
        self._place()

    def _release(self, work: _Work) -> None:
        for node, bundle in zip(work.nodes, work.bundles, strict=False):
            node.take(bundle, -1)
            node.idle_since = self._clock.monotonic()
        work.nodes = []

    def _go_on_draining(self, node: _Node, seconds: float) -> None:
        for work in self._all_work():
            if work.task_seconds and work.task_seconds <= seconds and node in work.nodes:
                self._release(work)
        node.alive = node.bundles > 0

    def _kill(self, node: _Node) -> None:
        node.alive = False
        self._lost += node.bundles
        for work in self._all_work() if node.bundles else []:
            if node in work.nodes:
                self._release(work)

    def _place(self) -> None:
        nodes = self._alive()
        for works in self._work.values():
            for work in works:
                if not work.nodes and not _place(work, nodes):
                    break  # the others under this name are the same

    def _node_state(self, node: _Node) -> Any:
        idle = node.alive and not node.bundles
        status = "DRAINING" if node.draining_since is not None else "IDLE" if idle else "RUNNING"
        bundles = {
            f"bundle_group_{name}": 1000.0
            for name, works in self._work.items()
            if works and works[0].strategy and node in works[0].nodes
        }
        return pb.NodeState(
            node_id=node.id,
            instance_id=node.pod,
            ray_node_type_name=node.group,
            total_resources=node.total | bundles,
            available_resources=node.free | bundles,
            labels=node.labels,
            status=status if node.alive else "DEAD",
            idle_duration_ms=int(1000 * (self._clock.monotonic() - node.idle_since)) if idle else 0,
        )


def _place(work: _Work, nodes: list[_Node]) -> bool:
    """First fit. Where the strategy is not strict, Ray's choice of node makes no difference to scaling."""
    for candidates in ([node] for node in nodes) if work.strategy == "STRICT_PACK" else [nodes]:
        chosen: list[_Node] = []
        for bundle in work.bundles:
            barred = chosen if work.strategy == "STRICT_SPREAD" else []
            node = next((each for each in candidates if each.fits(bundle) and each not in barred), None)
            if node is None:
                break
            node.take(bundle, 1)
            chosen.append(node)
        else:
            work.nodes = chosen
            return True
        for node, bundle in zip(chosen, work.bundles, strict=False):
            node.take(bundle, -1)
    return False


def _request(bundle: Bundle) -> Any:
    request = pb.ResourceRequest(resources_bundle=bundle.resources)
    selector = request.label_selectors.add()  # GCS sends one even if it is empty
    for key, value in bundle.labels.items():
        operator = LabelSelectorOperator.LABEL_OPERATOR_IN
        selector.label_constraints.add(label_key=key, operator=operator, label_values=[value])
    return request


def _gang(name: str, work: _Work) -> Any:
    requests = [_request(bundle) for bundle in work.bundles]
    kind = {"STRICT_PACK": "affinity", "STRICT_SPREAD": "anti_affinity"}.get(work.strategy or "")
    for request in requests if kind else []:
        request.placement_constraints.add(**{str(kind): {"label_name": f"_PG_{name}"}})
    return pb.GangResourceRequest(
        requests=requests,
        bundle_selectors=[pb.BundleSelector(resource_requests=requests)],
        details=f"{name}:{work.strategy}|PENDING",
    )
