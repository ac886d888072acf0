"""Everything known of a Kubernetes cluster, from watches, lists or files, and how it hangs together."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from scalegate.contract.fields import Json
from scalegate.model.clusters import PARENT_KINDS, Cluster, Service, parse_cluster
from scalegate.model.cost_rules import KueueConfig, LimitRange, RuntimeClass
from scalegate.model.namespaces import Namespace, parse_namespace, with_defaults
from scalegate.model.nodes import Node, NodeHint, parse_node, parse_node_hint
from scalegate.model.parents import Parent, parse_parent, stand_in_uid
from scalegate.model.parsing import Key, parse, uid_of
from scalegate.model.pods import Pod, parse_pod
from scalegate.model.problem import Problem
from scalegate.model.quantity import summed
from scalegate.model.queues import (
    NEVER,
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    Usage,
    parse_cluster_queue,
    parse_cohort,
)
from scalegate.model.resource_quotas import ResourceQuota
from scalegate.model.table import Table
from scalegate.model.versions import Version
from scalegate.model.workloads import Eviction, Workload, parse_workload

PARSERS: dict[str, Callable[[Json], object]] = {
    "RayCluster": parse_cluster,
    **{kind: partial(parse_parent, kind) for kind in PARENT_KINDS},
    "Pod": parse_pod,
    "Workload": parse_workload,
    "LocalQueue": partial(parse, LocalQueue),
    "ClusterQueue": parse_cluster_queue,
    "Cohort": parse_cohort,
    "ResourceFlavor": partial(parse, Flavor),
    "LimitRange": partial(parse, LimitRange),
    "RuntimeClass": partial(parse, RuntimeClass),
    "ResourceQuota": partial(parse, ResourceQuota),
    "Namespace": parse_namespace,
    "Node": parse_node,
    "Event": parse_node_hint,
}

# The kinds that an administrator sets up, and that seldom change.
_SET_UP = frozenset(PARSERS) - {"RayCluster", *PARENT_KINDS, "Pod", "Workload", "Node", "Event"}


def _without_usage(record: object) -> object:
    if isinstance(record, ClusterQueue):
        return replace(record, reserved={})
    return replace(record, used=()) if isinstance(record, ResourceQuota) else record


class View:
    """Decisions only read it, and nothing changes it while one is made."""

    def __init__(self, config: KueueConfig | None = None) -> None:
        self.config = config  # None when Kueue's configuration is unknown
        self._tables: dict[str, Table[Any]] = {kind: Table() for kind in PARSERS}
        self.unseen: set[str] = set()  # kinds that may not be listed, or that the files lack
        self.unreadable: set[tuple[str, str]] = set()  # the kind and name of objects that were left out
        self.kueue_version: Version | None = None  # only `doctor` looks the versions up
        self.kuberay_version: Version | None = None
        self._usage: dict[str, Usage] = {}
        self.charges_limits: dict[str, bool] = {}  # a cache by namespace, which quota/cost.py fills
        # A cache by cluster, which policy/problems fills: what else they were found from, and the problems.
        self.problems: dict[str, tuple[object, tuple[Problem, ...]]] = {}
        self._nodes_by_age: list[Node] | None = None

        self.clusters: Table[Cluster] = self._tables["RayCluster"]
        self.cluster_named = self.clusters.index(lambda c: c.exists and (c.namespace, c.name))
        self.clusters_in = self.clusters.index(lambda c: c.namespace)
        self.children_of = self.clusters.index(lambda c: c.parent and c.parent.uid)
        self.services: Table[Service] = self._tables["RayService"]
        self._jobs: Table[Parent] = self._tables["RayJob"]

        self.pods: Table[Pod] = self._tables["Pod"]
        self._pods_of = self.pods.index(lambda p: (p.namespace, p.cluster))
        self.heads_by_kuberay = self.pods.index(lambda p: p.kuberay_version)
        self.pods_on = self.pods.index(lambda p: p.node)
        self._nodes: Table[Node] = self._tables["Node"]
        self.node_named = self._nodes.index(lambda n: n.name)
        hints: Table[NodeHint] = self._tables["Event"]
        self.hints_for = hints.index(lambda h: h.pod_uid)

        self.workloads: Table[Workload] = self._tables["Workload"]
        self.owned_by = self.workloads.index(lambda w: w.owner_uid)
        self.pending_in = self.workloads.index(lambda w: w.pending and w.local_queue)
        self.workloads_in = self.workloads.index(lambda w: w.namespace)
        self._reserved_in = self.workloads.index(lambda w: w.charged and w.reserved_in)

        self.local_queues: Table[LocalQueue] = self._tables["LocalQueue"]
        self.local_queue_named = self.local_queues.index(lambda q: (q.namespace, q.name))
        self.local_queues_in = self.local_queues.index(lambda q: q.namespace)
        self.feeding = self.local_queues.index(lambda q: q.cluster_queue)

        self.queues: Table[ClusterQueue] = self._tables["ClusterQueue"]
        self.queue_named = self.queues.index(lambda q: q.name)
        self.queues_in = self.queues.index(lambda q: q.parent)
        self.reclaiming_in = self.queues.index(lambda q: q.policies.reclaim != NEVER and q.parent)
        self.cohorts: Table[Cohort] = self._tables["Cohort"]
        self._cohort_named = self.cohorts.index(lambda c: c.name)
        self.cohorts_in = self.cohorts.index(lambda c: c.parent)

        flavors: Table[Flavor] = self._tables["ResourceFlavor"]
        self.flavor_named = flavors.index(lambda f: f.name)
        namespaces: Table[Namespace] = self._tables["Namespace"]
        self.namespace_named = namespaces.index(lambda n: n.name)
        limit_ranges: Table[LimitRange] = self._tables["LimitRange"]
        self.limit_ranges_in = limit_ranges.index(lambda r: r.namespace)
        runtime_classes: Table[RuntimeClass] = self._tables["RuntimeClass"]
        self.runtime_class_named = runtime_classes.index(lambda r: r.name)
        resource_quotas: Table[ResourceQuota] = self._tables["ResourceQuota"]
        self.resource_quotas_in = resource_quotas.index(lambda q: q.namespace)

    def add(self, obj: Json) -> None:
        """Takes in an API object. Raises a FieldError for a bad one, and passes over unknown kinds."""
        if obj.get("kind") in PARSERS:
            self.put(obj["kind"], uid_of(obj), PARSERS[obj["kind"]](obj))

    def put(self, kind: str, uid: str, record: object) -> object:
        """Stores a record, or with None removes it. Returns the one before."""
        if isinstance(record, Workload) and (before := self.workloads.get(uid)):
            record = record.following(before)
        old = self._tables[kind].put(uid, record)
        self._drop_caches(kind, uid, old, record)
        for each in old, record:
            if isinstance(each, Workload):
                self._usage.pop(each.reserved_in, None)
            elif isinstance(each, Node):
                self._nodes_by_age = None
            elif isinstance(each, Parent):
                self._place_stand_in(each.uid)
            elif isinstance(each, Cluster) and each.parent and each.uid != stand_in_uid(each.parent.uid):
                self._place_stand_in(each.parent.uid)
        if isinstance(namespace := record or old, Namespace) and record != old:
            for cluster in list(self.clusters_in[namespace.name]):
                if cluster.parent and not cluster.exists:
                    self._place_stand_in(cluster.parent.uid)
        return old

    def _drop_caches(self, kind: str, uid: str, old: object, record: object) -> None:
        if kind in ("Workload", "LimitRange", "RuntimeClass"):
            self.charges_limits.clear()
        if kind in _SET_UP and _without_usage(record) != _without_usage(old):
            self.problems.clear()
        elif record is None:
            self.problems.pop(uid, None)

    def _place_stand_in(self, parent_uid: str) -> None:
        """A RayJob or RayService counts among the clusters for as long as it has no RayCluster."""
        uid = stand_in_uid(parent_uid)
        childless = all(child.uid == uid for child in self.children_of[parent_uid])
        self.problems.pop(uid, None)
        self.clusters.put(uid, self._stand_in(parent_uid) if childless else None)

    def _stand_in(self, parent_uid: str) -> Cluster | None:
        parent = self._jobs.get(parent_uid) or self.services.get(parent_uid)
        stand_in = parent.stand_in if isinstance(parent, Parent) else None
        return stand_in and with_defaults(stand_in, self.namespace_named.one(stand_in.namespace))

    # Clusters, pods and Workloads

    def written_as(self, cluster: Cluster) -> Cluster:
        """The cluster as its user wrote it, which for a child is inside its RayJob or RayService."""
        return (cluster.parent and self._stand_in(cluster.parent.uid)) or cluster

    def counted_by_kueue(self, cluster: Cluster) -> Cluster:
        """Kueue takes a RayService's replicas from the service itself until one of its clusters is active."""
        service = cluster.parent and self.services.get(cluster.parent.uid)
        return self.written_as(cluster) if service and service.active_cluster != cluster.name else cluster

    def has_pods(self, cluster: Cluster) -> bool:
        """Those that are leaving count too."""
        return any(
            pod.cluster_uid in ("", cluster.uid) for pod in self._pods_of[cluster.namespace, cluster.name]
        )

    def nodes_ready_after(self, moment: float) -> list[Node]:
        if self._nodes_by_age is None:
            self._nodes_by_age = sorted(self._nodes, key=lambda node: node.ready_since)
        nodes = self._nodes_by_age
        return nodes[bisect_right(nodes, moment, key=lambda node: node.ready_since) :]

    def pods_of(self, cluster: Cluster) -> list[Pod]:
        pods = self._pods_of[cluster.namespace, cluster.name]
        return [pod for pod in pods if pod.cluster_uid in ("", cluster.uid) and not pod.leaving]

    def leaving_with_quota(self, cluster: Cluster, group: str) -> int:
        """Pod mode: the group's pods that are on their way out, and whose Workloads still hold quota."""
        pods = self._pods_of[cluster.namespace, cluster.name]
        leaving = (pod for pod in pods if pod.leaving and pod.group == group)
        return sum(any(each.charged for each in self.owned_by[pod.uid]) for pod in leaving)

    def slices_of(self, cluster: Cluster) -> list[Workload]:
        """The Workloads that count the whole cluster, oldest first. There are none in pod mode."""
        if cluster.parent and self._charged_child(cluster.parent.uid) is not cluster:
            return []
        owner = cluster.parent.uid if cluster.parent else cluster.uid
        slices = self.owned_by[owner]
        replaced = {each.replaces for each in slices}  # timestamps tie within a second
        return sorted(slices, key=lambda each: (each.created, each.name not in replaced))

    def pod_workloads_of(self, cluster: Cluster) -> Iterator[tuple[Pod, Workload]]:
        return ((pod, workload) for pod in self.pods_of(cluster) for workload in self.owned_by[pod.uid])

    def cluster_of(self, workload: Workload) -> Cluster | None:
        if pod := self.pods.get(workload.owner_uid):
            return self.cluster_named.one((pod.namespace, pod.cluster))
        return self.clusters.get(workload.owner_uid) or self._charged_child(workload.owner_uid)

    def title_of(self, workload: Workload) -> str:
        """The kind and name of what a user made, which the Workload stands for."""
        cluster = self.cluster_of(workload)
        if cluster and cluster.parent:
            kind, name = cluster.parent.kind, cluster.parent.name
        elif cluster:
            kind, name = "RayCluster", cluster.name
        else:
            kind, name = workload.owner_kind or "Workload", workload.owner_name or workload.name
        return f"{kind} {workload.namespace}/{name}"

    def preemptor(self, eviction: Eviction) -> str | None:
        """None if it was no preemption, or if the preemptor has finished or is out of view."""
        workload = self.workloads.get(eviction.preemptor_uid)
        return self.title_of(workload) if workload else None

    def _charged_child(self, parent_uid: str) -> Cluster | None:
        """Kueue takes a parent's counts from one cluster. A RayService has two while it upgrades."""
        children = [child for child in self.children_of[parent_uid] if not child.deleting]
        service = self.services.get(parent_uid)
        if service and service.active_cluster and all(child.exists for child in children):
            return next((child for child in children if child.name == service.active_cluster), None)
        return max(children, key=lambda child: child.created, default=None)

    # Queues

    def queue_behind(self, local_queue: Key) -> ClusterQueue | None:
        local = self.local_queue_named.one(local_queue)
        return self.queue_named.one(local.cluster_queue) if local else None

    def cohort(self, name: str) -> Cohort:
        """A cohort that queues name needs no object of its own."""
        return self._cohort_named.one(name) or Cohort(name=name, parent="", quotas={})

    def ancestors(self, node: Cohort) -> list[Cohort] | None:
        """The cohorts above a queue or cohort, nearest first. None when they form a cycle."""
        path: dict[str, Cohort] = {}
        while node.parent:
            if node.parent in path:
                return None
            node = self.cohort(node.parent)
            path[node.name] = node
        return list(path.values())

    def relatives(self, queue: ClusterQueue) -> list[ClusterQueue]:
        """Every queue that shares quota with this one, itself included."""
        ancestors = self.ancestors(queue)
        if not ancestors:
            return [queue]
        names = [ancestors[-1].name]
        for name in names:
            names.extend(child.name for child in self.cohorts_in[name])
        return [each for name in names for each in self.queues_in[name]]

    def holders(self, queue: str) -> list[Workload]:
        """The Workloads in view that hold quota in a queue."""
        reserved = self._reserved_in[queue]
        # A slice and the one that it replaces are both reserved for a moment.
        replaced = {(each.namespace, each.replaces) for each in reserved if each.replaces}
        return [each for each in reserved if (each.namespace, each.name) not in replaced]

    def usage(self, queue: str) -> Usage:
        """The sum over `holders`."""
        if not self._reserved_in[queue]:
            return {}
        if queue not in self._usage:
            self._usage[queue] = summed(each.usage() for each in self.holders(queue))
        return self._usage[queue]
