"""Knows whether the view is complete.

It is once every first list has ended. After any gap, the view is compared with the server's objects, since
no event tells of a deletion during a gap, or that etcd has been restored from a snapshot.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections import Counter
from collections.abc import Callable

from scalegate.contract.fields import Json
from scalegate.kube.client import ApiError, Client
from scalegate.kube.kinds import CORE_EVENT, RAY_CLUSTER, WORKLOAD, Kind
from scalegate.operator.comparison import Listed, compare, server_version
from scalegate.operator.lists import Page
from scalegate.operator.progress import Progress
from scalegate.operator.settings import Settings
from scalegate.operator.store import Store
from scalegate.operator.watches import OPTIONAL, WATCHED, namespaces_for, optional_watches

log = logging.getLogger(__name__)

_CATCH_UP = 20.0  # how long the watches may make no progress towards a list before it is taken again
_FIRST_PAGE = (
    0.2  # time for doubts that come together to arrive, and for the lists that follow a gap to begin
)
_LOOK_FOR_RESTORE = 10.0  # between two looks at the server's version


class Audit:
    def __init__(
        self, client: Client, settings: Settings, store: Store, on_trusted: Callable[[], None]
    ) -> None:
        self.synced_once = False
        self.doubted_since: float | None = time.monotonic()
        self.on_stall: Callable[[Kind], None] = lambda kind: None  # its watches may be dead
        self.on_lost: Callable[[Kind], None] = lambda kind: None  # only a new list can mend its view
        self._client = client
        self._settings = settings
        self._store = store
        self._on_trusted = on_trusted
        self._optional = optional_watches(settings)
        # Events are only hints, and to list them the server reads every Event that there is.
        self._audited = [kind for kind in (*WATCHED, *self._optional) if kind is not CORE_EVENT]
        self._progress = {kind: Progress(namespaces_for(kind, settings)) for kind in self._audited}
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

    def take_page(self, page: Page) -> None:
        kind, progress = page.kind, self._progress.get(page.kind)
        for obj in page.items:
            self._store.put_listed(kind.name, obj)
        if progress is None:
            return
        progress.note_page(page)
        for obj in page.items:
            self._forget_if_finished(kind, obj)
        if progress.listing:
            return
        # Each list raises one doubt. With no more than those, these were the first, and nothing was missed.
        if self._doubts[kind] == len(namespaces_for(kind, self._settings)) and kind not in self._forbidden:
            self._confirm(kind)
        else:
            self._asked.set()

    def handle(self, kind: Kind, event: str | None, obj: Json) -> None:
        if kind in self._progress and not self._progress[kind].note_event(obj):
            return
        if event != "DELETED":
            self._store.put(kind.name, obj)
            self._forget_if_finished(kind, obj)
            return
        self._store.drop(kind.name, obj["metadata"]["uid"])
        if self._deleted is not None:
            self._deleted.add(obj["metadata"]["uid"])

    def _forget_if_finished(self, kind: Kind, obj: Json) -> None:
        """Kueue keeps finished Workloads by the thousand. `Progress` stands in for their versions."""
        uid = obj["metadata"]["uid"]
        if kind is WORKLOAD and self._progress[kind].paged and self._store.view.workloads.get(uid) is None:
            self._store.versions[kind.name].pop(uid, None)

    async def run_forever(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                # Not wait_for: it starts a task, which kopf would wait for and then cancel at its end.
                async with asyncio.timeout(min(_LOOK_FOR_RESTORE, self._next_round - time.monotonic())):
                    await self._asked.wait()
            await asyncio.sleep(_FIRST_PAGE)
            if self.trusted and not self._asked.is_set():
                with contextlib.suppress(ApiError):  # the heartbeat reports a server that is away
                    await self._was_restored(RAY_CLUSTER)
            self._asked.clear()
            routine = time.monotonic() >= self._next_round
            if routine:
                self._next_round = time.monotonic() + self._settings.audit_interval
                if self.trusted:
                    self._store.drop_stray_hints()
            for kind in self._audited:
                # A kind that kopf has not listed yet comes up when it has.
                listed = kind in self._doubts and not self._progress[kind].listing
                due = listed and (routine or kind in self._doubted)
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
        stored, doubts, progress = self._store.versions[kind.name], self._doubts[kind], self._progress[kind]
        if await self._was_restored(kind) or progress.listing:
            return
        deleted = self._deleted = set()

        def outdated() -> bool:
            return self._doubts[kind] != doubts or kind in self._forbidden

        def has_arrived(each: Listed) -> bool:
            if version := stored.get(each.uid):
                return version >= each.version
            return each.uid in deleted or (
                kind is WORKLOAD and progress.has_passed(each.namespace, each.version)
            )

        newest = progress.newest if progress.paged else max(stored.values(), default=0)
        try:
            found = await asyncio.to_thread(
                compare, self._client, self._settings, kind, dict(stored), newest, has_arrived
            )
            if found.went_back:
                self._start_over()
                return
            for uid in found.gone:
                self._store.drop(kind.name, uid)
            complete = await _caught_up(found.behind, has_arrived, outdated)
        finally:
            self._deleted = None
        if complete:
            self._confirm(kind)
            return
        if not outdated():
            self.on_stall(kind)
            self.on_lost(kind)
        self.doubt(kind)

    async def _was_restored(self, kind: Kind) -> bool:
        """A watch from a version that the server has yet to reach stays open, and brings nothing."""
        progress = self._progress[kind]
        seen = progress.highest
        progress.server_version = await asyncio.to_thread(server_version, self._client, self._settings, kind)
        restored = progress.server_version < seen
        if restored:
            self._start_over()
        return restored

    def _start_over(self) -> None:
        log.warning(
            "the API server has gone back to an older state, as after a restore; listing everything again"
        )
        self.doubt()
        for progress in self._progress.values():
            progress.start_over()
        for kind in (*WATCHED, *self._optional):
            self.on_lost(kind)

    def _confirm(self, kind: Kind) -> None:
        self._doubted.discard(kind)
        self._store.show(kind.name)
        self._note_trust()

    def _complete(self) -> bool:
        """A kind that is out of sight is in nobody's way while it syncs."""
        return all(kind.name in self._store.view.unseen for kind in self._doubted)

    def _note_trust(self) -> None:
        if self._complete() and not self.trusted:
            self.synced_once, self.doubted_since = True, None
            self._on_trusted()


async def _caught_up(
    awaited: list[Listed], has_arrived: Callable[[Listed], bool], outdated: Callable[[], bool]
) -> bool:
    progress = time.monotonic()
    while time.monotonic() - progress < _CATCH_UP and not outdated():
        behind = [each for each in awaited if not has_arrived(each)]
        if not behind:
            return True
        if len(behind) < len(awaited):
            progress = time.monotonic()
        awaited = behind
        await asyncio.sleep(0.05 + len(behind) / 10_000)
    return False
