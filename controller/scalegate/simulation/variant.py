"""One way to set up the manifests, under which a load is played."""

from dataclasses import dataclass
from typing import Literal

from scalegate.simulation.load import SetNodes, SetQuota, SetResourceQuota


@dataclass(frozen=True, slots=True, kw_only=True)
class Timers:
    """In seconds. None leaves the manifests' or the controller's value."""

    pod_start: float = 30.0  # from when a pod has its node until Ray runs on it
    autoscaler_interval: float = 5.0
    idle_timeout: float | None = None
    idle_termination: float | None = None
    idle_grace: float = 30.0
    unschedulable_after: float | None = None
    steady_room: float | None = None
    retry_after: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Variant:
    name: str
    scalegate: bool = True  # False is stock Ray, with no controller
    changes: tuple[SetQuota | SetNodes | SetResourceQuota, ...] = ()  # made before the start
    allocate_timeout: float | None = None  # None is Ray's hour
    # For all clusters, in place of their own annotations.
    return_after: float | None = None
    borrowing: Literal["allow", "last"] | None = None
    timers: Timers = Timers()
