"""What a simulation plays: the rows of a trace, or the steps of a scenario.

Times are seconds from the start. An object is named by its namespace and name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from scalegate.explain.plan.quota_changes import Setting
from scalegate.model.parsing import Key

Strategy = Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Items:
    """Equal pieces of Ray work. With no resources they are drivers, which only keep a cluster from idling."""

    count: int
    resources: Mapping[str, float]  # of one item, in Ray's names: CPU, GPU, memory
    labels: Mapping[str, str] = field(default_factory=dict)  # Ray's label selector
    tasks: bool = False  # a stream of short tasks, which follows its worker when that moves back
    gang: Strategy | None = None  # one placement group, whose items start together or not at all


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    """Work that comes to a RayCluster of the manifests."""

    at: float
    cluster: Key
    items: Items
    duration: float  # of each item, once it is placed


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """Work that a job asks for later."""

    after: float  # since its head was first up
    items: Items
    duration: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A new RayJob, made from one of the manifests. It ends, with its cluster, when its items have run."""

    at: float
    manifest: Key
    items: Items  # with a count of 0, the job runs for `duration` once its cluster is up
    duration: float
    more: tuple[Part, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Life:
    """A cluster that has such rows exists only during them, and for as long as it has work."""

    at: float
    cluster: Key
    duration: float


@dataclass(frozen=True, slots=True, kw_only=True)
class QuotaChange:
    """It leaves alone the figures that the variant sets."""

    at: float
    settings: tuple[Setting, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Pods:
    """One Workload that is not Ray's. Its pods are admitted together."""

    queue: Key  # a LocalQueue
    count: int
    requests: Mapping[str, int]  # of one pod, in Kubernetes' names and Kueue's units
    priority: int = 0
    flavor: str | None = None  # the only one that it may use


@dataclass(frozen=True, slots=True, kw_only=True)
class OtherWork:
    at: float
    pods: Pods
    duration: float
    name: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    """A time in which a recording saw nothing. It changes nothing in the replay."""

    at: float
    duration: float


Row = Demand | Job | Life | QuotaChange | OtherWork | Gap


@dataclass(frozen=True, slots=True, kw_only=True)
class SetQuota:
    settings: tuple[Setting, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class SetNodes:
    """All the nodes that a flavor has from now on. Until then it has as many as are needed."""

    flavor: str
    count: int
    allocatable: Mapping[str, int] | None = None  # in Kueue's units; None holds one pod of any size


@dataclass(frozen=True, slots=True, kw_only=True)
class SetResourceQuota:
    """Limits to add to a ResourceQuota of the manifests, or to a new one."""

    quota: Key
    hard: Mapping[str, str]  # as in its spec


@dataclass(frozen=True, slots=True, kw_only=True)
class SetNeighbour:
    """`pods.count` pods from now on, each a Workload of its own. The newest leave first."""

    name: str
    pods: Pods


@dataclass(frozen=True, slots=True, kw_only=True)
class SetDriver:
    cluster: Key
    connected: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class SetDemand:
    """`items.count` items from now on, which never end by themselves. The newest leave first."""

    cluster: Key
    name: str
    items: Items


Change = SetQuota | SetNodes | SetResourceQuota | SetNeighbour | SetDriver | SetDemand


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """It makes its changes, and runs until nothing more happens soon, but for at least `hold` seconds."""

    name: str
    changes: tuple[Change, ...] = ()
    hold: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Load:
    """Either rows, in any order, or steps. The RayClusters and RayServices are created at the start."""

    rows: tuple[Row, ...] = ()
    steps: tuple[Step, ...] = ()
    jobs: tuple[Key, ...] = ()  # RayJobs of the manifests that run throughout; steps name them as clusters
