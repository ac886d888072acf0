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
from scalegate.kube.kinds import CORE_EVENT, Kind
from scalegate.operator.settings import Settings
from scalegate.operator.store import Store, version_of
from scalegate.operator.watches import OPTIONAL, WATCHED, namespaces_for, optional_watches, selector_for

log = logging.getLogger(__name__)

_CATCH_UP = 20.0  # how long the watches may make no progress towards a list before it is taken again
_FIRST_PAGE = 0.2  # time for kopf to hand over the start of a list, whose versions make ours cheap


class Audit:
    def __init__(
        self, client: Client, settings: Settings, store: Store, on_trusted: Callable[[], None]
    ) -> None:
        self.synced_once = False
        self.doubted_since: float | None = time.monotonic()
        self.on_stall: Callable[[Kind], None] = lambda kind: None  # its watches may be dead
        self._client = client
        self._settings = settings
        self._store = store
        self._on_trusted = on_trusted
        self._optional = optional_watches(settings)
        # Events are only hints, and to list them the server reads every Event that there is.
        self._audited = [kind for kind in (*WATCHED, *self._optional) if kind is not CORE_EVENT]
        self._doubted: set[Kind] = set(self._audited)
        self._doubts: Counter[Kind] = Counter()  # an audit cannot answer a doubt that is newer than its list
        self._forbidden: set[Kind] = set()
        self._asked = asyncio.Event()
        self._next_round = time.monotonic() + settings.audit_interval
        self._deleted: set[str] | None = None  # collected during an audit
        for each in OPTIONAL:
            if each.kind not in self._optional:
                store.hide(each.kind.name)

    @property
    def trusted(self) -> bool:
        return self.doubted_since is None

    def is_forbidden(self, kind: Kind) -> bool:
        return kind in self._forbidden

    def doubt(self, *kinds: Kind) -> None:
        doubted = [kind for kind in kinds or self._audited if kind in self._audited]
        self._doubted.update(doubted)
        self._doubts.update(doubted)
        if doubted:
            self._asked.set()
        if not self._complete():
            self.doubted_since = self.doubted_since or time.monotonic()

    def set_forbidden(self, kind: Kind, forbidden: bool) -> None:
        """Takes an optional kind out of sight, or has it synced and brought back."""
        if forbidden and kind not in self._forbidden:
            self._forbidden.add(kind)
            watch = self._optional[kind]
            log.log(
                logging.WARNING if watch.expected or self._store.versions[kind.name] else logging.INFO,
                "may not list and watch %s, so %s. Granting both rights turns it on, with no restart",
                kind.plural,
                watch.without,
            )
            self._store.hide(kind.name)
            self._note_trust()
        elif not forbidden and kind in self._forbidden:
            self._forbidden.remove(kind)
            log.info("may list and watch %s now", kind.plural)
            if kind in self._audited:
                self.doubt(kind)
            else:
                self._store.show(kind.name)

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
                async with asyncio.timeout(self._next_round - time.monotonic()):
                    await self._asked.wait()
            await asyncio.sleep(_FIRST_PAGE)
            self._asked.clear()
            routine = time.monotonic() >= self._next_round
            if routine:
                self._next_round = time.monotonic() + self._settings.audit_interval
                if self.trusted:
                    self._store.drop_stray_hints()
            for kind in self._audited:
                # A kind that kopf has not begun to list comes up when it does.
                due = kind in self._doubts and (routine or kind in self._doubted)
                if due and kind not in self._forbidden and not await self._try(kind):
                    self._asked.set()
                    break

    async def _try(self, kind: Kind) -> bool:
        try:
            await self._audit(kind)
        except ApiError as error:
            self.on_stall(kind)  # a watch outlives its right, until it is opened again
            if error.status != 403 or kind not in self._optional:  # or that watch reports it
                log.warning("cannot check the view of %s, so no gate is cleared: %s", kind.plural, error)
                self.doubt(kind)
            await asyncio.sleep(error.retry_after + random.uniform(0.5, 1.5))
            return False
        return True

    async def _audit(self, kind: Kind) -> None:
        stored, doubts = self._store.versions[kind.name], self._doubts[kind]
        before = set(stored)
        deleted = self._deleted = set()

        def outdated() -> bool:
            return self._doubts[kind] != doubts or kind in self._forbidden

        try:
            listed = await asyncio.to_thread(self._list, kind, max(stored.values(), default=None))
            for uid in before - listed.keys():
                self._store.drop(kind.name, uid)
            complete = await _caught_up(listed, stored, deleted, outdated)
        finally:
            self._deleted = None
        if complete:
            self._doubted.discard(kind)
            self._store.show(kind.name)
            self._note_trust()
            return
        if not outdated():
            self.on_stall(kind)
        self.doubt(kind)

    def _complete(self) -> bool:
        """A kind that is out of sight is in nobody's way while it syncs."""
        return all(kind.name in self._store.view.unseen for kind in self._doubted)

    def _note_trust(self) -> None:
        if self._complete() and not self.trusted:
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
