"""Ray's instances and their pods, read into the records of a return."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ray.core.generated.autoscaler_pb2 import NodeStatus
from ray.core.generated.instance_manager_pb2 import Instance as RayInstance

from scalegate.autoscaler.caps import Cap, Group, Stage
from scalegate.autoscaler.decision import Withdrawal
from scalegate.autoscaler.pods import Pod, desired_pods, has_liveness_probe, pod_items, worker_pods
from scalegate.autoscaler.returns.records import Coming, Host, Pool, Started
from scalegate.contract.fields import Json, dig, worker_groups
from scalegate.contract.times import parse_time


class Replicas:
    """One loop's. `first_seen` stands in for a pod that does not say when it started, and is kept up."""

    def __init__(
        self,
        request: Any,
        cluster: Json,
        pod_list: Json,
        groups: Sequence[Group],
        drained: Container[str],
        first_seen: dict[str, float],
        now: float,
    ) -> None:
        self._request = request
        self.pods = worker_pods(pod_list)
        self._asked = {group["groupName"]: desired_pods(group) for group in worker_groups(cluster)}
        self._hosts = {group.name: group.hosts for group in groups}
        self._pod_of = {
            each.im_instance.instance_id: each.im_instance.cloud_instance_id
            for each in request.current_instances
        }
        for name in first_seen.keys() - self.pods.keys():
            del first_seen[name]
        items = pod_items(pod_list)
        self.started = []
        for hosts in self._by_replica(drained):
            group = self.pods[hosts[0].pod].group
            since = max(_started_at(items[one.pod]) or first_seen.setdefault(one.pod, now) for one in hosts)
            replica = Started(group, hosts, since, has_liveness_probe(items[hosts[0].pod]))
            if replica.leaving or len(hosts) == self._hosts.get(group):
                self.started.append(replica)
        self.started.sort(key=lambda each: (each.since, each.name))

    def _by_replica(self, drained: Container[str]) -> list[tuple[Host, ...]]:
        """A pod whose container has restarted has a dead node beside its live one."""
        with_node = (each for each in self._request.current_instances if each.ray_node is not None)
        replicas: dict[str, dict[str, Host]] = defaultdict(dict)
        for each in sorted(with_node, key=lambda each: each.ray_node.status != NodeStatus.DEAD):
            if (name := each.im_instance.cloud_instance_id) in self.pods:
                replicas[self._replica_of(name)][name] = _host(each, drained)
        return [tuple(hosts[name] for name in sorted(hosts)) for hosts in replicas.values()]

    def _replica_of(self, name: str) -> str:
        pod = self.pods[name]
        return f"{pod.group}/{pod.replica}" if pod.replica and self._hosts.get(pod.group, 1) > 1 else name

    def uncounted(self) -> Counter[str]:
        """By group, the replicas that still have their pods and their quota, and that Ray has written off."""
        off = {
            each.im_instance.cloud_instance_id
            for each in self._request.current_instances
            if each.im_instance.status == RayInstance.RAY_STOPPING
        }
        return Counter(each.group for each in self.started if each.pods & off)

    def pool(self, group: Group, capped: Cap, withdrawn: Sequence[Withdrawal], ended: Container[str]) -> Pool:
        """Without its priority and its room. `ended` has the pods that Ray stops in this loop."""
        config = self._request.node_type_configs[group.name]
        started = [_marked(each, ended) for each in self.started if each.group == group.name]
        leaving = tuple(each for each in started if each.leaving)
        pods = max(self._asked.get(group.name, 0), sum(pod.group == group.name for pod in self.pods.values()))
        going = [each.replica for each in withdrawn if each.group == group.name]
        timeout = self._request.idle_timeout_s if config.idle_timeout_s is None else config.idle_timeout_s
        return Pool(
            name=group.name,
            resources=config.resources,
            labels=config.labels,
            hosts=group.hosts,
            min_replicas=group.min_replicas,
            max_replicas=config.max_worker_nodes // group.hosts,
            idle_timeout=float("inf") if timeout is None else timeout,
            allow=None if group.allow is None else group.allow + group.probe,
            probe=group.probe,
            running=tuple(each for each in started if not each.leaving),
            coming=tuple(each for each in self._coming(capped, started) if each.replica not in going),
            leaving=leaving,
            on_cluster=pods // group.hosts - len(leaving),
            withdraws=bool(going),
        )

    def _coming(self, capped: Cap, started: Sequence[Started]) -> Iterator[Coming]:
        known = frozenset().union(*(each.pods for each in started))
        for replica in (*capped.settled, *capped.pending, *capped.surplus):
            names = frozenset(self._pod_of[one.id] or one.id for one in replica.workers)
            if not names & known:
                pods: list[Pod] = [self.pods[name] for name in names if name in self.pods]
                has_node = any(pod.has_node for pod in pods) or replica.has(Stage.BUSY)
                yield Coming(replica, names, has_node)


def _host(instance: Any, drained: Container[str]) -> Host:
    node = instance.ray_node
    total = {
        name: amount
        for name, amount in node.total_resources.items()
        if name != "object_store_memory" and not name.startswith("node:")
    }
    free: Mapping[str, float] = {name: node.available_resources.get(name, 0) for name in total}
    return Host(
        pod=instance.im_instance.cloud_instance_id,
        node=node.node_id.hex(),
        leaving=node.status in (NodeStatus.DRAINING, NodeStatus.DEAD) or node.node_id.hex() in drained,
        exited=node.status == NodeStatus.DEAD,
        stopping=instance.im_instance.status == RayInstance.RAY_STOP_REQUESTED,
        idle_for=node.idle_duration_ms / 1000 if node.status == NodeStatus.IDLE else None,
        used={name: used for name in total if "_group_" not in name and (used := total[name] - free[name])},
        free=free,
        has_bundle=any(name.startswith("bundle_group_") for name in total),
    )


def _marked(replica: Started, ended: Container[str]) -> Started:
    hosts = tuple(replace(host, stopping=True) if host.pod in ended else host for host in replica.hosts)
    return replace(replica, hosts=hosts)


def _started_at(pod: Json) -> float | None:
    containers = dig(pod, "status", "containerStatuses") or []
    with contextlib.suppress(ValueError):
        return max(parse_time(dig(each, "state", "running", "startedAt")) for each in containers)
    return None
