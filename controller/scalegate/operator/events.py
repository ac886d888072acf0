"""Notices as log lines and as Events on the RayCluster. Best effort: nothing waits for one."""

import asyncio
import hashlib
import logging
import socket
from collections.abc import Iterable
from datetime import UTC, datetime

from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import EVENT, RAY_CLUSTER
from scalegate.model.clusters import Cluster
from scalegate.policy import notices
from scalegate.policy.notices import Notice

log = logging.getLogger(__name__)

_NOTE_BYTES = 1024
_BACKLOG = 2000


class Events:
    def __init__(self, client: Client, dry_run: bool) -> None:
        self._client = client
        self._dry_run = dry_run
        self._backlog: asyncio.Queue[tuple[Cluster, Notice, str]] = asyncio.Queue(_BACKLOG)
        self._told: dict[str, set[object]] = {}

    def tell(self, cluster: Cluster, notice: Notice, occasion: str = "") -> None:
        """The Event's name comes from the arguments, so the server drops a repeat, across restarts too."""
        extra = {"cluster": f"{cluster.namespace}/{cluster.name}", "reason": notice.reason}
        level = logging.WARNING if notice.type == "Warning" else logging.INFO
        log.log(level, "%s", notice.note, extra=extra | ({"dryRun": True} if self._dry_run else {}))
        if not self._dry_run and not self._backlog.full():
            self._backlog.put_nowait((cluster, notice, occasion))

    def standing(self, cluster: Cluster, current: Iterable[Notice]) -> None:
        """Tells of each condition once for as long as it lasts, however Kueue rewords it."""
        keyed = {each if each.reason == notices.INVALID_VALUE else each.reason: each for each in current}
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
                    log.warning("an Event was not recorded: %s", error)


def _event(cluster: Cluster, notice: Notice, occasion: str) -> dict[str, object]:
    digest = hashlib.sha256(f"{cluster.uid} {notice} {occasion}".encode()).hexdigest()[:16]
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
            "kind": RAY_CLUSTER.name,
            "namespace": cluster.namespace,
            "name": cluster.name,
            "uid": cluster.uid,
        },
        "reportingController": "scalegate.dev/controller",
        "reportingInstance": socket.gethostname()[:128],
    }
