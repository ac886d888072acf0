"""Writes the replicas of a cluster that cannot start, for `scalegate.dev/on-refusal: fall-back`."""

import asyncio
import logging
import time

from scalegate.contract import names
from scalegate.contract.times import format_time
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Client
from scalegate.operator.events import Events
from scalegate.operator.patches import replicas_patch
from scalegate.operator.store import Store
from scalegate.policy import notices
from scalegate.policy.decide import Decision
from scalegate.policy.notices import Notice
from scalegate.policy.splits import Split, format_replicas

log = logging.getLogger(__name__)

_KINDS = {kind.name: kind for kind in (kinds.RAY_CLUSTER, kinds.RAY_JOB, kinds.RAY_SERVICE)}
_PAUSE, _FORBIDDEN_PAUSE = 1.0, 60.0


class Rearranger:
    def __init__(self, client: Client, store: Store, events: Events, dry_run: bool) -> None:
        self._client = client
        self._store = store
        self._events = events
        self._dry_run = dry_run
        self._busy: dict[str, asyncio.Task[None]] = {}

    def start(self, decision: Decision) -> None:
        uid = decision.cluster.uid
        if decision.split and uid not in self._busy:
            self._busy[uid] = asyncio.create_task(self._rearrange(decision, decision.split))

    async def _rearrange(self, decision: Decision, split: Split) -> None:
        cluster, pause = decision.cluster, _FORBIDDEN_PAUSE if self._dry_run else _PAUSE
        old, new = format_replicas(split.before), format_replicas(split.replicas)
        try:
            if not self._dry_run:
                await self._write(split, decision.replicas_before or old)
            note = f"Kueue refused the cluster as a whole with the replicas {old}, so it now has {new}"
            self._events.tell(cluster, Notice(notices.REARRANGED, note), split.counted.resource_version)
        except ApiError as error:
            if error.status == 403:
                pause = _FORBIDDEN_PAUSE
                note = (
                    f"The cluster would start with the replicas {new}, but the controller may not write "
                    "them. Grant it the right with the chart value onRefusal.jobsAndServices"
                )
                self._events.tell(cluster, Notice(notices.REARRANGING_FORBIDDEN, note))
            elif error.status not in (404, 409, 422):  # otherwise the object has changed meanwhile
                log.warning(
                    "write failed: %s", error, extra={"cluster": f"{cluster.namespace}/{cluster.name}"}
                )
        finally:
            asyncio.get_running_loop().call_later(pause, self._done, cluster.uid)

    async def _write(self, split: Split, replicas_before: str) -> None:
        counted = split.counted
        kind = _KINDS[counted.parent.kind if counted.parent and not counted.exists else "RayCluster"]
        marks = {names.REPLICAS_BEFORE: replicas_before, names.REARRANGED_AT: format_time(time.time())}
        patch = replicas_patch(counted, split.replicas, marks)
        stored = await asyncio.to_thread(self._client.patch, kind, counted.namespace, counted.name, patch)
        self._store.refresh(kind.name, stored)

    def _done(self, uid: str) -> None:
        del self._busy[uid]
        self._store.touch(uid)
