"""Ray's KubeRay provider, made to withdraw and launch in one request, and to name no pod with work.

It refuses every request while a `workersToDelete` entry still has its pod, so a launch that followed the
withdrawal would have to wait. Kueue would meanwhile admit the trimmed half of a gang without the other.
"""

import logging
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from scalegate.autoscaler.api import ProviderApi
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.gate_poller import GatePoller
from scalegate.autoscaler.pods import pods_path, replicas_within, worker_pods, workers_to_delete
from scalegate.autoscaler.returns.records import KnownNodes
from scalegate.autoscaler.seams.departures import Departures
from scalegate.autoscaler.seams.drains import RayNodes
from scalegate.autoscaler.seams.loop import StateTap
from scalegate.autoscaler.seams.withdrawn import Withdrawn
from scalegate.contract.fields import Json, worker_groups

log = logging.getLogger(__name__)

_DELETION_WAITS = (0.05, 0.1, 0.2, 0.4, 0.8)


class WithdrawingProvider:
    def __init__(
        self,
        stock: Any,
        name: str,
        tap: StateTap,
        poller: GatePoller,
        clock: Clock,
        warnings: Warnings,
        nodes: KnownNodes | None = None,
    ) -> None:
        self.api = ProviderApi(stock._k8s_api_client, name, warnings)
        self.spared_in: set[str] = set()  # the groups of the pods that the last list left out
        self.nodes: Callable[[], KnownNodes] = cache(lambda: nodes or RayNodes(tap.address))
        self._departures = Departures(self.api, tap, self.nodes, warnings)
        self._withdrawn = Withdrawn(self.api, name, self._departures, warnings)
        self._stock = stock
        self._launch, self._terminate, self._list = stock.launch, stock.terminate, stock.get_non_terminated
        self._plan = stock._initialize_scale_request
        self._name = name
        self._poller = poller
        self._clock = clock
        self._warnings = warnings
        self._limits: Mapping[str, int] = {}
        self._deferred: list[str] | None = None  # pods to delete, in a loop that withdraws

    def install(self) -> None:
        # On the object itself: Ray's subscribers hold it already, and the reconciler checks its class.
        stock = self._stock
        stock._k8s_api_client = self.api
        stock.launch, stock.terminate, stock.get_non_terminated = self.launch, self.terminate, self.instances
        stock._initialize_scale_request = self._plan_with_withdrawals

    def withdrawing(self, replicas: Iterable[Sequence[str]]) -> None:
        for replica in replicas:
            self._withdrawn.add(replica)
            self._deferred = self._deferred or []

    def limit_replicas(self, limits: Mapping[str, int]) -> None:
        """In this loop, these groups ask for no pod that they do not have above this many replicas."""
        self._limits = limits

    def launch(self, shape: Mapping[str, int], request_id: str) -> None:
        self._correct_replicas()
        self._await_deletions()
        self._launch(shape=shape, request_id=request_id)
        if self._deferred:
            sent = self._listed()
            self._deferred = [name for name in self._deferred if name not in sent]
        self._poller.launched(shape)

    def _plan_with_withdrawals(self, to_launch: Mapping[str, int], to_delete_instances: list[str]) -> Any:
        pods = list(dict.fromkeys([*to_delete_instances, *(self._deferred or [])]))
        plan = self._plan(to_launch=to_launch, to_delete_instances=pods)  # lists the pods anew
        if not pods or plan.worker_groups_with_pending_deletes:  # Ray sends no such request
            return plan
        fenced = pods
        with self._warnings.contained("fencing withdrawn pods"):
            fenced = self._withdrawn.fence(pods)
        return plan if fenced == pods else self._plan(to_launch=to_launch, to_delete_instances=fenced)

    def terminate(self, ids: Sequence[str], request_id: str) -> None:
        with self._warnings.contained("keeping the hosts of a replica together"):
            ids = self._withdrawn.deletable(ids)
        if not ids:
            return
        if self._deferred is not None:
            self._deferred += ids
            return
        self._await_deletions()
        self._terminate(ids=ids, request_id=request_id)

    def flush(self) -> None:
        """Ends the loop, with the deletions that no launch has taken along."""
        self._correct_replicas()
        ids, self._deferred, self._limits = self._deferred, None, {}
        if ids:
            self.terminate(ids, str(uuid.uuid4()))

    def instances(self) -> Any:
        """Ray's list of pods, without those that it must stop trying to delete.

        Left out of one list they count as deleted, and the next loop adopts them as new instances. Fenced
        pods are left out for good, since no demand may wait for them.
        """
        instances, self.spared_in = self._list(), set()
        with self._warnings.contained("taking back a withdrawal"):
            spared = self._withdrawn.take_back()
            self.spared_in = {each.node_type for name, each in instances.items() if name in spared}
            instances = {name: each for name, each in instances.items() if name not in spared}
        with self._warnings.contained("finishing withdrawals"):
            replicas = self._departures.replicas()
            fenced = {name for replica in replicas for name in replica.fenced}
            instances = {name: each for name, each in instances.items() if name not in fenced}
            # A failed request, a restart or a host with work has held these up.
            unsent = fenced | (self._withdrawn.take_postponed() & instances.keys())
            self._deferred = self._withdrawn.deletable(unsent - self._listed()) or None
            self._departures.follow_up(replicas)
        return instances

    def _correct_replicas(self) -> None:
        """Ray lowers `replicas` only by naming a pod, and its requests can wait for ever behind this one.

        They wait for KubeRay's deletions, and KubeRay 1.7 serves no group after one whose pod it cannot make.
        """
        if not self._limits:
            return
        with self._warnings.contained("correcting the replicas of a gated group"):
            pods = worker_pods(self.api.pod_list)
            operations: list[Json] = []
            for index, group in enumerate(worker_groups(self.api.cluster)):
                if (name := group["groupName"]) not in self._limits or group.get("suspend"):
                    continue
                if (replicas := replicas_within(group, pods, self._limits[name])) != group.get("replicas"):
                    log.info(
                        "scalegate: setting the replicas of %s to %d, by its gate and its pods",
                        name,
                        replicas,
                    )
                    path = f"/spec/workerGroupSpecs/{index}/replicas"
                    operations.append({"op": "add", "path": path, "value": replicas})
            if operations:
                self.api.patch(f"rayclusters/{self._name}", operations)

    def _listed(self) -> set[str]:
        return {name for group in worker_groups(self.api.cluster) for name in workers_to_delete(group)}

    def _await_deletions(self) -> None:
        """Gives KubeRay a moment to delete what an earlier loop withdrew."""
        if not self._withdrawn.pods:
            return
        with self._warnings.contained("waiting for KubeRay to delete withdrawn pods"):
            going = self._listed() & self._withdrawn.pods
            for delay in _DELETION_WAITS:
                if not going & worker_pods(self.api.pod_list).keys():
                    return
                self._clock.sleep(delay)
                self.api.get(pods_path(self._name))
