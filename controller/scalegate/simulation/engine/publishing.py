"""Puts a cluster and its pods into the View. That is done only when the controller is about to read them."""

from dataclasses import fields, replace
from typing import Any

from scalegate.contract import names
from scalegate.contract.status import AutoscalerStatus
from scalegate.model.clusters import Cluster, Group
from scalegate.model.pods import Pod
from scalegate.model.view import View
from scalegate.simulation.engine.kuberay import Life, RayCluster
from scalegate.simulation.engine.records import Host, State


class Publisher:
    def __init__(self, view: View, cluster: RayCluster) -> None:
        self._view = view
        self._cluster = cluster
        self._pods: dict[str, State] = {}  # as the View has them
        self._shown: object = None
        self._record = cluster.blueprint.cluster
        self._written: dict[str, Any] = {}  # its fields, since `replace` is slow on so many
        self._groups: dict[tuple[str, int], Group] = {}

    def record(self, uses_room: bool = False) -> Cluster:
        """Unless `uses_room`, it shows no setting for which the controller would work out its room."""
        cluster, written = self._cluster, self._cluster.blueprint.cluster
        up = cluster.life is Life.UP
        sizes = [len(each) for each in cluster.replicas.values()] if up else list(cluster.size.values())
        shown = (
            up,
            sizes,
            uses_room,
            cluster.gates,
            cluster.room,
            cluster.status,
            cluster.wants,
            cluster.refusal,
            cluster.created,
        )
        if shown != self._shown:
            expired = cluster.status is not None and cluster.status.expired_at is not None
            self._shown = shown
            self._written = self._written or {
                each.name: getattr(written, each.name) for each in fields(written)
            }
            changes: dict[str, Any] = {
                "uid": cluster.uid,
                "name": cluster.name,
                "created": cluster.created,
                "suspended": not up,
                "groups": tuple(map(self._group, written.groups, sizes)),
                "gates": cluster.gates,
                "room": cluster.room,
                "autoscaler": cluster.status or AutoscalerStatus(uid=cluster.uid, wants=cluster.wants),
                "conditions": (cluster.refusal,) if cluster.refusal else (),
                "marks": {**(written.marks or {}), names.IDLE_EXPIRED: "true"} if expired else written.marks,
                "return_after": written.return_after if uses_room else None,
                "borrows_last": written.borrows_last and uses_room,
            }
            self._record = Cluster(**self._written | changes)
            self._view.put("RayCluster", cluster.uid, self._record)
        return self._record

    def pods(self) -> None:
        hosts, shown = self._cluster.hosts, self._pods
        for uid in [uid for uid in shown if uid not in hosts]:
            self._view.pods.put(uid, None)
            del shown[uid]
        for uid, host in hosts.items():
            # No decision tells a pod that starts from one that runs.
            state = State.STARTING if host.state is State.RUNNING else host.state
            if state is not shown.get(uid, State.NO_POD):
                shown[uid] = state
                self._view.pods.put(uid, self._pod(host))

    def remove(self) -> None:
        """Once the cluster has no pods."""
        self.pods()
        self._view.put("RayCluster", self._cluster.uid, None)
        self._shown = None

    def _group(self, group: Group, replicas: int) -> Group:
        if (group.name, replicas) not in self._groups:
            self._groups[group.name, replicas] = replace(group, replicas=replicas)
        return self._groups[group.name, replicas]

    def _pod(self, host: Host) -> Pod:
        cluster, state = self._cluster, host.state
        return Pod(
            uid=host.uid,
            namespace=cluster.namespace,
            cluster=cluster.name,
            cluster_uid=cluster.uid,
            group=host.type.name,
            gated=state is State.HELD,
            leaving=False,
            kuberay_version="",
            created=host.created,
            replica=host.replica,
            node="node" if state >= State.STARTING else "",
            unschedulable="no node has room" if state is State.NO_NODE else None,
            running=state >= State.STARTING,
        )
