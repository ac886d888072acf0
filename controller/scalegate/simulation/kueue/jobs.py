"""What is handed to Kueue, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass

from scalegate.model.parsing import Key
from scalegate.model.workloads import PodSet


@dataclass(frozen=True, slots=True)
class Job:
    """The owner of a Workload: a RayCluster, a RayJob, a Pod in pod mode, or work that is not Ray's."""

    uid: str
    kind: str
    namespace: str
    name: str
    local_queue: Key
    pod_sets: tuple[PodSet, ...]
    priority: int = 0
    elastic: bool = False


@dataclass(frozen=True, slots=True)
class Admitted:
    uid: str  # the job's
    counts: Mapping[str, int]  # the pods that may run, by pod set
    flavors: Mapping[str, Mapping[str, str]]  # by pod set, then by resource


@dataclass(frozen=True, slots=True)
class Evicted:
    """The job's quota is free. A Pod is forgotten, and any other job waits again at its latest size."""

    uid: str
    reason: str  # Kueue's: Preempted, ClusterQueueStopped or LocalQueueStopped
    by: str = ""  # the uid of the job that preempted it
    # Kueue does not suspend an elastic job that has a slice waiting. Its pods go on, charged to nobody.
    runs_on: bool = False
