"""Carries decisions out, one request at a time for each cluster."""

import asyncio
import logging
import random
import time
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

from scalegate.kube.client import ApiError, Client
from scalegate.kube.crd import GateShape
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.model.clusters import Cluster
from scalegate.operator.events import Events
from scalegate.operator.metrics import Metrics
from scalegate.operator.patches import Patch, gate_patch
from scalegate.operator.store import Store
from scalegate.policy.decide import Decision, remember
from scalegate.policy.gates import Step
from scalegate.policy.memory import Memory

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 10.0
_ROUTINE_WRITES = 4  # at once, so that a wave of renewals or clearings never stands before a new gate


def _is_urgent(decision: Decision) -> bool:
    return any(change.step in (Step.RAISED, Step.ADJUSTED) for change in decision.changes)


class Writer:
    def __init__(
        self, client: Client, store: Store, memory: Memory, events: Events, metrics: Metrics, dry_run: bool
    ) -> None:
        self._client = client
        self._store = store
        self._memory = memory
        self._events = events
        self._metrics = metrics
        self._dry_run = dry_run
        self._busy: dict[str, asyncio.Task[None]] = {}
        self.routine = asyncio.Semaphore(_ROUTINE_WRITES)
        self._in_line: set[str] = set()  # the clusters whose routine write has not been sent yet
        self._failures: dict[str, int] = {}

    def write_gates(self, decision: Decision, shape: GateShape, due_since: float) -> None:
        cluster = decision.cluster
        if cluster.uid in self._in_line and _is_urgent(decision):
            self._busy[cluster.uid].cancel()  # its end asks for a new decision
        if cluster.uid in self._busy or cluster.deleting or not cluster.exists:
            return
        if self._dry_run:
            if decision.changes:
                self._store.pretend(replace(cluster, gates=decision.gates))
                self._record(decision, due_since)
            return
        # Only a cluster's own first admission in elastic mode erases priorities that we could have seen.
        endangered = cluster.local_queue and not cluster.parent and not cluster.ignored
        priorities = cluster.unsaved_priorities if endangered else ""
        if patch := gate_patch(cluster, decision.gates, shape, priorities, decision.marks):
            self.start(cluster, self._patch(decision, patch, due_since))

    def is_busy(self, cluster: Cluster) -> bool:
        return cluster.uid in self._busy

    def forget(self, uid: str) -> None:
        self._failures.pop(uid, None)

    async def stop(self) -> None:
        if self._busy:
            await asyncio.wait(self._busy.values(), timeout=3)

    def start(self, cluster: Cluster, write: Coroutine[Any, Any, None]) -> None:
        self._busy[cluster.uid] = asyncio.create_task(self._guarded(cluster, write))

    async def _guarded(self, cluster: Cluster, write: Coroutine[Any, Any, None]) -> None:
        try:
            await write
            self._failures.pop(cluster.uid, None)
        except ApiError as error:
            await self._recover(cluster, error)
        except Exception:  # without the pause, the next decision would repeat it at once
            log.exception("cannot write", extra={"cluster": f"{cluster.namespace}/{cluster.name}"})
            await asyncio.sleep(_LONGEST_PAUSE)
        finally:
            del self._busy[cluster.uid]
            self._in_line.discard(cluster.uid)
            self._store.touch(cluster.uid)

    async def _recover(self, cluster: Cluster, error: ApiError) -> None:
        """The same request is never sent again: the next decision starts from what is there by then."""
        failures = self._failures[cluster.uid] = self._failures.get(cluster.uid, 0) + 1
        raced = error.status in (404, 409, 422)  # a failed JSON patch test is a 422
        if not raced or failures > 3:
            log.warning("write failed: %s", error, extra={"cluster": f"{cluster.namespace}/{cluster.name}"})
        if not raced or failures > 1:
            pause = min(_LONGEST_PAUSE, 0.05 * 2 ** min(failures, 10)) * random.uniform(0.5, 1)
            await asyncio.sleep(error.retry_after + pause)
        current = self._store.view.clusters.get(cluster.uid)
        if raced and current and current.resource_version == cluster.resource_version:
            try:
                fresh = await asyncio.to_thread(
                    self._client.get, RAY_CLUSTER, cluster.namespace, cluster.name
                )
            except ApiError:
                return
            if fresh and fresh["metadata"]["uid"] == cluster.uid:
                self._store.refresh(RAY_CLUSTER.name, fresh)
            else:
                self._store.drop(RAY_CLUSTER.name, cluster.uid)
        if current is None:
            self.forget(cluster.uid)

    async def _patch(self, decision: Decision, patch: Patch, due_since: float) -> None:
        cluster = decision.cluster
        request = partial(self._client.patch, RAY_CLUSTER, cluster.namespace, cluster.name, patch)
        if _is_urgent(decision):
            stored = await asyncio.to_thread(request)
        else:
            self._in_line.add(cluster.uid)
            async with self.routine:
                self._in_line.remove(cluster.uid)
                stored = await asyncio.to_thread(request)
        if stored["metadata"]["resourceVersion"] == cluster.resource_version:
            raise ApiError(500, "the server dropped scaleGate from the patch, so the CRD must have changed")
        self._store.refresh(RAY_CLUSTER.name, stored)
        self._record(decision, due_since)
        for notice in decision.news:
            self._events.tell(cluster, notice, cluster.resource_version)

    def _record(self, decision: Decision, due_since: float) -> None:
        cluster = decision.cluster
        if self._store.view.clusters.get(cluster.uid):
            remember(self._memory, decision)
        self._metrics.count_changes(decision, time.monotonic() - due_since, time.time())
        for change in decision.changes:
            if change.notice:
                self._events.tell(cluster, change.notice, cluster.resource_version)
