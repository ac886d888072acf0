"""Which clusters and Workloads must be decided together, because they are after the same quota."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from scalegate.model.clusters import Cluster, Group
from scalegate.model.parsing import Key
from scalegate.model.pods import Pod
from scalegate.model.view import View
from scalegate.model.workloads import Workload
from scalegate.policy.memory import Memory


@dataclass(frozen=True, slots=True)
class Member:
    """A cluster with its Workloads: slices in elastic mode, or one a pod in pod mode."""

    cluster: Cluster
    admitted: Workload | None
    pending: Workload | None
    by_group: dict[str, list[Workload]]  # the head's is under ""
    pods: dict[str, tuple[Pod, ...]] = field(default_factory=dict)  # by group likewise
    slices: tuple[Workload, ...] = ()  # deactivated ones too, the newest first

    @classmethod
    def of(cls, view: View, cluster: Cluster) -> "Member":
        slices = view.slices_of(cluster)[::-1]
        by_group: dict[str, list[Workload]] = {}
        pods: dict[str, list[Pod]] = {}
        for pod in view.pods_of(cluster):
            pods.setdefault(pod.group, []).append(pod)
            for workload in () if slices else view.owned_by[pod.uid]:
                by_group.setdefault(pod.group, []).append(workload)
        admitted = next((each for each in slices if each.reserved_in), None)
        pending = slices[0] if slices and slices[0].pending else None
        return cls(cluster, admitted, pending, by_group, {g: (*p,) for g, p in pods.items()}, (*slices,))

    @property
    def slice(self) -> Workload | None:
        return self.pending or self.admitted

    def workloads(self) -> list[Workload]:
        slices = [each for each in (self.admitted, self.pending) if each]
        return slices + [each for workloads in self.by_group.values() for each in workloads]

    def ungated(self, group: Group) -> int:
        return sum(not pod.gated for pod in self.pods.get(group.name, ()))

    def local_queue(self, group: Group) -> Key:
        known = self.slice or next(iter(self.by_group.get(group.name, ())), None)
        # Kueue sends pods without the label to a LocalQueue named `default`.
        return known.local_queue if known else (self.cluster.namespace, group.local_queue or "default")


@dataclass(slots=True)
class Scope:
    members: dict[str, Member] = field(default_factory=dict)
    queues: set[str] = field(default_factory=set)
    pending: dict[str, Workload] = field(default_factory=dict)  # of any owner
    with_room: bool = True  # whether `scalegate.dev/room` is decided too
    room_put_off: set[str] = field(default_factory=set)  # if not, the clusters whose room may have changed


def scope_around(
    view: View,
    memory: Memory,
    clusters: Iterable[str] = (),
    queues: Iterable[str] = (),
    *,
    with_room: bool = True,
) -> Scope:
    """Grows from cluster UIDs and queue names. A cluster that waits for nothing brings in nothing else.

    Room concerns every cluster of a cohort that returns or borrows last, and gates only those that wait.
    """
    scope = Scope(with_room=with_room)
    clusters, queues = list(clusters), list(queues)
    while clusters or queues:
        if clusters:
            queues += _add_cluster(view, scope, clusters.pop())
        else:
            clusters += _add_cohort(view, memory, scope, queues.pop())
    return scope


def whole_view(view: View) -> Scope:
    return scope_around(view, Memory(), (cluster.uid for cluster in view.clusters))


def _add_cluster(view: View, scope: Scope, uid: str) -> list[str]:
    cluster = None if uid in scope.members else view.clusters.get(uid)
    if cluster is None:
        return []
    member = scope.members[uid] = Member.of(view, cluster)
    waiting = {each.uid: each for each in member.workloads() if each.pending}
    scope.pending |= waiting
    local_queues = {each.local_queue for each in waiting.values()}
    if cluster.uses_room and not scope.with_room:
        scope.room_put_off.add(uid)
    all_groups = cluster.uses_room and scope.with_room
    local_queues |= {member.local_queue(g) for g in cluster.groups if all_groups or g.name in cluster.gates}
    return [queue.name for queue in map(view.queue_behind, local_queues) if queue]


def _add_cohort(view: View, memory: Memory, scope: Scope, name: str) -> list[str]:
    if name in scope.queues:
        return []
    queue = view.queue_named.one(name)
    names = [each.name for each in view.relatives(queue)] if queue else [name]
    scope.queues.update(names)
    clusters: list[str] = []
    for name in names:
        for uid in memory.listeners.get(name, ()):
            listener = None if scope.with_room else view.clusters.get(uid)
            if listener and listener.uses_room and not listener.gates:
                scope.room_put_off.add(uid)
            else:
                clusters.append(uid)
        for local in view.feeding[name]:
            for workload in view.pending_in[local.namespace, local.name]:
                scope.pending[workload.uid] = workload
                if cluster := view.cluster_of(workload):
                    clusters.append(cluster.uid)
    return clusters
