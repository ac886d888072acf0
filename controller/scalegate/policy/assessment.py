"""One pure pass over a view: what each group has, wants and may have, what holds it back, and what is wrong.

The controller's gates and every explanation are made from this, so they cannot disagree.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from scalegate.model.clusters import Cluster, Group
from scalegate.model.fallbacks import Fallback
from scalegate.model.view import View
from scalegate.model.workloads import Eviction
from scalegate.policy.admission import predict_admission
from scalegate.policy.allocation import Allocation, Allocator
from scalegate.policy.causes import limits_of
from scalegate.policy.causes.limit import Ended, GroupFacts, Limit
from scalegate.policy.fallbacks import last_fallbacks
from scalegate.policy.faults import Fault, Faults
from scalegate.policy.gate_settings import gate_settings
from scalegate.policy.memory import Memory, Stopwatch, Timers
from scalegate.policy.own_room import OwnRoom, find_own_room
from scalegate.policy.problems import Problem, problems_of
from scalegate.policy.scope import Member, Scope
from scalegate.policy.spare_room import find_spare_room
from scalegate.policy.splits import Split, find_splits
from scalegate.policy.verdict import Verdict
from scalegate.policy.waiting import WaitingWorkload, waiting_in
from scalegate.quota.assign import Request, Shortage
from scalegate.quota.ledger import Ledger, Rank

# For a single look with no memory. What the controller lets settle counts at once. What it waits long
# for, such as a node, counts only once the controller has gated the group.
ONE_LOOK = Timers(verdict_grace=0, settle=0, turn=0, steady_room=0)


@dataclass(frozen=True, slots=True)
class GroupAssessment:
    allocation: Allocation
    limits: tuple[Limit, ...] = ()  # the lowest allowance first
    ended: Mapping[str, Ended] = field(default_factory=dict)  # by reason: causes of its gate that are over
    room: OwnRoom | None = None  # only in a cluster that returns, or borrows last

    @property
    def group(self) -> Group:
        return self.allocation.group


@dataclass(frozen=True, slots=True)
class ClusterAssessment:
    member: Member
    groups: tuple[GroupAssessment, ...]  # those of an ignored cluster have no limits
    waiting: list[WaitingWorkload]
    problems: tuple[Problem, ...]
    fallbacks: Mapping[str, Fallback]  # the last one of each group that has had one
    split: Split | None  # if it is refused as a whole, the replicas with which it would start now

    @property
    def cluster(self) -> Cluster:
        return self.member.cluster

    @property
    def refused_whole(self) -> bool:
        """Kueue refuses its head too, so it has no autoscaler to fall back with."""
        if self.cluster.suspended and any(g.allocation.short and g.allocation.refused for g in self.groups):
            return True
        heads = {each.uid for each in self.member.by_group.get("", ())}
        return any(
            each.request and each.verdict is Verdict.REFUSED and not each.fits
            for each in self.waiting
            if each.workload.uid in heads or self.cluster.suspended
        )

    @property
    def eviction(self) -> Eviction | None:
        """Why Kueue took the whole cluster's quota, until it gives it back. See `View.preemptor`."""
        return next((each.eviction for each in self.member.slices if each.eviction), None)

    @property
    def pods_without_quota(self) -> int:
        """Elastic mode: workers that run though Kueue charges nothing for them."""
        member = self.member
        if not member.slice or self.cluster.suspended:
            return 0
        holdings = member.admitted.holdings if member.admitted else {}
        charged = {name: holding.count for name, holding in holdings.items()}
        return sum(max(0, member.ungated(g) - charged.get(g.pod_set, 0)) for g in self.cluster.groups)

    @property
    def stranded_pods(self) -> dict[str, int]:
        """By the name of a group that the spec no longer has. KubeRay leaves its pods alone."""
        known = {"", *(group.name for group in self.cluster.groups)}
        return {name: len(pods) for name, pods in self.member.pods.items() if name not in known}


@dataclass(frozen=True, slots=True)
class Assessment:
    now: float
    clusters: Mapping[str, ClusterAssessment]  # by UID, without those that have a fault
    waiting: list[WaitingWorkload]  # of any owner, in Kueue's order
    faults: Mapping[str, Fault]  # by the UID of a cluster or Workload that could not be assessed
    memory: Memory  # for the next assessment
    wake_at: Mapping[str, float]  # by the UID of a cluster or Workload: when a timer of its runs out
    ledger: Ledger  # the quota, once the waiting Workloads have had what fits
    with_room: bool = True  # as its scope

    def shortages(self, allocation: Allocation, replicas: int) -> tuple[Shortage, ...]:
        """What a group lacks for so many replicas in all. The room is negative where quota is overdrawn."""
        queue = self.ledger.view.queue_named.one(allocation.queue)
        if queue is None or allocation.more is None:
            return allocation.shortages
        request = Request(self.ledger, queue, Rank(allocation.priority, self.now), [allocation.more])
        pods = max(0, replicas * allocation.group.hosts - allocation.granted)
        return tuple(
            replace(each, room=each.room or -self.ledger.overdrawn(queue, (each.flavor, each.resource)))
            for each in request.assign({allocation.more.name: pods}).shortages
        )


def assess(
    view: View,
    scope: Scope,
    memory: Memory,
    now: float,
    timers: Timers,
    *,
    explained: bool = True,
    ledger: Ledger | None = None,
) -> Assessment:
    """Changes none of its arguments but `ledger`, which is charged with what the waiting Workloads will get.

    Unless `explained`, problems and past fallbacks are left out.
    """
    memory, ledger, faults = memory.copy(), ledger or Ledger(view), Faults()
    memory.promises = [promise for promise in memory.promises if now < promise.until]
    stopwatch = Stopwatch(memory.gate_clocks, now)
    waiting = waiting_in(scope, ledger, faults)
    predict_admission(waiting, stopwatch, timers, faults)
    splits = find_splits(
        view, waiting, lambda cluster: gate_settings(view, cluster, timers).rearrange, faults
    )

    allocator = Allocator(view, waiting)
    allocations: dict[str, list[Allocation]] = {}
    for uid, member in scope.members.items():
        with faults.of(member.cluster):
            allocations[uid] = [allocator.allocation(member, group) for group in member.cluster.groups]
    ours = {uid: member for uid, member in scope.members.items() if not member.cluster.ignored}
    everyone = [(member, each) for uid, member in ours.items() for each in allocations.get(uid, ())]
    spare = find_spare_room(ledger, everyone, memory.promises, now, faults, memory.refused)
    own_room = find_own_room(ledger, everyone, waiting, faults) if scope.with_room else {}

    empty = Ledger(view, empty=True)

    def assess_cluster(member: Member) -> ClusterAssessment:
        cluster, own = member.cluster, allocator.waiting_of(member)
        settings = gate_settings(view, cluster, timers)
        groups = []
        for each in allocations[cluster.uid]:
            key = cluster.uid, each.group.name
            facts = GroupFacts(view, member, each, own, spare.get(key), stopwatch, timers)
            limits, ended = ((), {}) if cluster.ignored else limits_of(facts, settings.causes)
            groups.append(GroupAssessment(each, limits, ended, own_room.get(key)))
        if not explained:
            return ClusterAssessment(member, tuple(groups), own, (), {}, splits.get(cluster.uid))
        problems = (*problems_of(view, cluster, empty), *settings.problems)
        return ClusterAssessment(
            member, tuple(groups), own, problems, last_fallbacks(member), splits.get(cluster.uid)
        )

    clusters = {}
    for uid, member in scope.members.items():
        if uid not in faults.by_uid:
            with faults.of(member.cluster):
                clusters[uid] = assess_cluster(member)
    stopwatch.stop([*scope.members, *scope.pending])
    return Assessment(
        now, clusters, waiting, faults.by_uid, memory, stopwatch.wake_at, ledger, scope.with_room
    )
