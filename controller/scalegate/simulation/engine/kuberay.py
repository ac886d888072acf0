"""A RayCluster as KubeRay and Kueue treat it: created, scaled, preempted, suspended and deleted."""

from collections.abc import Iterable, Mapping
from enum import Enum

from scalegate.contract.gates import Gate
from scalegate.contract.room import Room
from scalegate.contract.status import AutoscalerStatus
from scalegate.quota.pod_sets import pod_sets
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.node_types import NodeType
from scalegate.simulation.engine.platform import Platform, scarcest_first
from scalegate.simulation.engine.pods import ClusterPods
from scalegate.simulation.engine.records import Host, Replica
from scalegate.simulation.kueue import Admitted, Evicted


class Life(Enum):
    DELETED = "deleted"
    SUSPENDED = "suspended"
    QUEUED = "queued"  # Kueue holds it as a whole, so it has no pods
    UP = "running"


class RayCluster(ClusterPods):
    def __init__(self, platform: Platform, blueprint: Blueprint, suffix: str = "") -> None:
        super().__init__(platform, blueprint, suffix)
        self.life = Life.DELETED
        self.created = 0.0
        self.size: dict[str, int] = {}  # the replicas that it starts with, by group
        # What the two halves of scalegate tell each other.
        self.gates: Mapping[str, Gate] = {}
        self.room: Room | None = None
        self.status: AutoscalerStatus | None = None  # the part about idleness
        self.wants: tuple[tuple[str, int], ...] = ()  # see `AutoscalerStatus.wants`

    def start(self) -> None:
        """Creates it from its manifest, or resumes it."""
        platform, blueprint = self.platform, self.blueprint
        if self.life is Life.DELETED:
            self.created = platform.agenda.now
            self.size = {group.name: group.starting_replicas for group in blueprint.cluster.groups}
        self.life = Life.QUEUED
        if self.whole:
            fallbacks = [each.pod_set for each in self.replicas if each.is_fallback]
            sets = pod_sets(blueprint.cluster, self.size)
            self._submit(self.uid, blueprint.kind, "", sets, blueprint.priority, fallbacks)
        else:
            self._come_up()
        self.reshape()

    def stop(self, life: Life) -> None:
        self._go_down()
        self.life = life
        self._withdraw(self.uid)

    def rearrange(self, replicas: Mapping[str, int]) -> None:
        """While it is queued."""
        self.size = dict(replicas)
        counts = {each.pod_set: replicas[each.name] * each.pool.hosts for each in self.replicas}
        self.platform.kueue.resize(self.uid, counts, self.platform.agenda.now)

    def scale(self, launches: Mapping[NodeType, int], removals: Iterable[Replica]) -> None:
        """One patch by the autoscaler, in replicas. Work on those that go waits again."""
        for replica in removals:
            self._delete(replica)
            self.replicas[replica[0].type].remove(replica)
        for node_type, count in launches.items():
            self.replicas[node_type] += [self._new_replica(node_type) for _ in range(count)]
        if self.whole:
            counts = {
                each.pod_set: len(replicas) * each.pool.hosts for each, replicas in self.replicas.items()
            }
            self.platform.kueue.resize(self.uid, counts, self.platform.agenda.now)
        self.create_pods()
        self.reshape()

    def admitted(self, news: Admitted) -> None:
        self.reshape()
        self.nudge()
        if self.status:  # an idle cluster is not suspended while a slice waits
            self.touch()
        if host := self.hosts.get(news.uid):
            self._let_in([host], scarcest_first(news.flavors["main"]))
        elif self.whole:
            if self.life is Life.QUEUED or not self._flavors:
                self._flavors = {name: scarcest_first(flavors) for name, flavors in news.flavors.items()}
            if self.life is Life.QUEUED:
                self._come_up()
            else:
                self._ungate()

    def evicted(self, news: Evicted) -> int:
        self.touch()
        self.reshape()
        if host := self.hosts.get(news.uid):
            return self._replace(host)
        if news.runs_on or not self.whole:
            self._flavors = {}
            return 0
        first_size, gates, items = self.size, self.gates, self._go_down()
        self.life = Life.QUEUED
        if self.blueprint.kind == "RayJob":  # KubeRay makes it a new cluster, from its own spec
            self.rearrange(first_size)
        else:  # the gates stand on the RayCluster, so its next autoscaler finds them
            self.gates = gates
        return items

    def _come_up(self) -> None:
        self.life = Life.UP
        (self.head,) = self._new_replica(self.blueprint.node_types.head)
        for node_type, replicas in self.replicas.items():
            replicas += [self._new_replica(node_type) for _ in range(self.size[node_type.name])]
        self.create_pods()

    def _go_down(self) -> int:
        items = self._delete(list(self.hosts.values()))
        if self.life is Life.UP:
            self.size = {node_type.name: len(replicas) for node_type, replicas in self.replicas.items()}
        self.replicas = {node_type: [] for node_type in self.replicas}
        self.head = self.refusal = self.room = self.status = None
        self.gates, self.wants = {}, ()
        self.touch()
        self.reshape()
        return items

    def _replace(self, host: Host) -> int:
        """KubeRay makes a whole new replica when one of its pods is gone."""
        if host is self.head:
            items = self._delete([host])
            (self.head,) = self._new_replica(host.type)
        else:
            replicas = self.replicas[host.type]
            old = next(each for each in replicas if host in each)
            items = self._delete(old)
            replicas.remove(old)
            replicas.append(self._new_replica(host.type))
        self.create_pods()
        self.work.place()
        return items
