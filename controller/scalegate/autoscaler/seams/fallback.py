"""Fits fallback into one of Ray's `Autoscaler` objects."""

from dataclasses import fields
from typing import Any

from ray.autoscaler.v2.scheduler import SchedulingRequest

from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.gate_poller import GatePoller
from scalegate.autoscaler.observer import Observer
from scalegate.autoscaler.returns.pace import Pace
from scalegate.autoscaler.returns.records import KnownNodes
from scalegate.autoscaler.seams import launch_limit, placement
from scalegate.autoscaler.seams.instances import fail_launches
from scalegate.autoscaler.seams.loop import StateTap
from scalegate.autoscaler.seams.provider import WithdrawingProvider
from scalegate.autoscaler.seams.returns import ReturnHooks
from scalegate.autoscaler.seams.scheduler import FallbackScheduler

_REQUEST_FIELDS = {"current_instances", "node_type_configs", "cloud_resource_availabilities"}


class FallbackHooks:
    """Raises on a Ray without the seams, and has then changed nothing."""

    def __init__(
        self,
        autoscaler: Any,
        name: str,
        tap: StateTap,
        poller: GatePoller,
        clock: Clock,
        warnings: Warnings,
        pace: Pace | None = None,
        nodes: KnownNodes | None = None,
    ) -> None:
        if missing := _REQUEST_FIELDS - {each.name for each in fields(SchedulingRequest)}:
            raise AttributeError(f"SchedulingRequest has no {', '.join(sorted(missing))}")
        self._provider = WithdrawingProvider(
            autoscaler._cloud_instance_provider, name, tap, poller, clock, warnings, nodes
        )
        observer = Observer(clock, warnings)
        pace = pace or Pace(self._provider.api, name, clock)
        self.returns = ReturnHooks(self._provider, pace, clock, warnings)
        self._scheduler = FallbackScheduler(
            autoscaler._scheduler, self._provider, observer, poller, warnings, self.returns
        )
        self._instance_manager = autoscaler._instance_manager
        placement.install()
        launch_limit.install()
        self._provider.install()
        autoscaler._scheduler = self._scheduler

    @property
    def state(self) -> str:
        return self._scheduler.state

    def end_loop(self) -> None:
        launch_limit.hosts.set(None)
        launch_limit.exempt.set(frozenset())
        podless, self._scheduler.podless = self._scheduler.podless, set()
        try:
            fail_launches(self._instance_manager, podless)
        finally:
            self._provider.flush()
