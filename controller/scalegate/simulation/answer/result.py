"""The answer as JSON. It is a stored format: within a version, fields may be added but never change."""

from typing import Any, Literal

from scalegate.experiment.result import ClusterState, Record

# By flavor and resource, in Kubernetes' names. An hour is one of a core, a device or a GiB.
Hours = dict[str, dict[str, float]]


class Waits(Record):
    """Over items. One that never ran counts as waiting until the period ends."""

    mean: float = 0
    p50: float = 0
    p95: float = 0
    max: float = 0


class Figures(Record):
    """Of a whole variant, or of one of its queues or flavors."""

    items: int
    never_ran: int
    wait_seconds: Waits
    resource_hours: Hours
    fallback_hours: Hours  # the part of them in groups below their cluster's first choice
    quota_hours: Hours  # nominal quota
    unused_hours: Hours
    preemptions: int
    cost: float | None  # None without prices, like the next
    unused_cost: float | None  # the part of it that paid for unused quota


class StepOutcome(Record):
    name: str
    clusters: dict[str, ClusterState]


class _Variant(Record):
    name: str
    scalegate: bool
    changes: list[str]


class VariantResult(Figures, _Variant):
    returns: int
    idle_endings: int
    gates_raised: dict[str, int]  # by reason
    queues: dict[str, Figures]
    flavors: dict[str, Figures]
    outcomes: list[StepOutcome]  # for each step of a scenario


class Gap(Record):
    start: float
    end: float


class Result(Record):
    api_version: Literal["scalegate.dev/v1"] = "scalegate.dev/v1"
    kind: Literal["SimulationResult"] = "SimulationResult"
    title: str
    started_at: str | None  # None unless the trace has dates
    seconds: float  # the period over which every variant is measured
    pod_start_seconds: float
    currency: str
    gaps: list[Gap]
    notes: list[str]  # about the input and the model
    warnings: list[str]  # what makes a figure mislead
    variants: list[VariantResult]

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
