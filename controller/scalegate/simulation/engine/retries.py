"""The retry of the gates of a cluster that has fallen back, which is one decision in five."""

from scalegate.contract.gates import QUOTA_EXCEEDED
from scalegate.policy.allocation import Allocation
from scalegate.policy.assessment import GroupAssessment
from scalegate.policy.causes.limit import Limit
from scalegate.policy.decide import Decision
from scalegate.policy.gates import ClusterGates
from scalegate.policy.memory import Memory, Stopwatch, Timers
from scalegate.simulation.engine.autoscaler import Autoscaler


def retried(autoscaler: Autoscaler, memory: Memory, now: float, timers: Timers) -> Decision:
    """For a cluster that asks for nothing and could get nothing. Its assessment is known, so none is made."""
    cluster, groups = autoscaler.publisher.record(), []
    for group in cluster.groups:
        if gate := cluster.gates.get(group.name):
            pods = group.replicas * group.hosts
            allocation = Allocation(group=group, queue="", held=pods, granted=pods, asked=pods)
            limit = Limit(cause=QUOTA_EXCEEDED, allow=gate.allow, evidence="", ends_when="", waiting=False)
            groups.append(GroupAssessment(allocation, (limit,)))
    keeper = ClusterGates(
        cluster, memory.backoffs.get(cluster.uid, {}), Stopwatch({}, now), timers, trusted=True
    )
    changes = keeper.changes(groups)
    merged = {**cluster.gates, **{change.group: change.after for change in changes}}
    return Decision(cluster, {name: gate for name, gate in merged.items() if gate}, changes, [], [])
