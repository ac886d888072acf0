"""The work that is still open. It is saved with the trace, and a restarted recorder carries on from it."""

from dataclasses import dataclass, field

from scalegate.model.queues import Quota


@dataclass(slots=True, kw_only=True)
class Group:
    offers: dict[str, int]  # what Ray sees in one pod
    labels: dict[str, str]
    priority: int
    idle_timeout: float
    held_back: bool  # it is gated, or at maxReplicas


@dataclass(slots=True, kw_only=True)
class Worker:
    """One pod, and the demand that it stands for."""

    name: str
    group: str
    replica: str
    created: float
    submitted: float  # earlier than `created` when it took over another pod's demand
    ready: float | None = None
    ended: float | None = None
    scaled_down: bool = False  # Ray's autoscaler removed it
    ran_before: float = 0.0  # seconds, on the pods whose demand it took over
    stands_in_for: list[str] = field(default_factory=list)  # groups that its demand was first meant for
    taken_over: int = 0  # how much of its main resource is for the demand of other pods
    handed_on: int = 0  # how much of its main resource other pods have taken over
    awaited_until: float = 0.0  # its demand may come back in a pod created before this
    moved: bool = False  # its demand has moved back from a lower group
    speculative: bool = False  # a probe or a replacement, for which no demand asked


@dataclass(slots=True, kw_only=True)
class Move:
    to: str
    began: float
    ended: float | None = None  # when the drain began, or the move was given up
    given_up: bool = False


@dataclass(slots=True, kw_only=True)
class Cluster:
    """A RayCluster. Its pods can be seen before it is."""

    created: float
    subject: str = ""  # its own UID, or that of its RayJob or RayService
    manifest: str = ""  # the subject's
    of_job: bool = False
    groups: dict[str, Group] = field(default_factory=dict)  # none unless it autoscales
    probing: list[str] = field(default_factory=list)  # groups that may try one replica past their gate
    borrows_last: bool = False
    suspended: bool = False
    put_aside: bool = False  # suspended, and not waiting for quota
    deactivated: bool = False  # its Workload is
    head_ready: float | None = None
    busy_since: float | None = None
    ended: float | None = None
    workers: dict[str, Worker] = field(default_factory=dict)  # by UID
    moves: dict[str, Move] = field(default_factory=dict)  # by the name of the old pod


@dataclass(slots=True, kw_only=True)
class Subject:
    """What a user has made: a RayCluster, RayJob or RayService."""

    kind: str
    manifest: str  # NAMESPACE/NAME
    submitted: float
    # For a RayJob, which gets a new RayCluster for each attempt.
    attempt: str = ""
    started: float | None = None


@dataclass(slots=True, kw_only=True)
class Pods:
    count: int
    requests: dict[str, int]  # of one pod, in Kueue's units
    flavor: str


@dataclass(slots=True, kw_only=True)
class OtherWork:
    """A Workload that is not Ray's."""

    name: str
    queue: str
    submitted: float
    priority: int = 0
    pod_sets: dict[str, Pods] = field(default_factory=dict)
    admitted: float | None = None
    ran_before: float = 0.0


@dataclass(slots=True, kw_only=True)
class Quotas:
    """Those of a ClusterQueue or a Cohort, by FLAVOR/RESOURCE."""

    uid: str
    first: dict[str, Quota] = field(default_factory=dict)  # as the manifest has them
    latest: dict[str, Quota] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class Gap:
    since: float
    reason: str
    kinds: dict[str, float] = field(default_factory=dict)  # those that are still unseen, and since when


@dataclass(slots=True, kw_only=True)
class State:
    started: float
    until: float
    gap: Gap | None = None
    subjects: dict[str, Subject] = field(default_factory=dict)  # these three by UID
    clusters: dict[str, Cluster] = field(default_factory=dict)
    others: dict[str, OtherWork] = field(default_factory=dict)
    quotas: dict[str, Quotas] = field(default_factory=dict)  # by KIND/NAME
    # By kind, the newest creation time from before a gap. What is newer has no row yet, even if it has ended.
    newest: dict[str, float] = field(default_factory=dict)
    pod_starts: int = 0
    pod_start_seconds: float = 0.0

    def within(self, moment: float) -> float:
        """What began before the recording counts from its start."""
        return max(moment, self.started)

    def submitted(self, created: float, running: bool) -> float:
        """Work that was waiting at the start comes after the work that it was waiting for."""
        return created if created >= self.started else self.started + (0 if running else 1)
