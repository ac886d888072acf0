"""Keeps the view in step with API objects, and notes what each change may affect."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json
from scalegate.contract.gates import NO_CAPACITY, RESOURCE_QUOTA_EXCEEDED
from scalegate.model.clusters import Cluster, Service, parse_cluster
from scalegate.model.cost_rules import KueueConfig, LimitRange
from scalegate.model.namespaces import Namespace
from scalegate.model.nodes import Node, NodeHint
from scalegate.model.parents import stand_in_uid
from scalegate.model.pods import Pod
from scalegate.model.queues import ClusterQueue, LocalQueue
from scalegate.model.resource_quotas import ResourceQuota, refusals_in
from scalegate.model.view import PARSERS, View
from scalegate.model.workloads import Workload
from scalegate.policy import notices
from scalegate.policy.notices import Notice

log = logging.getLogger(__name__)


def version_of(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


def _has_gate(cluster: Cluster, reason: str) -> bool:
    return any(reason in gate.reasons for gate in cluster.gates.values())


def _has_gate_before(cluster: Cluster, moment: float) -> bool:
    return any(each.since < moment for gate in cluster.gates.values() for each in (gate, *gate.also))


def _meets_resource_quota(cluster: Cluster) -> bool:
    return _has_gate(cluster, RESOURCE_QUOTA_EXCEEDED) or bool(refusals_in(cluster.conditions))


class Store:
    def __init__(self, config: KueueConfig | None) -> None:
        self.view = View(config)
        # By kind and UID. Objects that the view leaves out are here too, but no finished Workloads.
        self.versions: dict[str, dict[str, int]] = {kind: {} for kind in PARSERS}
        self.changed = asyncio.Event()
        # What to decide around, each with the monotonic time at which it became due.
        self.dirty_clusters: dict[str, float] = {}
        self.dirty_queues: dict[str, float] = {}
        self.on_gone: Callable[[str], None] = lambda uid: None
        self.on_unreadable: Callable[[Cluster, Notice], None] = lambda cluster, notice: None
        self.pretended: dict[str, Cluster] = {}  # in a dry run, the clusters as they would have been written
        self._hinted_pods: dict[str, str] = {}  # by the UID of each Event
        self._hidden: dict[str, dict[str, object]] = {}  # by kind and UID, the records that are out of sight
        # Nodes and a ResourceQuota's usage change all the time, and concern only these clusters.
        self._gated_for = self.view.clusters.index(lambda c: _has_gate(c, NO_CAPACITY) and NO_CAPACITY)
        self._under_quota_in = self.view.clusters.index(lambda c: _meets_resource_quota(c) and c.namespace)
        self._with_setting = self.view.clusters.index(
            lambda c: c.settings.get(names.RANK_BY) and names.RANK_BY
        )

    def put(self, kind: str, obj: Json) -> None:
        meta = obj["metadata"]
        uid, version = meta["uid"], version_of(obj)
        if version <= self.versions[kind].get(uid, 0):
            return  # an event from before our own write
        self.versions[kind][uid] = version
        try:
            record = PARSERS[kind](obj)
        except Exception as error:  # also for a fault of ours, or the view would keep an old record
            self._pass_over(kind, meta, error)
            record = None
        if isinstance(record, Cluster) and uid in self.pretended:
            record = replace(record, gates=self.pretended[uid].gates)
        if kind == "Event":
            self._hinted_pods[uid] = record.pod_uid if isinstance(record, NodeHint) else ""
        self._replace(kind, uid, record)

    def put_listed(self, kind: str, obj: Json) -> None:
        """A list wins even over a newer version, which etcd may have lost in a restore."""
        self.versions[kind].pop(obj["metadata"]["uid"], None)
        self.put(kind, obj)

    def _pass_over(self, kind: str, meta: Json, error: Exception) -> None:
        if kind == "RayCluster" and isinstance(error, FieldError):
            named = parse_cluster({"metadata": {key: meta[key] for key in ("namespace", "name", "uid")}})
            note = f"scalegate cannot read this cluster, and leaves it alone. {error}"
            self.on_unreadable(named, Notice(notices.INVALID_VALUE, note))
        else:
            name = f"{meta.get('namespace', '')}/{meta['name']}"
            log.warning("passing over %s %s: %s", kind, name, error, exc_info=type(error) is not FieldError)

    def refresh(self, kind: str, obj: Json) -> None:
        """Takes in the answer to a request, unless the object has been deleted since."""
        if obj["metadata"]["uid"] in self.versions[kind]:
            self.put(kind, obj)

    def pretend(self, cluster: Cluster) -> None:
        self.pretended[cluster.uid] = cluster
        self._replace("RayCluster", cluster.uid, cluster)

    def drop(self, kind: str, uid: str) -> None:
        self.versions[kind].pop(uid, None)
        self.pretended.pop(uid, None)
        self._hinted_pods.pop(uid, None)
        self._replace(kind, uid, None)

    def hide(self, kind: str) -> None:
        """Keeps a kind out of the view while its watch cannot be relied on."""
        if kind not in self._hidden:
            self._hidden[kind] = {uid: self.view.put(kind, uid, None) for uid in self.versions[kind]}
            self.view.unseen.add(kind)
            self.touch_all()

    def show(self, kind: str) -> None:
        if kind in self._hidden:
            for uid, record in self._hidden.pop(kind).items():
                self.view.put(kind, uid, record)
            self.view.unseen.discard(kind)
            self.touch_all()

    def drop_stray_hints(self) -> None:
        """Those about other people's pods, and about ours that are gone. No audit finds a deleted Event."""
        for uid, pod_uid in list(self._hinted_pods.items()):
            if not self.view.pods.get(pod_uid):
                self.drop("Event", uid)

    def touch(self, uid: str) -> None:
        """Asks for a decision around a cluster or a Workload."""
        self._affect(self.view.clusters.get(uid) or self.view.workloads.get(uid))

    def touch_all(self) -> None:
        for cluster in self.view.clusters:
            self._affect(cluster)

    def _replace(self, kind: str, uid: str, record: object) -> None:
        if kind in self._hidden:
            self._hidden[kind][uid] = record
            if record is None:
                del self._hidden[kind][uid]
                self.on_gone(uid)
            return
        parent = record.parent.uid if isinstance(record, Cluster) and record.parent else uid
        stand_in = self.view.clusters.get(stand_in_uid(parent))
        old = self.view.put(kind, uid, record)
        if record is None:
            self.on_gone(uid)
        if stand_in and not self.view.clusters.get(
            stand_in.uid
        ):  # its cluster has come, or its job has ended
            self.on_gone(stand_in.uid)
        if old == record:
            return
        if kind in ("Cohort", "ResourceFlavor", "RuntimeClass"):
            self.touch_all()  # these change rarely, and can matter anywhere
            return
        if isinstance(old, ClusterQueue) and (
            not isinstance(record, ClusterQueue) or record.parent != old.parent
        ):
            self.touch_all()
        for each in *self._concerned(old, record), old, record:
            self._affect(each)

    def _concerned(self, old: object, record: object) -> Iterable[object]:
        """The clusters and pods that a change bears on, where the record alone does not tell."""
        view, either = self.view, record or old
        if isinstance(record, Node):
            return self._gated_for[NO_CAPACITY]
        if isinstance(old, Pod) and record is None and (node := view.node_named.one(old.node)):
            # A new Node that this pod had filled may hold one of theirs now.
            return [each for each in self._gated_for[NO_CAPACITY] if _has_gate_before(each, node.ready_since)]
        if isinstance(either, NodeHint):
            return [view.pods.get(either.pod_uid)]
        if isinstance(either, ResourceQuota):
            if isinstance(old, ResourceQuota) and record == replace(old, used=either.used):
                return self._under_quota_in[either.namespace]
            return view.clusters_in[either.namespace]
        if isinstance(either, Namespace):
            return view.clusters_in[either.name]
        if isinstance(record, ClusterQueue) and record.resource_groups != getattr(old, "resource_groups", ()):
            return self._with_setting[names.RANK_BY]
        if isinstance(old, Cluster) and old.parent and record is None:
            return view.children_of[old.parent.uid]  # a stand-in may have taken its place
        return ()

    def _affect(self, record: object) -> None:
        view = self.view
        if isinstance(record, Cluster):
            self._mark(self.dirty_clusters, record.uid)
        elif isinstance(record, ClusterQueue):
            self._mark(self.dirty_queues, record.name)
        elif isinstance(record, Pod):
            self._affect(view.cluster_named.one((record.namespace, record.cluster)))
        elif isinstance(record, Service):
            for child in view.children_of[record.uid]:
                self._affect(child)
        elif isinstance(record, Workload):
            self._affect(view.cluster_of(record))
            self._affect(view.queue_named.one(record.reserved_in) or view.queue_behind(record.local_queue))
        elif isinstance(record, LocalQueue):
            self._affect(view.queue_named.one(record.cluster_queue))
            self._affect_namespace(record.namespace)
        elif isinstance(record, LimitRange):
            self._affect_namespace(record.namespace)

    def _affect_namespace(self, namespace: str) -> None:
        """Its clusters, and the queues in which its Workloads of any owner may wait."""
        view = self.view
        for cluster in view.clusters_in[namespace]:
            self._affect(cluster)
        for local in view.local_queues_in[namespace]:
            self._affect(view.queue_named.one(local.cluster_queue))

    def _mark(self, dirty: dict[str, float], key: str) -> None:
        dirty.setdefault(key, time.monotonic())
        self.changed.set()
