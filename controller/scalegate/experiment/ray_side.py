"""Ray's side of one cluster: its work, its autoscaler, and the extension's idle reports."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from scalegate.autoscaler.idle import records
from scalegate.autoscaler.idle.reporter import Reporter
from scalegate.autoscaler.seams.gcs import Gcs
from scalegate.autoscaler.seams.loop import resource_state
from scalegate.contract.fields import Json
from scalegate.contract.status import ACTIVE
from scalegate.experiment.scenario import Demand, Variant
from scalegate.experiment.standin import StandIn
from scalegate.experiment.standin_gcs import Bundle
from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import RAY_CLUSTER


class _ScriptedTables(Gcs):
    """The idle logic reads the stand-in's resource state as it does Ray's. The steps make the tables."""

    def __init__(self, tables: Callable[[], records.Tables], interval: float) -> None:
        super().__init__("")
        self._tables = tables
        self._interval = interval

    def tables(self) -> records.Tables:
        return self._tables()

    def loop_interval(self) -> float:
        return self._interval


class RaySide:
    """The autoscaler lives as long as the head pod. The work outlives it, and waits for the next."""

    def __init__(self, client: Client, variant: Variant, interval: float) -> None:
        self.driver = False
        self._client = client
        self._variant = variant
        self._interval = interval
        self._demands: dict[str, Demand] = {}
        self._gcs = _ScriptedTables(self._tables, interval)
        self._stand_in: StandIn | None = None
        self._reporter: Reporter | None = None
        self._reported_at = -math.inf
        self._head: str | None = None
        self._running: frozenset[str] = frozenset()

    @property
    def demand(self) -> int:
        return sum(each.count for each in self._demands.values())

    @property
    def waiting(self) -> int:
        return self._stand_in.gcs.snapshot().pending if self._stand_in else self.demand

    @property
    def infeasible(self) -> int:
        return self._stand_in.gcs.snapshot().infeasible if self._stand_in else 0

    @property
    def loops(self) -> int | None:
        return self._stand_in.loops if self._stand_in else None

    @property
    def workers(self) -> int:
        """Live nodes. One that Ray has drained still has its pod for a moment."""
        return sum(self._stand_in.gcs.snapshot().nodes.values()) if self._stand_in else 0

    def idle_groups(self) -> set[str]:
        nodes = self._gcs.load(self._state()).nodes if self._stand_in else ()
        return {node.group for node in nodes if node.status == records.IDLE}

    def set_demand(self, demand: Demand) -> None:
        self._demands[demand.name] = demand
        if self._stand_in is None:
            return
        bundle = Bundle(demand.resources or {}, demand.labels or {})
        if demand.placement_group:
            bundles = [bundle] * demand.count
            self._stand_in.gcs.set_placement_group(bundles, demand.placement_group, name=demand.name)
        elif demand.tasks:
            self._stand_in.gcs.set_tasks(demand.count, bundle, name=demand.name)
        else:
            self._stand_in.gcs.set_actors(demand.count, bundle, name=demand.name)

    def follow(self, cluster: Json, head: str | None, running: frozenset[str]) -> None:
        """`head` and `running` are the UIDs of pods that run."""
        if head != self._head:
            self.stop()
            if head:
                self._start(cluster["metadata"]["namespace"], cluster["metadata"]["name"])
        if self._stand_in and running != self._running:
            with contextlib.suppress(ApiError):
                self._stand_in.snapshot()  # a node joins Ray at once, not at the autoscaler's next loop
        self._head, self._running = head, running

    def report(self, cluster: Json) -> None:
        if self._reporter and time.monotonic() - self._reported_at >= self._interval:
            self._reported_at = time.monotonic()
            loop = self._stand_in and self._stand_in.loop
            self._reporter.report(cluster, ACTIVE, self._state(), loop.returns if loop else None)

    def stop(self) -> None:
        if self._stand_in:
            self._stand_in.stop()
        self._stand_in = self._reporter = None

    def _start(self, namespace: str, name: str) -> None:
        client, variant = self._client, self._variant
        self._stand_in = StandIn(
            client,
            namespace,
            name,
            interval=self._interval,
            extension=variant.scalegate,
            allocate_timeout=variant.allocate_timeout,
        )
        for demand in self._demands.values():
            self.set_demand(demand)
        self._stand_in.start()
        if variant.scalegate:
            self._reporter = Reporter(
                "", lambda body: client.patch(RAY_CLUSTER, namespace, name, body), connect=lambda _: self._gcs
            )

    def _state(self) -> Any:
        assert self._stand_in
        return resource_state(self._stand_in.gcs.get_cluster_resource_state())

    def _tables(self) -> records.Tables:
        return records.Tables(drivers=(records.Driver("01000000"),) if self.driver else ())
