"""Notices as log lines and as Events on the RayCluster. Best effort: nothing waits for one."""

import asyncio
import hashlib
import logging
import socket
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from enum import StrEnum

from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import EVENT, RAY_CLUSTER
from scalegate.model.clusters import Cluster
from scalegate.operator.event_limits import Buckets, FairQueue
from scalegate.policy import notices
from scalegate.policy.notices import Notice

log = logging.getLogger(__name__)

_NOTE_BYTES = 1024
_BACKLOG = 2000
# For each cluster and reason, so that a flood of one reason does not hide that the cluster was ended.
_BURST, _REFILL_SECONDS = 20, 10.0
_WARN_EVERY = 60.0


class Dropped(StrEnum):
    RATE_LIMIT = "rate_limit"
    BACKLOG = "backlog"
    API_ERROR = "api_error"


class Events:
    def __init__(
        self, client: Client, dry_run: bool, on_drop: Callable[[Dropped], None] = lambda why: None
    ) -> None:
        self._client = client
        self._dry_run = dry_run
        self._on_drop = on_drop
        self._allowed = Buckets(_BURST, _REFILL_SECONDS)
        self._warnings = Buckets(1, _WARN_EVERY)
        self._backlog: FairQueue[tuple[Cluster, Notice, str]] = FairQueue(_BACKLOG)
        self._told: dict[str, set[object]] = {}

    def tell(self, cluster: Cluster, notice: Notice, occasion: str = "") -> None:
        """The Event's name comes from the arguments, so the server drops a repeat, across restarts too."""
        extra = {"cluster": f"{cluster.namespace}/{cluster.name}", "reason": notice.reason}
        now = time.monotonic()
        if not self._allowed.take((cluster.uid, notice.reason), now):
            self._on_drop(Dropped.RATE_LIMIT)
            if self._warnings.take(cluster.uid, now):
                log.warning("too many Events for this cluster; some are dropped", extra=extra)
            return
        level = logging.WARNING if notice.type == "Warning" else logging.INFO
        log.log(level, "%s", notice.note, extra=extra | ({"dryRun": True} if self._dry_run else {}))
        if not self._dry_run and not self._backlog.put(cluster.namespace, (cluster, notice, occasion)):
            self._on_drop(Dropped.BACKLOG)

    def standing(self, cluster: Cluster, current: Iterable[Notice]) -> None:
        """Tells of each condition once for as long as it lasts, however Kueue rewords it."""
        keyed = {
            each if each.reason == notices.INVALID_VALUE else (each.reason, each.about): each
            for each in current
        }
        told = self._told.pop(cluster.uid, set())
        for key, notice in keyed.items():
            if key not in told:
                expiry = cluster.autoscaler.expired_at if cluster.autoscaler else None
                self.tell(cluster, notice, str(expiry) if notice.reason == notices.IDLE_EXPIRED else "")
        if keyed:
            self._told[cluster.uid] = set(keyed)

    def forget(self, uid: str) -> None:
        self._told.pop(uid, None)

    async def post_forever(self) -> None:
        while True:
            cluster, notice, occasion = await self._backlog.get()
            try:
                await asyncio.to_thread(self._client.create, EVENT, _event(cluster, notice, occasion))
            except ApiError as error:
                if error.status != 409:
                    self._on_drop(Dropped.API_ERROR)
                    log.warning("an Event was not recorded: %s", error)


def _event(cluster: Cluster, notice: Notice, occasion: str) -> dict[str, object]:
    digest = hashlib.sha256(f"{cluster.uid} {notice} {occasion}".encode()).hexdigest()[:16]
    parent = None if cluster.exists else cluster.parent  # a stand-in has its name
    return {
        "apiVersion": EVENT.api_version,
        "kind": EVENT.name,
        "metadata": {"namespace": cluster.namespace, "name": f"{cluster.name[:200].rstrip('.-')}.{digest}"},
        "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "type": notice.type,
        "reason": notice.reason,
        "action": "Reconcile",
        "note": notice.note.encode(errors="replace")[:_NOTE_BYTES].decode(errors="ignore"),
        "regarding": {
            "apiVersion": RAY_CLUSTER.api_version,
            "kind": parent.kind if parent else RAY_CLUSTER.name,
            "namespace": cluster.namespace,
            "name": cluster.name,
            "uid": parent.uid if parent else cluster.uid,
        },
        "reportingController": "scalegate.dev/controller",
        "reportingInstance": socket.gethostname()[:128],
    }
