"""Gates through drawn histories: never stale, never stuck, no flapping, and no writes at rest."""

from dataclasses import dataclass, replace

from hypothesis import given
from hypothesis import strategies as st

from scalegate.policy.memory import Memory
from scalegate.sandbox.builders import merged
from tests.support.objects import Policy, cluster, group, obj, pod_workloads, pods, queue, slices
from tests.support.seeded import seeded

ON_A_NODE = {"spec": {"nodeName": "old"}}
NO_NODE = {"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}}
FULL = 'pods "ray-a-worker-x" is forbidden: exceeded quota: cap, requested: pods=1, used: x=1, limited: x=1'
FAILURE = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreateWorkerPod", "message": FULL}


@dataclass(frozen=True)
class Scene:
    """Of the group `a`, in replicas."""

    quota: int
    placed: int
    without_node: int
    queued: int
    without_pod: int  # a ResourceQuota is full
    check_failed: bool  # for those that are queued

    def objects(self, elastic, hosts):
        admitted, queued = (self.placed + self.without_node) * hosts, self.queued * hosts
        replicas = self.placed + self.without_node + self.queued + self.without_pod
        local_queue = None if elastic else "main"
        groups = group("a", replicas, priority=9, hosts=hosts, queue=local_queue), group("b", 0)
        ray = cluster(*groups, status={"conditions": [FAILURE] if self.without_pod else []})
        used = admitted + queued
        amounts = {"hard": {"pods": used if self.without_pod else 99}, "used": {"pods": used}}
        check = {"admissionChecks": [{"name": "nodes", "state": "Retry"}] if self.check_failed else []}
        if elastic:
            made = pods("a", admitted, gated=False) + pods("a", queued, gated=True)
            held, asked = {"a": replicas * hosts - queued, "b": 0}, {"a": replicas * hosts, "b": 0}
            made += slices(held, asked if queued else None, status=check)
        else:
            made = pod_workloads("a", admitted=admitted, waiting=queued)
            made[used + admitted :] = [merged(each, {"status": check}) for each in made[used + admitted :]]
        for n in range(admitted):
            made[n] = merged(made[n], ON_A_NODE if n < self.placed * hosts else NO_NODE)
        return queue(a=self.quota, b=9), ray, made, obj("ResourceQuota", "cap", {}, status=amounts)


FEW = st.integers(0, 2)
SCENES = st.builds(Scene, st.integers(0, 8), FEW, FEW, FEW, st.integers(0, 1), st.booleans())
STAYS = st.sampled_from([130, 20, 3, 0.2, 310])
MISHAPS = st.sampled_from(["none", "restart", "doubt"])


def wait_with_no_retry_missed(policy, seconds):
    """`Policy.wait` decides only when a decision asks for it, so a missing alarm shows here."""
    policy.wait(seconds)
    for gate in policy.gates["ray"].values():
        assert all(each.retry_at >= policy.now for each in gate.by_reason.values()), gate
        assert all(gate.allow <= each.allow for each in gate.also)


@seeded(30)
@given(st.booleans(), st.integers(1, 2), st.lists(st.tuples(SCENES, STAYS, MISHAPS), min_size=3, max_size=4))
def test_any_history_comes_to_rest_and_ends_without_a_gate(elastic, hosts, history):
    policy = Policy()
    for scene, seconds, mishap in history:
        policy.memory = Memory() if mishap == "restart" else policy.memory
        if mishap == "doubt":
            policy.trusted, before = False, set(policy.gates.get("ray", ()))
            assert before <= set(policy.show(*scene.objects(elastic, hosts)).wait(seconds).gates["ray"])
            policy.trusted = True
        wait_with_no_retry_missed(policy.show(*scene.objects(elastic, hosts)), seconds)

    wait_with_no_retry_missed(policy, 400)
    policy.steps.clear()
    wait_with_no_retry_missed(policy, 900)
    for name in "ab":
        at_rest = [step for _, each, step in policy.steps if each == name]
        assert not {"raised", "cleared"} & set(at_rest), at_rest
        assert len(at_rest) <= 8, at_rest

    calm = replace(scene, quota=99, without_node=0, queued=0, without_pod=0)
    wait_with_no_retry_missed(policy.show(*calm.objects(elastic, hosts)), 8 * 3600)
    assert policy.gates["ray"] == {}
