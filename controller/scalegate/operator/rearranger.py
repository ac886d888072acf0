"""Writes the replicas of a cluster that cannot start, for `scalegate.dev/on-refusal: fall-back`."""

import asyncio
import logging
import time

from scalegate.contract import names
from scalegate.contract.times import format_time
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Client
from scalegate.model.clusters import Cluster
from scalegate.operator.events import Events
from scalegate.operator.patches import Patch, replicas_patch
from scalegate.operator.store import Store
from scalegate.policy import notices
from scalegate.policy.decide import Decision
from scalegate.policy.notices import Notice
from scalegate.policy.splits import Split, format_replicas

log = logging.getLogger(__name__)

_KINDS = {kind.name: kind for kind in (kinds.RAY_CLUSTER, kinds.RAY_JOB, kinds.RAY_SERVICE)}
_PAUSE, _FAILED_PAUSE, _FORBIDDEN_PAUSE = 1.0, 10.0, 60.0


class Rearranger:
    def __init__(self, client: Client, store: Store, events: Events, dry_run: bool) -> None:
        self._client = client
        self._store = store
        self._events = events
        self._dry_run = dry_run
        self._busy: dict[str, asyncio.Task[None]] = {}

    def start(self, decision: Decision) -> None:
        uid = decision.cluster.uid
        if (decision.split or decision.resume) and uid not in self._busy:
            self._busy[uid] = asyncio.create_task(self._carry_out(decision))

    async def _carry_out(self, decision: Decision) -> None:
        cluster, pause = decision.cluster, _FORBIDDEN_PAUSE if self._dry_run else _PAUSE
        try:
            if decision.split:
                await self._rearrange(cluster, decision.split)
            else:
                await self._resume(cluster)
        except ApiError as error:
            if error.status == 403:
                pause = _FORBIDDEN_PAUSE
                note = (
                    "The cluster would start with other replicas, but the controller may not write them. "
                    "Grant it the right with the chart value onRefusal.jobsAndServices"
                )
                self._events.tell(cluster, Notice(notices.REARRANGING_FORBIDDEN, note))
            elif not await self._lost_a_race(decision, error):
                pause = _FAILED_PAUSE
                log.warning(
                    "write failed: %s", error, extra={"cluster": f"{cluster.namespace}/{cluster.name}"}
                )
        finally:
            asyncio.get_running_loop().call_later(pause, self._done, cluster.uid)

    async def _lost_a_race(self, decision: Decision, error: ApiError) -> bool:
        """A patch's failed test is a 422, and so is an invalid result. Only the first shows in the view."""
        if error.status not in (404, 409, 422):
            return False
        await asyncio.sleep(_PAUSE)
        view = self._store.view
        current = view.clusters.get(decision.cluster.uid)
        if current and decision.split:
            return view.counted_by_kueue(current).generation != decision.split.counted.generation
        return current is None or current.generation != decision.cluster.generation

    async def _rearrange(self, cluster: Cluster, split: Split) -> None:
        old, new = format_replicas(split.before), format_replicas(split.replicas)
        marks = {names.REPLICAS_BEFORE: split.replaced or old, names.REARRANGED_AT: format_time(time.time())}
        await self._write(split.counted, replicas_patch(split.counted, split.replicas, marks))
        note = f"Kueue refused the cluster as a whole with the replicas {old}, so it now has {new}"
        self._events.tell(cluster, Notice(notices.REARRANGED, note), split.counted.resource_version)

    async def _resume(self, cluster: Cluster) -> None:
        counted = self._store.view.counted_by_kueue(cluster)
        admitted = {group.name: group.replicas for group in counted.groups}
        replicas = {group.name: admitted.get(group.name, 0) for group in cluster.groups}
        resume = {"op": "add", "path": "/spec/suspend", "value": False}
        await self._write(cluster, [*replicas_patch(cluster, replicas, {}), resume])

    async def _write(self, cluster: Cluster, patch: Patch) -> None:
        kind = _KINDS[cluster.parent.kind if cluster.parent and not cluster.exists else "RayCluster"]
        if not self._dry_run:
            stored = await asyncio.to_thread(self._client.patch, kind, cluster.namespace, cluster.name, patch)
            self._store.refresh(kind.name, stored)

    def _done(self, uid: str) -> None:
        del self._busy[uid]
        self._store.touch(uid)
