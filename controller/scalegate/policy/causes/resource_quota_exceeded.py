"""KubeRay cannot create the group's pods, because a ResourceQuota of the namespace is full."""

from scalegate.contract.gates import RESOURCE_QUOTA_EXCEEDED, Gate
from scalegate.model.clusters import Group
from scalegate.model.resource_quotas import Refusal, refusals_in
from scalegate.policy.causes.limit import Cause, Ended, GroupFacts, Limit
from scalegate.quota.resource_quota import NamespaceQuotas, corrected, worker_usage


def _assess(facts: GroupFacts, gate: Gate | None) -> Limit | Ended | None:
    view, cluster, group = facts.view, facts.member.cluster, facts.allocation.group
    refusals = () if cluster.suspended else refusals_in(cluster.conditions)
    if gate is None and not refusals:
        return None
    if gate and "ResourceQuota" in view.unseen:
        return _limit(gate.allow, "a ResourceQuota was full, and can no longer be read")

    found = view.resource_quotas_in[cluster.namespace]
    quotas = NamespaceQuotas(found)
    own = next((each for each in refusals if _refused_group(facts, each) is group), None)
    usage = worker_usage(view, cluster.namespace, group.shape)
    usage = corrected(usage, found, own, gate.pod_cost if gate else ())
    room = quotas.room(usage)
    if room is None:
        return Ended("no ResourceQuota limits its pods any more") if gate else None
    fitting = (len(facts.allocation.pods) + room.pods) // group.hosts
    refused = bool(refusals) and fitting < group.starting_replicas

    # Pods and the quota's count of them reach the view one after the other.
    settled = facts.lasted(("resource quota fits", fitting), facts.timers.settle)
    if gate is None:
        if not refused:
            # A group that would be refused next is no fallback.
            _count_withdrawals(facts, quotas)
            full = (later := quotas.room(usage)) is not None and later.pods < group.hosts
            refused = full and fitting == group.starting_replicas < group.max_replicas
        return _limit(fitting, str(room), True, usage.corrections) if refused and settled else None
    if settled and fitting > group.starting_replicas:
        return Ended(f"ResourceQuota {room.quota} has room")
    allow = fitting if settled and (refused or fitting > gate.allow) else gate.allow
    return _limit(allow, str(room), bool(refusals), usage.corrections)


def _refused_group(facts: GroupFacts, refusal: Refusal) -> Group | None:
    """Only the pod's name tells, which KubeRay cuts short. It goes through the groups in their order."""
    member = facts.member
    for group in member.cluster.groups:
        prefix = f"{member.cluster.name}-{group.name}"[:50].lower()
        short = len(member.pods.get(group.name, ())) < group.starting_replicas * group.hosts
        if short and refusal.pod.rpartition("-worker-")[0] == prefix:
            return group
    return None


def _count_withdrawals(facts: GroupFacts, quotas: NamespaceQuotas) -> None:
    """Other groups' pods that wait for Kueue or for a node make room, but only if this group is open."""
    cluster = facts.member.cluster
    for other in cluster.groups:
        stuck = [pod for pod in facts.member.pods.get(other.name, ()) if pod.gated or pod.unschedulable]
        if stuck and other is not facts.allocation.group:
            quotas.take(worker_usage(facts.view, cluster.namespace, other.shape), -len(stuck))


def _limit(
    allow: int, evidence: str, waiting: bool = False, pod_cost: tuple[tuple[str, int], ...] = ()
) -> Limit:
    return Limit(
        cause=RESOURCE_QUOTA_EXCEEDED,
        allow=allow,
        evidence=evidence,
        ends_when="that ResourceQuota has room for one more replica",
        waiting=waiting,
        pod_cost=pod_cost,
    )


CAUSE = Cause(reason=RESOURCE_QUOTA_EXCEEDED, assess=_assess, needs=frozenset({"ResourceQuota"}))
