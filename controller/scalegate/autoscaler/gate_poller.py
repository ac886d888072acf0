"""The wait between two of Ray's loops, cut short when a gate appears.

The autoscaler's Role may get its RayCluster but not watch it, so this polls, and only while a gate is likely:
while pods wait for Kueue's verdict, or for a node.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from scalegate.autoscaler.api import Api
from scalegate.autoscaler.caps import Cap, Stage
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.decision import Withdrawal
from scalegate.autoscaler.faults import describe
from scalegate.autoscaler.pods import desired_pods, pods_path, worker_pods
from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, worker_groups
from scalegate.contract.gates import gate_names

log = logging.getLogger(__name__)

LOOK_FOR = 20.0  # outlasts the 15 s after which the controller gates a refusal that it cannot explain
_EAGER_FOR = 3.0
_EAGER_PACE = 0.1
_PACE = 0.25
_FIRST_POD_CHECK = 0.5
# The controller waits minutes for a node, and we do not know how many. Looking at intervals that grow with
# the wait adds at most this share to it, and ends once Ray's own loop comes sooner.
_NODE_WAIT_SHARE = 0.02
_NODE_PACE = 0.5


class GatePoller:
    def __init__(self, api: Api, cluster_name: str, clock: Clock) -> None:
        self._api = api
        self._name = cluster_name
        self._clock = clock
        self._gates: object = None  # as the last loop saw them
        self._groups: set[str] = set()  # those that wait for a verdict
        self._workers: set[str] = set()
        self._allowances: dict[str, int] = {}
        self._unscheduled_since: float | None = None
        self._since = 0.0
        self._pod_check = 0.0
        self._follow_up: float | None = None

    def planned(
        self,
        cluster: Json,
        caps: Sequence[Cap],
        withdrawn: Sequence[Withdrawal],
        elastic: bool,
        unscheduled_since: float | None = None,
    ) -> None:
        self._gates = _gates(cluster)
        self._unscheduled_since = unscheduled_since if len(caps) > 1 else None
        leaving = {worker.id for each in withdrawn for worker in each.replica.workers}
        waiting = {
            worker.id: each.group.name
            for each in caps
            for replica in each.pending
            for worker in replica.workers
            if worker.stage in (Stage.REQUESTED, Stage.HELD) and worker.id not in leaving
        }
        self._groups = set(waiting.values())
        # Where Kueue does not say how many would fit, the controller asks for less, step by step.
        allowances = {each.group.name: each.group.allow for each in caps if each.group.allow is not None}
        lowered = any(allow < self._allowances.get(name, math.inf) for name, allow in allowances.items())
        if lowered or waiting.keys() - self._workers:
            self._start()
        self._workers, self._allowances = set(waiting), allowances

        # Half-done withdrawals wait a moment for Kueue, KubeRay or a raylet. Back off in case they hang.
        unfinished = (
            any(each.now != each.replica.workers for each in withdrawn)
            or (not elastic and any(each.undecided for each in caps))
            or any(replica.has(Stage.REQUESTED) for each in caps for replica in each.surplus[each.spare :])
            or any(one.has(Stage.DRAINING) and one.has(Stage.HELD) for each in caps for one in each.settled)
        )
        self._follow_up = min(2 * (self._follow_up or _EAGER_PACE / 2), 3600) if unfinished else None

    def launched(self, groups: Iterable[str]) -> None:
        if self._gates is not None:
            self._groups.update(groups)
            self._start()

    def stop_polling(self) -> None:
        """Until the next plan, since nothing would act on a gate."""
        self._gates = None
        self._groups = set()
        self._follow_up = self._unscheduled_since = None

    def _start(self) -> None:
        self._since = self._clock.monotonic()
        self._pod_check = _FIRST_POD_CHECK

    def wait(self, seconds: float) -> None:
        """Returns after `seconds`, or as soon as another loop would get something done."""
        end = self._clock.monotonic() + min(seconds, self._follow_up or seconds)
        while self._clock.monotonic() + (pace := self._pace()) < end:
            self._clock.sleep(pace)
            try:
                if self._look():
                    return
            except Exception as error:  # an API server in trouble needs no more requests
                log.info("scalegate: stopped looking for a gate until the next loop: %s", describe(error))
                break
        self._clock.sleep(max(0.0, end - self._clock.monotonic()))

    def _pace(self) -> float:
        now = self._clock.monotonic()
        if self._groups and now - self._since < LOOK_FOR:
            return _EAGER_PACE if now - self._since < _EAGER_FOR else _PACE
        if self._unscheduled_since is not None:
            return max(_NODE_PACE, _NODE_WAIT_SHARE * (now - self._unscheduled_since))
        return math.inf

    def _look(self) -> bool:
        cluster = self._api.get(f"rayclusters/{self._name}")
        if _gates(cluster) != self._gates:
            return True
        age = self._clock.monotonic() - self._since
        if self._groups and self._pod_check <= age < LOOK_FOR:  # the list is large, so ever more rarely
            self._pod_check = 2 * age
            pods = worker_pods(self._api.get(pods_path(self._name))).values()
            admitted = Counter(pod.group for pod in pods if not pod.gates)
            self._groups &= {
                group["groupName"]
                for group in worker_groups(cluster)
                if admitted[group["groupName"]] < desired_pods(group)
            }
        return False


def _gates(cluster: Json) -> object:
    fields = {group["groupName"]: gate_names(group) for group in worker_groups(cluster)}
    return annotations(cluster).get(names.GATES), fields
