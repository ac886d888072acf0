"""Fits fallback into one of Ray's `Autoscaler` objects."""

from dataclasses import fields
from typing import Any

from ray.autoscaler.v2.scheduler import SchedulingRequest

from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.lookout import Lookout
from scalegate.autoscaler.observer import Observer
from scalegate.autoscaler.seams import placement, rationing
from scalegate.autoscaler.seams.loop import StateTap
from scalegate.autoscaler.seams.provider import Provider
from scalegate.autoscaler.seams.scheduler import Scheduler

_REQUEST_FIELDS = {
    "current_instances",
    "node_type_configs",
    "recoverable_resource_availabilities",
    "ippr_specs",
}


class Fallback:
    """Raises on a Ray without the seams, and has then changed nothing."""

    def __init__(
        self, autoscaler: Any, name: str, tap: StateTap, lookout: Lookout, clock: Clock, warnings: Warnings
    ) -> None:
        if missing := _REQUEST_FIELDS - {each.name for each in fields(SchedulingRequest)}:
            raise AttributeError(f"SchedulingRequest has no {', '.join(sorted(missing))}")
        self._provider = Provider(autoscaler._cloud_instance_provider, name, tap, lookout, clock, warnings)
        observer = Observer(clock, warnings)
        self._scheduler = Scheduler(autoscaler._scheduler, self._provider, observer, lookout, warnings)
        placement.install()
        rationing.install()
        self._provider.install()
        autoscaler._scheduler = self._scheduler

    @property
    def state(self) -> str:
        return self._scheduler.state

    def end_loop(self) -> None:
        rationing.hosts.set(None)
        self._provider.flush()
