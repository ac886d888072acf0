"""Leader election. The client library's electors leave two leaders when one is cut off silently."""

import asyncio
import logging
import math
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.kinds import LEASE
from scalegate.operator.settings import Election

log = logging.getLogger(__name__)


class Elector:
    """A standby waits a whole duration by its own clock; the leader stops writing after two thirds of it."""

    def __init__(self, client: Client, election: Election) -> None:
        self._client = client
        self._namespace = election.namespace or client.login.namespace
        self._name = election.name
        self._duration = election.duration
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._deadline = 0.0
        self._seen = "", 0.0  # the other holder's last resourceVersion, and when it was first seen
        self._asking = threading.Lock()  # a renewal that is under way must not follow the release
        self._ended = False

    def leading(self) -> bool:
        return not self._ended and time.monotonic() < self._deadline

    def check(self, method: str) -> None:
        """Holds back a write once the Lease may be lost. It is asked before every attempt."""
        if method != "GET" and not self.leading():
            raise ApiError(409, "not sent, since this replica does not hold the Lease")

    async def hold_forever(self, on_elected: Callable[[], None]) -> None:
        pause = min(2, self._duration * 2 / 15)
        while not await asyncio.to_thread(self._try):  # noqa: ASYNC110 - it polls the server
            await asyncio.sleep(pause)
        log.info("leading, with Lease %s/%s", self._namespace, self._name)
        on_elected()
        while self.leading():
            await asyncio.sleep(pause)
            renewal = asyncio.ensure_future(asyncio.to_thread(self._try))
            await asyncio.wait([renewal], timeout=max(0, self._deadline - time.monotonic()))
        self._ended = True
        raise UserError(f"lost Lease {self._namespace}/{self._name}; exiting, so that another replica leads")

    def release(self) -> None:
        """Lets the standby take over at once. Call it when no write is under way."""
        if self._ended:  # it was lost
            return
        self._ended = True
        try:
            with self._asking:
                lease = self._client.get(LEASE, self._namespace, self._name)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    self._store(lease, {"holderIdentity": ""})
        except ApiError as error:
            log.warning("the Lease was not released: %s", error)

    def _try(self) -> bool:
        with self._asking:
            return not self._ended and self._take_or_renew()

    def _take_or_renew(self) -> bool:
        started, was_leading = time.monotonic(), self.leading()
        try:
            lease = self._client.get(LEASE, self._namespace, self._name)
            spec = (lease or {}).get("spec") or {}
            ours = spec.get("holderIdentity") == self._identity
            if not ours and not self._is_free(lease):
                self._deadline = 0.0
                return False
            stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            taken = {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
            held = {"holderIdentity": self._identity, "leaseDurationSeconds": math.ceil(self._duration)}
            self._store(lease, held | {"renewTime": stamp} | ({} if ours else taken))
        except ApiError as error:
            if error.status != 409:
                log.warning("Lease %s/%s: %s", self._namespace, self._name, error)
            return False
        if self.leading() or not was_leading:  # an answer that comes after the deadline revives nothing
            self._deadline = started + self._duration * 2 / 3
        return self.leading()

    def _is_free(self, lease: Object | None) -> bool:
        if lease is None:
            # A Lease that was deleted under its holder is still in force for as long as it would have been.
            return not self._seen[0] or time.monotonic() - self._seen[1] > self._duration
        spec, version = lease.get("spec") or {}, lease["metadata"]["resourceVersion"]
        if version != self._seen[0]:
            self._seen = version, time.monotonic()
        expired = time.monotonic() - self._seen[1] > spec.get("leaseDurationSeconds", self._duration)
        return expired or not spec.get("holderIdentity")

    def _store(self, lease: Object | None, spec: Object) -> None:
        if lease is None:
            self._client.create(
                LEASE, {"metadata": {"namespace": self._namespace, "name": self._name}, "spec": spec}
            )
        else:  # by resourceVersion, so only one of two racing replicas wins
            changed = lease | {"spec": (lease.get("spec") or {}) | spec}
            self._client.request("PUT", LEASE.path(self._namespace, self._name), changed)
