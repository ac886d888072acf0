"""A withdrawal against real Kueue, KubeRay and the scheduler, while its pods get their quota or their nodes.

The test writes the gates. Each of SCALEGATE_TEST_RACES rounds strikes before another of the withdrawal's
requests. The rounds are shared among the four cases.
"""

import re
import time

import pytest

from scalegate.autoscaler.pods import is_fenced
from scalegate.contract import names
from scalegate.contract.gates import NO_CAPACITY, QUOTA_EXCEEDED, Gate, format_gates
from scalegate.experiment.standin import StandIn
from scalegate.kube.kinds import CLUSTER_QUEUE, POD, RAY_CLUSTER
from scalegate.sandbox.builders import POOL
from scalegate.sandbox.reader import condition, is_gated, is_unschedulable
from scalegate.sandbox.waiting import Unmet
from tests.support.backend import setting
from tests.support.chaos import Tripwire
from tests.support.scene import Group

pytestmark = pytest.mark.sandbox_only

ROUNDS = int(setting("RACES", "4")) // 4 or 1
PODS = 2
# The API server takes only additions to the terms that a pod has.
TERMS = [{"matchExpressions": [{"key": POOL, "operator": "Exists"}]}]
AFFINITY = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": TERMS}}}


def can_start_ray(pod):
    spec = pod["spec"]
    if "@withdrawn" in spec["containers"][0]["image"] or spec.get("activeDeadlineSeconds") == 1:
        return False
    return bool(spec.get("nodeName")) or not is_fenced(pod)


class Rounds:
    """`give` grants the pods what they wait for, or with 0 takes it away."""

    def __init__(self, scene, ray, reason, give):
        self.scene, self.ray, self.reason, self.give = scene, ray, reason, give
        self.harm, self.named = [], set()
        self._strike_at, self._patched = None, set()

    def play(self, number):
        scene = self.scene
        self._gate(None)
        self.ray.gcs.set_actors(PODS)
        waiting = scene.gated if self.reason == QUOTA_EXCEEDED else scene.unschedulable
        scene.wait_for(lambda: waiting() == {"reserved": PODS}, "pods that wait")
        self._patched, self._in_full = set(), number % 2 == 1
        self._strike_at = (number + 1) % (PODS + 1)
        self._gate(Gate(0, self.reason, time.time(), time.time() + 600))
        self.ray.gcs.set_actors(0)
        scene.wait_for(lambda: self._strike_at is None and not scene.pods(), "the pods to go")
        self.give(0)
        scene.wait_for(self._is_at_rest, "Kueue to see that the pods and their quota have gone")
        assert not self.harm

    def before_patch(self, path, body):
        self._patched.add(path)  # a patch that is sent again counts once
        if len(self._patched) - 1 == self._strike_at:
            self.give(PODS)
            # Either the request races with the next pod's turn, or it comes when Kubernetes has done all.
            enough = all if self._in_full else any
            self._strike_at = None
            try:
                self.scene.wait_for(
                    lambda: enough(map(self._has_moved_on, self.scene.pods())), "the pods", 30
                )
            except Unmet as error:  # Ray would only log it
                self.harm.append(f"{error} {error.__notes__}")
        named = re.findall(r"ray-reserved-worker-\w+", str(body)) if "rayclusters" in path else []
        drained = {node.pod for node in self.ray.gcs._nodes.values() if not node.alive}
        for name in set(named) - drained:
            pod = self.scene.get(POD, name)
            if pod and can_start_ray(pod):
                self.harm.append(f"{name} was named for deletion, and could have got work")
            self.named.add(name)

    def _is_at_rest(self):
        queue = self.scene.get(CLUSTER_QUEUE, "main")
        counts = [one["count"] for each in self.scene.workloads() for one in each["spec"]["podSets"]]
        is_seen = condition(queue, "Active")["observedGeneration"] == queue["metadata"]["generation"]
        return is_seen and sum(counts) == 1 and self.scene.replicas() == {"reserved": 0}

    def _has_moved_on(self, pod):
        kept_off = self.reason == QUOTA_EXCEEDED and is_unschedulable(pod) and is_fenced(pod)
        return bool(pod["spec"].get("nodeName")) or kept_off or not (self._in_full or self._waits(pod))

    def _waits(self, pod):
        return is_gated(pod) or self.reason == NO_CAPACITY

    def _gate(self, gate):
        record = gate and format_gates({"reserved": gate})
        self.scene.patch(RAY_CLUSTER, "ray", {"metadata": {"annotations": {names.GATES: record}}})


@pytest.mark.timeout(120 + 20 * ROUNDS)
@pytest.mark.parametrize("reason", [QUOTA_EXCEEDED, NO_CAPACITY])
@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_no_pod_is_named_for_deletion_while_ray_could_start_in_it(scene, mode, reason):
    def give(count):
        scene.set_quota("reserved", count) if reason == QUOTA_EXCEEDED else scene.nodes("reserved", count)

    if reason == NO_CAPACITY:
        give(0)
    scene.queue({"reserved": 0 if reason == QUOTA_EXCEEDED else PODS})
    group = Group("reserved", spec={"template": {"spec": {"affinity": AFFINITY}}} if mode == "pod" else {})
    scene.start(scene.ray_cluster(group, mode=mode, cluster={"autoscalerOptions": {"idleTimeoutSeconds": 0}}))
    client = Tripwire(scene.backend.kubeconfig)
    with StandIn(client, scene.namespace, "ray", interval=0.2) as ray:
        rounds = Rounds(scene, ray, reason, give)
        client.before_patch = rounds.before_patch
        for number in range(ROUNDS):
            rounds.play(number)
    assert rounds.named
