"""What happened in one variant. Times are seconds from the start, and amounts are in Kueue's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scalegate.experiment.result import ClusterState

Account = tuple[str, str, str]  # a ClusterQueue, a flavor and a resource
# Each value holds from its time until the next one, and the last until the end. Before the first it is 0.
Series = Sequence[tuple[float, int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """Items of one row that started together in one place. If interrupted, they go on in another run."""

    row: int  # its index in `Load.rows`, or -1 for the work of a step
    cluster: str  # namespace/name of the RayCluster or RayJob manifest; for other work, its name
    queue: str  # the ClusterQueue; empty outside Kueue, like the next
    flavor: str  # of the scarcest resource that its pod holds
    group: str  # the worker group; empty on the head and for other work
    fallback: bool  # a group of higher priority could have run it
    count: int
    start: float
    end: float
    waited: float  # by each item until `start`, with its waits before earlier runs
    interrupted: bool  # by a preemption or a move back, so count waits only where this is False


@dataclass(frozen=True, slots=True, kw_only=True)
class NeverRan:
    """Items that still waited when nothing more could happen."""

    row: int
    cluster: str
    queue: str
    count: int
    submitted: float
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Preemption:
    at: float
    victim: str  # kind and name
    victim_queue: str
    preemptor: str
    preemptor_queue: str
    usage: Mapping[tuple[str, str], int]  # what the victim held, by flavor and resource
    items: int  # that were running


@dataclass(frozen=True, slots=True, kw_only=True)
class Return:
    """One replica that has moved back."""

    at: float
    cluster: str
    queue: str
    source: str  # worker groups
    target: str


@dataclass(frozen=True, slots=True, kw_only=True)
class IdleEnding:
    at: float
    cluster: str
    queue: str
    action: str  # delete or suspend


@dataclass(frozen=True, slots=True, kw_only=True)
class StepEnd:
    name: str
    start: float
    end: float
    clusters: Mapping[str, ClusterState]  # by namespace/name


@dataclass(frozen=True, slots=True, kw_only=True)
class History:
    variant: str
    # When the last item had run and its idle workers had left, or the last step had ended. After rows, the
    # idle endings that were still to come are played too, so each series' last value holds for ever.
    end: float
    runs: Sequence[Run]
    never_ran: Sequence[NeverRan]
    usage: Mapping[Account, Series]  # the quota that is reserved
    fallback_usage: Mapping[Account, Series]  # the part of it in groups below their cluster's first choice
    nominal: Mapping[Account, Series]  # a Cohort's own quota stands under cohort/NAME
    waiting: Mapping[str, Series]  # items, by ClusterQueue
    preemptions: Sequence[Preemption]
    returns: Sequence[Return]
    idle_endings: Sequence[IdleEnding]
    gates_raised: Mapping[str, int]  # by reason
    steps: Sequence[StepEnd]
    notes: Sequence[str]  # what the manifests use and the model leaves out
    warnings: Sequence[str] = ()  # what makes the figures mislead
