"""The result JSON. It is a stored format: within a version, fields may be added but never change.

Times are seconds since the first step began. Names are those of the user's manifests.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

State = Literal["running", "queued", "suspended", "deleted"]


class Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)


class GroupState(Record):
    """In replicas."""

    wanted: int = 0
    running: int = 0
    queued: int = 0  # held back by Kueue
    unschedulable: int = 0  # admitted, with no node
    allow: int | None = None  # while gated, like the next
    reason: str | None = None


class ClusterState(Record):
    state: State
    demand: int  # actors and bundles, like the next
    waiting: int
    groups: dict[str, GroupState]


class Slot(Record):
    queue: str
    flavor: str
    resource: str

    @property
    def key(self) -> tuple[str, str, str]:
        return self.queue, self.flavor, self.resource


class QuotaState(Slot):
    """In cores, bytes or devices."""

    nominal: float
    used: float  # above `nominal` while the queue borrows
    excess: float = 0  # the part of that which neither its cohort nor its borrowing limit allows


class Sample(Record):
    """It holds until the next one."""

    at: float
    clusters: dict[str, ClusterState]
    quota: list[QuotaState]

    @property
    def waiting(self) -> int:
        return sum(cluster.waiting for cluster in self.clusters.values())


class StepRecord(Record):
    name: str
    changes: list[str]
    start: float
    end: float


class Outcome(Record):
    """Where one step ended in one variant."""

    settled: bool
    time_to_capacity: float | None  # 0 if no work waited, None if some still does
    clusters: dict[str, ClusterState]
    preemptions: dict[str, int] | None = None  # in this step, by cluster or neighbour; None in older results


class Unused(Slot):
    nominal_seconds: float
    unused_seconds: float
    unused_while_waiting_seconds: float


class Excess(Slot):
    """A queue has used more than its quota allows."""

    most: float
    seconds: float


class Measures(Record):
    time_to_capacity: float | None  # the longest of any step
    waiting_seconds: float
    replica_seconds: float
    fallback_replica_seconds: float
    unused_quota: list[Unused]
    preemptions: int | None = None  # None in older results
    excess: list[Excess] = []


class VariantRecord(Record):
    name: str
    scalegate: bool
    changes: list[str]
    measures: Measures
    outcomes: list[Outcome]  # one for each step
    samples: list[Sample]


class Result(Record):
    api_version: Literal["scalegate.dev/v1"] = "scalegate.dev/v1"
    kind: Literal["ExperimentResult"] = "ExperimentResult"
    title: str
    started_at: str
    seconds: float
    versions: dict[str, str]
    timers: dict[str, float]
    notes: list[str]
    priorities: dict[str, dict[str, int]]  # by cluster and group
    steps: list[StepRecord]
    variants: list[VariantRecord]

    def to_json(self) -> str:
        return f"{self.model_dump_json(by_alias=True, indent=1)}\n"
