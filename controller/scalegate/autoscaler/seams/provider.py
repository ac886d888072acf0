"""Ray's KubeRay provider, made to withdraw and launch in one request.

It refuses every request while a `workersToDelete` entry still has its pod, so a launch that followed the
withdrawal would have to wait. Kueue would meanwhile admit the trimmed half of a gang without the other.
"""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from scalegate.autoscaler.api import ProviderApi
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.lookout import Lookout
from scalegate.autoscaler.pods import pods_path, worker_pods, workers_to_delete
from scalegate.contract.fields import worker_groups

_DELETION_WAITS = (0.05, 0.1, 0.2, 0.4, 0.8)


class Provider:
    def __init__(self, stock: Any, name: str, lookout: Lookout, clock: Clock, warnings: Warnings) -> None:
        self.api = ProviderApi(stock._k8s_api_client, name, warnings)
        self._stock = stock
        self._launch, self._terminate, self._list = stock.launch, stock.terminate, stock.get_non_terminated
        self._plan = stock._initialize_scale_request
        self._name = name
        self._lookout = lookout
        self._clock = clock
        self._warnings = warnings
        self._withdrawn: set[frozenset[str]] = set()  # the pods of each replica, until they are gone
        self._deferred: list[str] | None = None  # pods to delete, in a loop that withdraws

    def install(self) -> None:
        # On the object itself: Ray's subscribers hold it already, and the reconciler checks its class.
        stock = self._stock
        stock._k8s_api_client = self.api
        stock.launch, stock.terminate, stock.get_non_terminated = self.launch, self.terminate, self.instances
        stock._initialize_scale_request = self._plan_with_withdrawals

    def withdrawing(self, replicas: Iterable[Sequence[str]]) -> None:
        if pods := {frozenset(replica) for replica in replicas}:
            self._withdrawn |= pods
            self._deferred = []

    def launch(self, shape: Mapping[str, int], request_id: str) -> None:
        self._await_deletions()
        self._launch(shape=shape, request_id=request_id)
        if self._deferred:
            sent = self._listed()
            self._deferred = [name for name in self._deferred if name not in sent]
        self._lookout.launched(shape)

    def _plan_with_withdrawals(self, to_launch: Mapping[str, int], to_delete_instances: list[str]) -> Any:
        pods = dict.fromkeys([*to_delete_instances, *(self._deferred or [])])
        return self._plan(to_launch=to_launch, to_delete_instances=list(pods))

    def terminate(self, ids: Sequence[str], request_id: str) -> None:
        if self._deferred is not None:
            self._deferred += ids
            return
        self._await_deletions()
        self._terminate(ids=ids, request_id=request_id)

    def flush(self) -> None:
        """Ends the loop, with the deletions that no launch has taken along."""
        ids, self._deferred = self._deferred, None
        if ids:
            self.terminate(list(dict.fromkeys(ids)), str(uuid.uuid4()))

    def instances(self) -> Any:
        instances = self._list()
        with self._warnings.contained("checking on withdrawn pods"):
            for name in self._reprieved():
                instances.pop(name, None)
        return instances

    def _reprieved(self) -> frozenset[str]:
        """Replicas that Kueue admitted after their withdrawal had failed to reach the API server.

        Ray would try again and again to delete them, work or not. Left out of one list they count as
        deleted, and the next loop adopts them as new instances.
        """
        if not self._withdrawn:
            return frozenset()
        pods, listed = worker_pods(self.api.pod_list), self._listed()
        alive = [replica for replica in self._withdrawn if replica & pods.keys()]
        admitted = [
            replica
            for replica in alive
            if not replica & listed and not any(pods[name].gates for name in replica & pods.keys())
        ]
        self._withdrawn = set(alive).difference(admitted)
        return frozenset().union(*admitted)

    def _listed(self) -> set[str]:
        return {name for group in worker_groups(self.api.cluster) for name in workers_to_delete(group)}

    def _await_deletions(self) -> None:
        """Gives KubeRay a moment to delete what an earlier loop withdrew."""
        if not self._withdrawn:
            return
        with self._warnings.contained("waiting for KubeRay to delete withdrawn pods"):
            going = self._listed() & frozenset().union(*self._withdrawn)
            for delay in _DELETION_WAITS:
                if not going & worker_pods(self.api.pod_list).keys():
                    return
                self._clock.sleep(delay)
                self.api.get(pods_path(self._name))
