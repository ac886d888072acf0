"""The replicas that are withdrawn before Ray has started on them, until their pods are gone.

Their pods are fenced just before the request that names them. A replica that has got further by then is
spared. If the API server refuses a fence, the pod is named all the same, and taken back if it starts first.
"""

import logging
from collections.abc import Collection, Iterable, Sequence

from scalegate.autoscaler.api import ProviderApi
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.fences import Fences, Outcome
from scalegate.autoscaler.pods import Pod, hosts, pod_items, worker_pods, workers_to_delete
from scalegate.autoscaler.seams.departures import Departures, Hosts
from scalegate.contract.fields import Json, worker_groups
from scalegate.contract.settings import is_ignored

log = logging.getLogger(__name__)


class Withdrawn:
    def __init__(self, api: ProviderApi, name: str, departures: Departures, warnings: Warnings) -> None:
        self._api = api
        self._name = name
        self._departures = departures
        self._warnings = warnings
        self._fences = Fences(api, warnings)
        self._before: dict[frozenset[str], list[Pod]] = {}  # the pods of each, as they were then
        self._too_late: set[str] = set()  # for a fence, in this loop. The next list may not show it yet
        self._postponed: set[str] = set()  # Ray takes their request for sent, and will not repeat it

    @property
    def pods(self) -> frozenset[str]:
        return frozenset().union(*self._before)

    def add(self, replica: Iterable[str]) -> None:
        names, items = frozenset(replica), self._api.pod_list.get("items") or []
        pods = worker_pods({"items": [item for item in items if item["metadata"]["name"] in names]})
        self._before.setdefault(names, list(pods.values()))

    def deletable(self, asked: Collection[str]) -> list[str]:
        """The pods to go on with, whoever wants them deleted. From now on they are spared if they start."""
        pods = self._departures.deletable(asked)
        for replica in self._to_fence(pods):
            self.add(replica.pods)
        return pods

    def fence(self, asked: Sequence[str]) -> list[str]:
        """Returns the pods that may now be named."""
        spared, items = self._overtaken(), pod_items(self._api.pod_list)
        for replica in self._to_fence(asked):
            if not spared.isdisjoint(replica.pods):
                continue
            pods, broken = [items[name] for name in replica.to_come], bool(replica.fenced or replica.stopped)
            # One failure is enough for a loop, since each may take a minute.
            outcome = Outcome.FAILED if self._postponed else self._fences.put_up(pods, broken=broken)
            if outcome is Outcome.TOO_LATE:
                self._too_late |= replica.pods.keys()
            elif outcome is Outcome.FAILED:
                self._postponed |= replica.pods.keys()
        left_out = spared | self._too_late | self._postponed
        return [name for name in asked if name not in left_out]

    def take_postponed(self) -> set[str]:
        postponed, self._postponed = self._postponed, set()
        return postponed

    def take_back(self) -> set[str]:
        """Returns the spared pods on which Ray runs or may start, and forgets them."""
        if not self._before and not self._too_late:
            return set()
        spared = self._overtaken()
        self._take_back(spared)
        left = worker_pods(self._api.pod_list).keys() - spared
        self._before = {names: pods for names, pods in self._before.items() if names & left}
        self._too_late = set()
        return spared.difference(*(replica.stopped for replica in self._departures.replicas()))

    def _to_fence(self, pods: Collection[str]) -> list[Hosts]:
        if not pods or is_ignored(self._api.cluster):
            return []
        named = (each for each in self._departures.replicas() if not each.pods.keys().isdisjoint(pods))
        return [each for each in named if _can_be_fenced(each)]

    def _overtaken(self) -> set[str]:
        """The pods of replicas that have since been admitted, got a node or started Ray."""
        spared = set(self._too_late)
        if not self._before:
            return spared
        with self._warnings.contained("checking on withdrawn pods"):
            replicas = self._departures.replicas()
            pods = {name: pod for each in replicas for name, pod in each.pods.items()}
            # KubeRay deletes all hosts of a replica when one is named.
            live = {name for each in replicas if each.live for name in each.pods}
            harmless = {name for each in replicas if not (each.live or each.to_come) for name in each.pods}
            for names, before in self._before.items():
                if names <= pods.keys() - harmless and (
                    names & live or _advanced(before, [pods[name] for name in names])
                ):
                    spared |= names
        return spared

    def _take_back(self, pods: set[str]) -> None:
        """Out of workersToDelete. KubeRay deletes what that names however late, and whatever runs there."""
        operations: list[Json] = []
        for index, group in enumerate(worker_groups(self._api.cluster)):
            listed = workers_to_delete(group)
            if back := len(pods.intersection(listed)):
                path = f"/spec/workerGroupSpecs/{index}"
                replicas = min(group["replicas"] + back // hosts(group), group["maxReplicas"])
                strategy = {"workersToDelete": [name for name in listed if name not in pods]}
                operations += [
                    {"op": "replace", "path": f"{path}/replicas", "value": replicas},
                    {"op": "replace", "path": f"{path}/scaleStrategy", "value": strategy},
                ]
        if operations:
            self._api.patch(f"rayclusters/{self._name}", operations)
            names = ", ".join(sorted(pods))
            log.info(
                "scalegate: keeping %s, admitted, scheduled or started before KubeRay had deleted them", names
            )


def _can_be_fenced(replica: Hosts) -> bool:
    to_come = [replica.pods[name] for name in replica.to_come]
    return bool(to_come) and not replica.live and not any(pod.started for pod in to_come)


def _advanced(before: Sequence[Pod], now: Sequence[Pod]) -> bool:
    admitted = any(pod.gates for pod in before) and not any(pod.gates for pod in now)
    scheduled = sum(pod.has_node for pod in now) > sum(pod.has_node for pod in before)
    return admitted or scheduled or sum(pod.started for pod in now) > sum(pod.started for pod in before)
