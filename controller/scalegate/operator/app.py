"""Puts the controller together and runs it until it is told to stop or a part fails."""

import asyncio
import ctypes
import gc
import logging
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from scalegate import __version__
from scalegate.kube.client import Client
from scalegate.operator.admission.server import Webhook
from scalegate.operator.audit import Audit
from scalegate.operator.events import Events
from scalegate.operator.forbidden import ForbiddenWatches
from scalegate.operator.half_open import OpenWatches
from scalegate.operator.installation import Installation, require_apis
from scalegate.operator.lease import Elector
from scalegate.operator.metrics import Metrics
from scalegate.operator.reconciler import Reconciler
from scalegate.operator.rights import Rights
from scalegate.operator.serving import serving
from scalegate.operator.settings import Settings
from scalegate.operator.store import Store
from scalegate.operator.watchdog import SideLoop, exit_when_hung
from scalegate.operator.watches import optional_watches, watch

log = logging.getLogger(__name__)

_USUAL_GC = gc.get_threshold()
_GC_WHILE_SYNCING = 50_000  # a page of a list is very many objects, and none of them is in a cycle


def _give_memory_back() -> None:
    """After a gap: closed connections hold large buffers in cycles, and lists leave holes in the heap."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        trim(0)


class Controller:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._metrics = metrics = Metrics()
        self._store = store = Store(settings.kueue_config)

        # Separate clients, so that an audit or a burst of Events never uses up the gates' rate limit.
        reader, poster = self._client(timeout=20, attempts=3), self._client(timeout=10, attempts=3)
        writer = self._client(timeout=10, attempts=1)
        require_apis(reader)
        self._rights = Rights(reader, settings)
        self._settings = settings = self._rights.settings
        self._installation = Installation(self._client(timeout=10, attempts=2), store.view)
        self._installation.look()

        self._elector = None
        if settings.election:
            lease_client = self._client(timeout=min(5, settings.election.duration / 3), attempts=1)
            lease_client.after = metrics.count_error
            self._elector = Elector(lease_client, settings.election)
            writer.before = poster.before = self._elector.check

        self._webhook = None
        if settings.webhook:
            client = self._client(timeout=5, attempts=2)
            self._webhook = Webhook(settings, settings.webhook, client, store.view, metrics.registry)

        self._reader = reader
        self._audit = Audit(reader, settings, store, self._on_trusted)
        self._events = Events(poster, settings.dry_run, metrics.count_dropped)
        store.on_unreadable = self._events.tell
        self._reconciler = Reconciler(settings, writer, store, self._installation, self._events, metrics)
        metrics.leader.set_function(self._leading)
        metrics.synced.set_function(lambda: self._audit.trusted)
        metrics.view_age.set_function(self._view_age)
        for kind, each in optional_watches(settings).items():
            if each.expected:
                metrics.forbidden.labels(kind.plural).set_function(partial(self._audit.is_forbidden, kind))
        scope = ", ".join(settings.namespaces) or "all namespaces"
        log.info("scalegate %s watches %s%s", __version__, scope, " in a dry run" if settings.dry_run else "")

    def _client(self, timeout: float, attempts: int) -> Client:
        settings = self._settings
        client = Client(
            settings.kubeconfig,
            settings.context,
            timeout=timeout,
            attempts=attempts,
            qps=settings.qps,
            as_user=settings.as_user,
            as_groups=settings.as_groups,
        )
        client.after = self._metrics.count_request
        return client

    def _leading(self) -> bool:
        return self._elector is None or self._elector.leading()

    def _view_age(self) -> float:
        confirmed_at = self._installation.confirmed_at
        return time.monotonic() - min(confirmed_at, self._audit.doubted_since or confirmed_at)

    def _not_ready(self) -> str:
        if self._webhook and not self._webhook.has_certificate:
            return "the webhook has no certificate"
        # After an outage all replicas list again at once, which must not leave the webhook with none ready.
        complete = self._audit.synced_once if self._webhook else self._audit.trusted
        return "" if complete else "the view of the cluster is not complete"

    def _on_trusted(self) -> None:
        log.info("the view is complete")
        if gc.get_threshold() != _USUAL_GC:
            gc.collect()
            gc.freeze()  # or every full collection would walk the whole fleet, while a gate waits
            gc.set_threshold(*_USUAL_GC)
        _give_memory_back()
        self._store.touch_all()

    def _release_lease(self) -> None:
        if self._elector:
            self._elector.release()

    async def _stay_alive(self, main_loop: asyncio.AbstractEventLoop) -> None:
        """What a long decision must not hold up."""

        def on_elected() -> None:
            self._metrics.lead(self._leading)
            main_loop.call_soon_threadsafe(self._store.touch_all)

        async with serving(self._settings, self._metrics.registry, self._not_ready):
            lease = [self._elector.hold_forever(on_elected)] if self._elector else []
            await asyncio.gather(exit_when_hung(main_loop, self._release_lease), *lease)

    async def run(self) -> None:
        audit, store, loop = self._audit, self._store, asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(24))
        settings, open_watches = self._settings, OpenWatches()
        forbidden = ForbiddenWatches(optional_watches(settings), settings.audit_interval, audit.set_forbidden)
        audit.on_stall, audit.on_lost = open_watches.reopen, open_watches.list_again
        jobs = [
            SideLoop().run(self._stay_alive(loop)),
            audit.run_forever(),
            self._installation.look_forever(on_change=store.touch_all, on_silence=audit.doubt),
            self._events.post_forever(),
            self._rights.until_a_namespace_opens(),
            self._reconciler.run_forever(
                lambda: audit.synced_once and self._leading(), lambda: audit.trusted
            ),
            *([self._webhook.run()] if self._webhook else []),
            # Last, since at its end kopf waits for younger tasks.
            watch(
                settings, self._reader, audit.handle, audit.doubt, [forbidden, open_watches], audit.take_page
            ),
        ]
        tasks = [asyncio.create_task(job) for job in jobs]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=5)
        await self._reconciler.writer.stop()
        await asyncio.to_thread(self._release_lease)
        for task in done:
            task.result()


def run(settings: Settings) -> None:
    controller = Controller(settings)
    gc.set_threshold(_GC_WHILE_SYNCING)
    sys.setswitchinterval(0.0001)  # the webhook and each write wait this long after every socket call
    exit_code = 1
    try:
        asyncio.new_event_loop().run_until_complete(controller.run())
        exit_code = 0
    finally:
        # Python waits for its threads, and one whose request gets no answer can take a minute.
        impatience = threading.Timer(2, os._exit, [exit_code])
        impatience.daemon = True
        impatience.start()
