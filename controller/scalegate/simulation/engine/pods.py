"""The way of a Ray cluster's pods: past ResourceQuotas and Kueue to a node, and into Ray."""

from abc import ABC, abstractmethod
from functools import partial

from scalegate.model.parsing import Condition
from scalegate.model.workloads import PodSet
from scalegate.quota.resource_quota import pod_usage, worker_usage
from scalegate.simulation.engine.agenda import Phase
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.node_types import NodeType
from scalegate.simulation.engine.platform import Platform
from scalegate.simulation.engine.records import Host, Replica, State
from scalegate.simulation.engine.work import Work
from scalegate.simulation.kueue import Admitted, Evicted, Job


class ClusterPods(ABC):
    def __init__(self, platform: Platform, blueprint: Blueprint, suffix: str) -> None:
        """A `suffix` tells the RayJobs of one manifest apart."""
        self.platform, self.blueprint = platform, blueprint
        self.uid = blueprint.cluster.uid + suffix
        self.title = blueprint.cluster.uid
        self.namespace, self.name = blueprint.key[0], blueprint.key[1] + suffix
        self.whole = bool(blueprint.cluster.local_queue)  # one Workload counts all of it
        self.head: Host | None = None
        self.replicas: dict[NodeType, list[Replica]] = {each: [] for each in blueprint.node_types.groups}
        self.hosts: dict[str, Host] = {}  # by UID, the oldest first
        self.coming: dict[Host, None] = {}  # those that Ray does not run on
        self.work = Work(blueprint, platform.agenda, platform.books, self.touch)
        self.changed = False  # since its autoscaler's last loop
        self.nudged = False  # the same, but only pods that have not started can be concerned
        self.refusal: Condition | None = None  # by a ResourceQuota
        self.reshaped = False  # in a way that the controller has not looked at
        self._flavors: dict[str, tuple[str, ...]] = {}  # by pod set

    @abstractmethod
    def admitted(self, news: Admitted) -> None: ...

    @abstractmethod
    def evicted(self, news: Evicted) -> int: ...

    @property
    def runs_ray(self) -> bool:
        return bool(self.work.hosts)

    def touch(self) -> None:
        self.changed = True
        self.platform.touched[self.uid] = None

    def nudge(self) -> None:
        self.nudged = True
        self.platform.touched[self.uid] = None

    def reshape(self) -> None:
        self.reshaped = True
        self.platform.touched[self.uid] = None

    def create_pods(self) -> None:
        """KubeRay stops at the first pod that the API server refuses."""
        before, self.refusal = self.refusal, None
        missing = [host for host in self.coming if host.state is State.NO_POD]
        if self.platform.resource_quotas:
            places = {each: place for place, each in enumerate(self.replicas)}
            missing.sort(key=lambda host: places.get(host.type, -1))
        for host in missing:
            if refusal := self._create_pod(host):
                self.refusal = refusal
                break
        self._ungate()
        if before:
            self.touch()
            self.reshape()

    def _new_replica(self, node_type: NodeType) -> Replica:
        now, serials = self.platform.agenda.now, self.platform.serials
        uids = [f"pod-{next(serials):010}" for _ in range(node_type.pool.hosts)]
        replica = [Host(uid, node_type, uids[0], list(node_type.total), now) for uid in uids]
        for host in replica:
            self.hosts[host.uid] = host
            self.coming[host] = None
        return replica

    def _create_pod(self, host: Host) -> Condition | None:
        platform, node_type = self.platform, host.type
        if platform.resource_quotas:
            usage = (worker_usage if node_type.name else pod_usage)(
                platform.view, self.namespace, node_type.shape
            )
            name = f"{self.name}-{node_type.name}"[:50].lower() + "-worker-x"
            if refusal := platform.resource_quotas.create(self.namespace, host.uid, name, usage):
                return refusal
        host.state, host.created = State.HELD, platform.agenda.now
        if node_type.name not in self.blueprint.local_queues:
            self._let_in([host], ())
        elif not self.whole:
            sets, priority = (PodSet(shape=node_type.shape),), self.blueprint.pod_priorities[node_type.name]
            self._submit(host.uid, "Pod", node_type.name, sets, priority, ["main"] * node_type.is_fallback)
        return None

    def _submit(
        self, uid: str, kind: str, group: str, sets: tuple[PodSet, ...], priority: int, fallbacks: list[str]
    ) -> None:
        platform, local_queue = self.platform, self.blueprint.local_queues[group]
        queue = platform.view.queue_behind(local_queue)
        platform.owners[uid] = self, queue.name if queue else ""
        platform.view.fallback_pod_sets[uid] = fallbacks
        elastic = self.whole and self.blueprint.cluster.elastic
        job = Job(uid, kind, self.namespace, self.name, local_queue, sets, priority, elastic)
        platform.kueue.submit(job, platform.agenda.now)

    def _withdraw(self, uid: str) -> None:
        platform = self.platform
        if platform.owners.pop(uid, None):
            platform.kueue.finish(uid)
            del platform.view.fallback_pod_sets[uid]

    def _ungate(self) -> None:
        """Kueue lets the pods of a slice through until as many as it has admitted are."""
        held: dict[NodeType, list[Host]] = {}
        for host in self.coming if self.whole else ():
            if host.state is State.HELD:
                held.setdefault(host.type, []).append(host)
        granted = self.platform.kueue.granted(self.uid) if held and self._flavors else {}
        for node_type, hosts in held.items():
            through = sum(
                host.state > State.HELD for each in self.replicas.get(node_type, ()) for host in each
            )
            if (more := granted.get(node_type.pod_set, 0) - through) > 0:
                self._let_in(hosts[:more], self._flavors[node_type.pod_set])

    def _let_in(self, hosts: list[Host], flavors: tuple[str, ...]) -> None:
        platform = self.platform
        _, queue = platform.owners.get(self.uid if self.whole else hosts[0].uid, (self, ""))
        for host in hosts:
            host.state, host.queue, host.flavors = State.NO_NODE, queue, flavors
            if platform.node_pools:
                tell = partial(self._has_node, host)
                platform.node_pools.add(host.uid, self.namespace, host.type.shape, flavors, tell)
        if not platform.node_pools:
            self._start_pods(hosts)

    def _has_node(self, host: Host, has_node: bool) -> None:
        if has_node:
            self._start_pods([host])
        else:
            self._stop_ray([host])
            host.state, host.created = State.NO_NODE, self.platform.agenda.now
            self.coming[host] = None
            self.work.place()
        self.touch()
        self.reshape()

    def _start_pods(self, hosts: list[Host]) -> None:
        agenda = self.platform.agenda
        ready_at = agenda.now + self.platform.pod_start
        for host in hosts:
            host.state, host.since = State.STARTING, ready_at
        agenda.add(ready_at, Phase.PODS, self._join)

    def _join(self) -> None:
        """Workers whose pods have started join once there is a head."""
        now, head = self.platform.agenda.now, self.head
        ready = [host for host in self.coming if host.state is State.STARTING and host.since <= now]
        if not (ready and head and (head.state is State.RUNNING or head in ready)):
            return
        for host in sorted(ready, key=lambda each: each is not head):
            host.state, host.since, host.idle_since = State.RUNNING, now, now
            del self.coming[host]
            self.work.hosts.append(host)
        self.work.place()
        self.touch()

    def _stop_ray(self, hosts: list[Host]) -> int:
        """With the head, Ray ends on every worker, and starts anew in its pod."""
        stopped = self.work.hosts if self.head in hosts else hosts
        items = self.work.interrupt(stopped) if any(host.running for host in stopped) else 0
        if self.head in hosts:
            for host in stopped:
                host.state = State.STARTING
                self.coming[host] = None
        gone = set(stopped)
        self.work.hosts = [host for host in self.work.hosts if host not in gone]
        return items

    def _delete(self, hosts: list[Host]) -> int:
        platform, items = self.platform, self._stop_ray(hosts)
        for host in hosts:
            del self.hosts[host.uid]
            self.coming.pop(host, None)
            if not self.whole:
                self._withdraw(host.uid)
            if platform.resource_quotas:
                platform.resource_quotas.delete(self.namespace, host.uid)
            if platform.node_pools:
                platform.node_pools.remove(host.uid)
        return items
