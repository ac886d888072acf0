"""Knows whether the view is complete. kopf signals no end of a list, and reports no deletion during a gap."""

import asyncio
import contextlib
import logging
import random
import time
from collections import Counter
from collections.abc import Callable

from scalegate.contract.fields import Json
from scalegate.kube.client import METADATA_ONLY, ApiError, Client
from scalegate.kube.kinds import Kind
from scalegate.operator.settings import Settings
from scalegate.operator.store import Store, version_of
from scalegate.operator.watches import WATCHED, namespaces_for, selector_for

log = logging.getLogger(__name__)

_CATCH_UP = 20.0  # how long the watches may make no progress towards a list before it is taken again
_FIRST_PAGE = 0.2  # time for kopf to hand over the start of a list, whose versions make ours cheap


class Audit:
    def __init__(
        self, client: Client, settings: Settings, store: Store, on_trusted: Callable[[], None]
    ) -> None:
        self.synced_once = False
        self.doubted_since: float | None = time.monotonic()
        self._client = client
        self._settings = settings
        self._store = store
        self._on_trusted = on_trusted
        self._doubted: set[Kind] = set(WATCHED)
        self._doubts: Counter[Kind] = Counter()  # an audit cannot answer a doubt that is newer than its list
        self._asked = asyncio.Event()
        self._deleted: set[str] | None = None  # collected during an audit

    @property
    def trusted(self) -> bool:
        return not self._doubted

    def doubt(self, *kinds: Kind) -> None:
        self.doubted_since = self.doubted_since or time.monotonic()
        self._doubted.update(kinds or WATCHED)
        self._doubts.update(kinds or WATCHED)
        self._asked.set()

    def handle(self, kind: Kind, event: str | None, obj: Json) -> None:
        if event != "DELETED":
            self._store.put(kind.name, obj)
            return
        self._store.drop(kind.name, obj["metadata"]["uid"])
        if self._deleted is not None:
            self._deleted.add(obj["metadata"]["uid"])

    async def run_forever(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                # Not wait_for: it starts a task, which kopf would wait for and then cancel at its end.
                async with asyncio.timeout(self._settings.audit_interval):
                    await self._asked.wait()
            await asyncio.sleep(_FIRST_PAGE)
            self._asked.clear()
            # A kind that kopf has not begun to list comes up when it does.
            for kind in [each for each in self._doubts if self.trusted or each in self._doubted]:
                try:
                    await self._audit(kind)
                except ApiError as error:
                    log.warning("cannot check the view of %s, so no gate is cleared: %s", kind.plural, error)
                    self.doubt(kind)
                    await asyncio.sleep(error.retry_after + random.uniform(0.5, 1.5))
                    break

    async def _audit(self, kind: Kind) -> None:
        stored, doubts = self._store.versions[kind.name], self._doubts[kind]
        before = set(stored)
        deleted = self._deleted = set()
        try:
            listed = await asyncio.to_thread(self._list, kind, max(stored.values(), default=None))
            for uid in before - listed.keys():
                self._store.drop(kind.name, uid)
            complete = await _caught_up(listed, stored, deleted, lambda: self._doubts[kind] != doubts)
        finally:
            self._deleted = None
        if not complete:
            self.doubt(kind)
        elif kind in self._doubted:
            self._doubted.remove(kind)
            if self.trusted:
                self.synced_once, self.doubted_since = True, None
                self._on_trusted()

    def _list(self, kind: Kind, newest: int | None) -> dict[str, int]:
        query: dict[str, object] = {"labelSelector": selector_for(kind, self._settings)}
        if newest:  # lets the server answer from its cache, at a tenth of the cost
            query |= {"resourceVersion": newest, "resourceVersionMatch": "NotOlderThan"}
        return {
            item["metadata"]["uid"]: version_of(item)
            for namespace in namespaces_for(kind, self._settings)
            for page in self._client.pages(kind, namespace, query, METADATA_ONLY)
            for item in page["items"]
        }


async def _caught_up(
    listed: dict[str, int], stored: dict[str, int], deleted: set[str], outdated: Callable[[], bool]
) -> bool:
    progress = time.monotonic()
    while time.monotonic() - progress < _CATCH_UP and not outdated():
        behind = {uid: at for uid, at in listed.items() if stored.get(uid, 0) < at and uid not in deleted}
        if not behind:
            return True
        if len(behind) < len(listed):
            progress = time.monotonic()
        listed = behind
        await asyncio.sleep(0.05 + len(behind) / 10_000)
    return False
