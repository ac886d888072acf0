"""Plays the API server: it creates pods only while their namespace's ResourceQuotas have room."""

from collections.abc import Mapping

from scalegate.model.clusters import Cluster
from scalegate.model.view import View
from scalegate.quota.pod_sets import head_shape
from scalegate.quota.resource_quota import NamespaceQuotas, PodUsage, QuotaRoom, pod_usage, worker_usage

Pods = dict[str, int]  # by group; the head's is the empty one


class CreatedPods:
    def __init__(self, view: View) -> None:
        self._view = view
        self._quotas: dict[str, NamespaceQuotas] = {}
        self._created: dict[str, Pods] = {}  # by the UID of a cluster

    def adopt(self, existing: list[tuple[Cluster, Pods]]) -> None:
        """A saved ResourceQuota counts these pods already, and a manifest does not. Both end up right."""
        for sign in -1, 1:
            for cluster, pods in existing:
                self._created[cluster.uid] = pods
                for group, usage in self._usages(cluster).items():
                    self._of(cluster).take(usage, sign * pods.get(group, 0))

    def create(self, cluster: Cluster, replicas: Mapping[str, int]) -> dict[str, tuple[int, QuotaRoom]]:
        """Brings the cluster to these counts. Returns the groups that fall short, with what they reach."""
        usages, quotas = self._usages(cluster), self._of(cluster)
        hosts = {"": 1} | {group.name: group.hosts for group in cluster.groups}
        wanted = {group: replicas.get(group, 1) * hosts[group] for group in usages}
        has, short = self._created.setdefault(cluster.uid, {}), {}
        # What shrinks makes room first. The rest goes by priority.
        for group in sorted(usages, key=lambda name: wanted[name] > has.get(name, 0)):
            before, room = has.get(group, 0), quotas.room(usages[group])
            most = before + room.pods if room else wanted[group]
            has[group] = min(wanted[group], most - most % hosts[group])
            quotas.take(usages[group], has[group] - before)
            if has[group] < wanted[group] and (full := quotas.room(usages[group])):
                short[group] = has[group] // hosts[group], full
        return short

    def _of(self, cluster: Cluster) -> NamespaceQuotas:
        namespace = cluster.namespace
        if namespace not in self._quotas:
            self._quotas[namespace] = NamespaceQuotas(self._view.resource_quotas_in[namespace])
        return self._quotas[namespace]

    def _usages(self, cluster: Cluster) -> dict[str, PodUsage]:
        view, namespace = self._view, cluster.namespace
        if not view.resource_quotas_in[namespace]:
            return {}
        groups = sorted(cluster.groups, key=lambda each: -each.priority)
        workers = {group.name: worker_usage(view, namespace, group.shape) for group in groups}
        return {"": pod_usage(view, namespace, head_shape(cluster)), **workers}
