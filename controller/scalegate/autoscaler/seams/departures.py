"""Which pods may be named for deletion, given that KubeRay then deletes every host of their replica.

Ray drains hosts one by one, and one can get work when another has stopped already. Nothing here is
remembered from one run to the next: the pods show their fences, and GCS knows which nodes were drained.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_IDLE_TERMINATION, NodeStatus

from scalegate.autoscaler.api import ProviderApi
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.pods import Pod, has_liveness_probe, hosts, pod_items, worker_pods
from scalegate.autoscaler.returns.records import KnownNodes
from scalegate.autoscaler.seams.loop import StateTap
from scalegate.contract.fields import worker_groups

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Hosts:
    """Those of one replica, by the names of their pods."""

    pods: dict[str, Pod]
    live: dict[str, Any]  # the state of each one's Ray node
    stopped: dict[str, Any]

    @property
    def fenced(self) -> set[str]:
        return {name for name, pod in self.pods.items() if pod.fenced}

    @property
    def to_come(self) -> list[str]:
        """Those on which Ray may yet start."""
        return sorted(self.pods.keys() - self.fenced - self.live.keys() - self.stopped.keys())


class Departures:
    def __init__(
        self, api: ProviderApi, tap: StateTap, nodes: Callable[[], KnownNodes], warnings: Warnings
    ) -> None:
        self._api = api
        self._tap = tap
        self._nodes = nodes
        self._warnings = warnings
        self._drained: dict[bytes, bool] = {}  # by stopped node

    def replicas(self) -> list[Hosts]:
        """As of the last list of pods, and of the resource state that the loop began with."""
        several = {group["groupName"] for group in worker_groups(self._api.cluster) if hosts(group) > 1}
        by_replica: dict[tuple[str, str], dict[str, Pod]] = defaultdict(dict)
        for name, pod in worker_pods(self._api.pod_list).items():
            by_replica[pod.group, (pod.group in several and pod.replica) or name][name] = pod
        nodes = self._tap.nodes()
        live = {node.instance_id: node for node in nodes if node.status != NodeStatus.DEAD}
        stopped = {node.instance_id: node for node in nodes if node.instance_id not in live}
        return [
            Hosts(
                pods,
                {name: live[name] for name in pods if name in live and not pods[name].fenced},
                {name: stopped[name] for name in pods if name in stopped},
            )
            for pods in by_replica.values()
        ]

    def deletable(self, asked: Collection[str]) -> list[str]:
        """Leaves out the replicas that must wait for a host, and completes the others."""
        names = set(asked)
        for replica in self.replicas() if names else ():
            if len(replica.pods) == 1 or names.isdisjoint(replica.pods):
                continue
            starting = [name for name in replica.to_come if replica.pods[name].started and name not in asked]
            if not (replica.live or starting):
                names |= replica.pods.keys()
            elif self._is_leaving(replica):
                names -= replica.pods.keys()
        return sorted(names)

    def follow_up(self, replicas: Iterable[Hosts]) -> None:
        """Drains what is left of each replica that is no longer whole. Ray alone might keep it for good."""
        broken = [each for each in replicas if each.live and (each.fenced or each.stopped)]
        stopped = {node.node_id for each in broken for node in each.stopped.values()}
        self._drained = {node: drained for node, drained in self._drained.items() if node in stopped}
        for replica in broken:
            if replica.fenced or self._has_drained_host(replica):
                with self._warnings.contained("draining the last hosts of a replica"):
                    self._drain(replica)

    def _is_leaving(self, replica: Hosts) -> bool:
        """As opposed to one that has lost a host, which KubeRay should replace at once."""
        draining = any(node.status == NodeStatus.DRAINING for node in replica.live.values())
        return draining or bool(replica.fenced) or self._has_drained_host(replica)

    def _has_drained_host(self, replica: Hosts) -> bool:
        with self._warnings.contained("asking GCS why a node has stopped"):
            for node in replica.stopped.values():
                if node.node_id not in self._drained:
                    self._drained[node.node_id] = self._nodes().was_drained(node.node_id.hex())
            return any(self._drained[node.node_id] for node in replica.stopped.values())
        return True

    def _drain(self, replica: Hosts) -> None:
        # A stopped host fails its liveness probe after some minutes, and KubeRay then deletes the others.
        items = pod_items(self._api.pod_list)
        hurry = any(has_liveness_probe(items[name]) for name in replica.stopped)
        for name, node in replica.live.items():
            node_id = node.node_id.hex()
            if node.status == NodeStatus.IDLE:
                self._tap.drain_node(  # the node refuses this if it has got work since
                    node_id=node_id,
                    reason=DRAIN_NODE_REASON_IDLE_TERMINATION,
                    reason_message="the other hosts of its replica have stopped",
                    deadline_timestamp_ms=0,
                )
            elif hurry and node.status == NodeStatus.RUNNING and self._has_only_tasks(node_id):
                log.info("scalegate: draining %s, since another host of its replica has stopped", name)
                self._nodes().drain(node_id)

    def _has_only_tasks(self, node: str) -> bool:
        return not (self._nodes().processes(node) or self._nodes().actors().get(node))
