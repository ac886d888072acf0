"""Keeps the view in step with API objects, and notes what each change may affect."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace

from scalegate.contract.fields import FieldError, Json
from scalegate.model.clusters import Cluster, Service
from scalegate.model.defaults import KueueConfig, LimitRange
from scalegate.model.pods import Pod
from scalegate.model.queues import ClusterQueue, LocalQueue
from scalegate.model.view import PARSERS, View
from scalegate.model.workloads import Workload

log = logging.getLogger(__name__)


def version_of(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


class Store:
    def __init__(self, config: KueueConfig | None) -> None:
        self.view = View(config)
        # By kind and UID. Objects that the view leaves out are here too, for the audit.
        self.versions: dict[str, dict[str, int]] = {kind: {} for kind in PARSERS}
        self.changed = asyncio.Event()
        # What to decide around, each with the monotonic time at which it became due.
        self.dirty_clusters: dict[str, float] = {}
        self.dirty_queues: dict[str, float] = {}
        self.on_gone: Callable[[str], None] = lambda uid: None
        self.pretended: dict[str, Cluster] = {}  # in a dry run, the clusters as they would have been written

    def put(self, kind: str, obj: Json) -> None:
        meta = obj["metadata"]
        uid, version = meta["uid"], version_of(obj)
        if version <= self.versions[kind].get(uid, 0):
            return  # a relist, or an event from before our own write
        self.versions[kind][uid] = version
        try:
            record = PARSERS[kind](obj)
        except FieldError as error:
            log.warning("passing over %s %s/%s: %s", kind, meta.get("namespace", ""), meta["name"], error)
            record = None
        if isinstance(record, Cluster) and uid in self.pretended:
            record = replace(record, gates=self.pretended[uid].gates)
        self._replace(kind, uid, record)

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
        self._replace(kind, uid, None)

    def touch(self, uid: str) -> None:
        """Asks for a decision around a cluster or a Workload."""
        self._affect(self.view.clusters.get(uid) or self.view.workloads.get(uid))

    def touch_all(self) -> None:
        for cluster in self.view.clusters:
            self._affect(cluster)

    def _replace(self, kind: str, uid: str, record: object) -> None:
        old = self.view.put(kind, uid, record)
        if record is None:
            self.on_gone(uid)
        if old == record:
            return
        if kind in ("Cohort", "ResourceFlavor", "RuntimeClass"):
            self.touch_all()  # these change rarely, and can matter anywhere
            return
        if isinstance(old, ClusterQueue) and (
            not isinstance(record, ClusterQueue) or record.parent != old.parent
        ):
            self.touch_all()
        self._affect(old)
        self._affect(record)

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
        for cluster in view.clusters:
            if cluster.namespace == namespace:
                self._affect(cluster)
        for local in view.local_queues:
            if local.namespace == namespace:
                self._affect(view.queue_named.one(local.cluster_queue))

    def _mark(self, dirty: dict[str, float], key: str) -> None:
        dirty.setdefault(key, time.monotonic())
        self.changed.set()
