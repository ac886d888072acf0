"""What one loop shows of a cluster, and the few things that a return asks of Ray."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from scalegate.autoscaler.caps import Replica

Resources = Mapping[str, float]

BUNDLE = "it holds a bundle of a placement group"


@dataclass(frozen=True, slots=True)
class Host:
    pod: str
    node: str  # Ray's ID
    leaving: bool = False  # its raylet drains, or has exited
    exited: bool = False
    stopping: bool = False  # Ray has asked it to stop if it is still idle
    idle_for: float | None = None  # None while it has work
    used: Resources = field(default_factory=dict)
    free: Resources = field(default_factory=dict)
    has_bundle: bool = False


@dataclass(frozen=True, slots=True)
class Started:
    """A replica that Ray runs on, or has run on."""

    group: str
    hosts: tuple[Host, ...]  # by pod name
    since: float
    liveness_probe: bool = False

    @property
    def name(self) -> str:
        return self.hosts[0].pod

    @property
    def pods(self) -> frozenset[str]:
        return frozenset(host.pod for host in self.hosts)

    @property
    def leaving(self) -> bool:
        return any(host.leaving for host in self.hosts)

    @property
    def stopping(self) -> bool:
        return any(host.stopping for host in self.hosts)

    @property
    def idle_for(self) -> float | None:
        times = [host.idle_for for host in self.hosts if host.idle_for is not None]
        return min(times) if len(times) == len(self.hosts) else None


@dataclass(frozen=True, slots=True)
class Coming:
    """A replica that Ray does not run on yet."""

    replica: Replica
    pods: frozenset[str]
    has_node: bool


@dataclass(frozen=True, slots=True)
class Pool:
    """A worker group. Counts are of replicas."""

    name: str
    priority: int = 0
    resources: Resources = field(default_factory=dict)  # of one host, as the spec gives them
    labels: Mapping[str, str] = field(default_factory=dict)
    hosts: int = 1
    min_replicas: int = 0
    max_replicas: int = 0
    idle_timeout: float = 60
    room: int | None = None  # in all. None without a valid record
    allow: int | None = None  # in all, a probe included. None without a gate
    probe: bool = False
    running: tuple[Started, ...] = ()  # oldest first
    coming: tuple[Coming, ...] = ()  # the furthest along first, without those that this loop withdraws
    leaving: tuple[Started, ...] = ()
    # Those that have pods or are asked for, and are not leaving. Ray forgets a withdrawn replica before
    # KubeRay deletes it, and a restarted autoscaler learns of a new one only from its pod.
    on_cluster: int = 0
    withdraws: bool = False  # fallback withdraws one of its replicas in this loop

    @property
    def replicas(self) -> int:
        return len(self.running) + len(self.coming)


@dataclass(frozen=True, slots=True)
class Look:
    now: float  # by the wall clock, since times are written down and compared with those of pods
    pools: Mapping[str, Pool]
    # Whether pending demand or a `request_resources` would make Ray launch a node if these pods were gone.
    needs: Callable[[Collection[str]], bool]
    launching: frozenset[str] = frozenset()  # the groups that Ray launches in, in this loop
    asked: frozenset[str] = frozenset()  # the resources that pending demand names
    selects: bool = False  # some of it has a label selector
    requested: bool = False  # a `request_resources` stands
    checked: bool = False  # see `Room.checked`

    def started(self, pod: str) -> Started | None:
        replicas = (each for pool in self.pools.values() for each in (*pool.running, *pool.leaving))
        return next((each for each in replicas if pod in each.pods), None)


class Nodes(Protocol):
    """Ray's nodes, by their IDs. A reason names work that would not leave a draining node by itself."""

    def actors(self) -> Mapping[str, str]:
        """A reason for each node that an actor or a bundle holds."""

    def processes(self, node: str) -> str:
        """A reason that only the node itself knows, or nothing."""

    def drain(self, node: str) -> None:
        """With no deadline. It cannot be undone."""


class KnownNodes(Nodes, Protocol):
    """The dead ones too, which GCS remembers."""

    def was_drained(self, node: str) -> bool:
        """Whether a dead node has left after a drain, and was not lost."""
