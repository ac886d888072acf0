"""For a cluster that Kueue refuses as a whole: replicas for its groups with which it would start now."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from scalegate.contract import names
from scalegate.contract.fallback import preference
from scalegate.contract.gates import KUEUE_REASONS
from scalegate.contract.times import parse_time
from scalegate.model.clusters import Cluster, Group
from scalegate.model.view import View
from scalegate.model.workloads import Workload
from scalegate.policy.defaults import flavor_ranks
from scalegate.policy.faults import Faults
from scalegate.policy.verdict import Verdict
from scalegate.policy.waiting import WaitingWorkload
from scalegate.quota.assign import Counts, Request

Replicas = Mapping[str, int]  # by group


@dataclass(frozen=True, slots=True)
class Split:
    counted: Cluster  # whose replicas Kueue counts: the cluster, or the stand-in of its RayJob or RayService
    replicas: Replicas
    applies: bool  # the cluster has asked for it, so its room is set aside
    replaced: str | None = None  # the user's counts, if others were written since the refusal or eviction

    @property
    def before(self) -> Replicas:
        return {group.name: group.replicas for group in self.counted.groups}

    @property
    def undone(self) -> bool:
        """Somebody has put the old counts back, as GitOps does. Writing them again would start a fight."""
        return self.replaced == format_replicas(self.before)


def find_splits(
    view: View, workloads: list[WaitingWorkload], has_asked: Callable[[Cluster], bool], faults: Faults
) -> dict[str, Split]:
    """By the UID of a cluster. Call it once `predict_admission` has served the others."""
    found = {}
    blocked = set()  # StrictFIFO queues, in which nothing passes a Workload that does not fit
    for each in workloads:
        member, request = each.member, each.request
        if request is None or each.fits or request.queue.name in blocked:
            continue
        if request.queue.policies.strategy == "StrictFIFO":
            blocked.add(request.queue.name)
        refused = each.verdict is Verdict.REFUSED or each.unanswered
        if not (member and refused and member.cluster.suspended and member.pending is each.workload):
            continue
        with faults.of(member.cluster):
            counted = view.counted_by_kueue(member.cluster)
            if (counts := _fitting_counts(_ranked(view, counted), each.wanted, request)) is not None:
                # Without an autoscaler, nothing would ever ask for the replicas that were left out.
                applies = counted.autoscaler_spec.enabled and has_asked(member.cluster)
                replicas = {group.name: counts[group.pod_set] // group.hosts for group in counted.groups}
                split = Split(counted, replicas, applies, _replaced(counted, each.workload))
                found[member.cluster.uid] = split
                if applies and not split.undone:
                    request.charge(request.assign(counts))
    return found


def _replaced(counted: Cluster, workload: Workload) -> str | None:
    refused_at = workload.eviction.time if workload.eviction else workload.created
    with suppress(ValueError):
        if parse_time(counted.mark(names.REARRANGED_AT)) >= refused_at:
            return counted.mark(names.REPLICAS_BEFORE)
    return None


def _ranked(view: View, cluster: Cluster) -> Cluster:
    """The ranks from `rank-by` are handed over on a RayCluster, so a stand-in has none yet."""
    if any(group.priority for group in cluster.groups):
        return cluster
    ranks = flavor_ranks(view, cluster, cluster.settings)
    return replace(cluster, groups=tuple(replace(g, priority=ranks.get(g.name, 0)) for g in cluster.groups))


def _fitting_counts(cluster: Cluster, asked: Counts, request: Request) -> Counts | None:
    groups = sorted(cluster.groups, key=lambda each: -each.priority)
    if any(group.pod_set not in asked for group in groups):
        return None  # Kueue is about to replace the Workload
    # From the spec, since the Workload follows an edit of it a moment later.
    wanted = asked | {group.pod_set: group.replicas * group.hosts for group in groups}
    least = {group.pod_set: min(group.replicas, group.min_replicas) * group.hosts for group in groups}
    counts = request.trim(wanted, {group.pod_set: group.hosts for group in groups}, least)
    if counts is None:
        return None
    missing = {group.name: group.replicas - counts[group.pod_set] // group.hosts for group in groups}
    with_room = [group for group in groups if not missing[group.name]]
    for group in (each for each in groups if missing[each.name]):
        for other in _able_to_replace(group, with_room):
            name, has = other.pod_set, counts[other.pod_set] // other.hosts
            more = max(0, min(missing[group.name], _ceiling(cluster, other) - has))
            counts = (
                request.trim(counts | {name: (has + more) * other.hosts}, {name: other.hosts}, counts)
                or counts
            )
            missing[group.name] -= counts[name] // other.hosts - has
    return counts


def _able_to_replace(short: Group, groups: list[Group]) -> list[Group]:
    """The groups whose replica offers Ray at least as much, in the order of the fallback."""
    needed = dict(short.offers)
    able = [
        group for group in groups if all(dict(group.offers).get(name, 0) >= n for name, n in needed.items())
    ]
    return sorted(
        able, key=lambda group: preference(dict(group.offers), needed, group.priority), reverse=True
    )


def _ceiling(cluster: Cluster, group: Group) -> int:
    """Quota is of no use to a group that is gated for another cause, such as a stock-out."""
    gate = cluster.gates.get(group.name)
    others = [each.allow for each in (gate, *gate.also) if each.reason not in KUEUE_REASONS] if gate else []
    return 0 if group.suspended else min([group.max_replicas, *others])


def format_replicas(replicas: Replicas) -> str:
    return ",".join(f"{group}={count}" for group, count in replicas.items())
