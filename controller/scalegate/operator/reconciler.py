"""The loop: take what has changed, decide around it, hand the decisions on, and set alarms."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from itertools import islice

from scalegate.kube.client import Client
from scalegate.model.clusters import Cluster
from scalegate.model.parents import stand_in_uid
from scalegate.operator.events import Events
from scalegate.operator.idle_writer import IdleWriter
from scalegate.operator.installation import Installation
from scalegate.operator.metrics import Metrics
from scalegate.operator.rearranger import Rearranger
from scalegate.operator.settings import Settings
from scalegate.operator.store import Store
from scalegate.operator.writer import Writer
from scalegate.policy import notices
from scalegate.policy.decide import Decision, decide
from scalegate.policy.faults import Fault, Faults
from scalegate.policy.idle import decide_idle
from scalegate.policy.memory import Memory
from scalegate.policy.notices import Notice
from scalegate.policy.scope import Scope, scope_around

log = logging.getLogger(__name__)

_AFTER_FAULT = 10.0
_LONG_DECISION = 0.003
_ROOM_PAUSE = 6  # after a decision about room, the next waits this many times as long as it took
_LONGEST_ROOM_PAUSE = 1.0
_DEAR_DECISION = 0.010  # seconds of CPU
_COHORT_PAUSE = 10  # after a dear decision, its clusters and queues wait this many times as long as it took
_LONGEST_COHORT_PAUSE = 0.5


class Reconciler:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        store: Store,
        installation: Installation,
        events: Events,
        metrics: Metrics,
    ) -> None:
        self._timers = settings.timers
        self._store = store
        self._installation = installation
        self._events = events
        self._metrics = metrics
        self._memory = Memory()
        self._alarms: dict[str, tuple[float, asyncio.TimerHandle]] = {}
        self._reported: dict[str, float] = {}  # by UID, when its fault was last logged
        # The clusters whose room is to be decided, each with the monotonic time at which that became due.
        self._room_due: dict[str, float] = {}
        self._next_room = 0.0
        self._paused: set[str] = set()  # clusters by UID, and queues by name
        self._rearranger = Rearranger(client, store, events, settings.dry_run)
        self.writer = Writer(client, store, self._memory, events, metrics, settings.dry_run)
        self._idle_writer = IdleWriter(settings, client, store, self.writer, events, metrics)
        store.on_gone = self._forget

    async def run_forever(self, active: Callable[[], bool], trusted: Callable[[], bool]) -> None:
        """A replica that becomes active must touch every cluster."""
        store = self._store
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._next_room - time.monotonic() if self._room_due else None):
                    await store.changed.wait()
            store.changed.clear()
            if not active():
                for each in store.dirty_clusters, store.dirty_queues, self._room_due:
                    each.clear()
            while active() and (due := self._next_scope(started := time.monotonic())):
                scope, since = due
                cpu = time.thread_time()
                self._decide(scope, since, trusted())
                spent, cpu = time.monotonic() - started, time.thread_time() - cpu
                # Room concerns many more clusters than a gate does, and can wait for a moment.
                if scope.with_room and any(each.cluster.uses_room for each in scope.members.values()):
                    self._next_room = time.monotonic() + min(_LONGEST_ROOM_PAUSE, _ROOM_PAUSE * spent)
                elif cpu > _DEAR_DECISION:
                    self._pause(scope, min(_LONGEST_COHORT_PAUSE, _COHORT_PAUSE * cpu))
                # Lets writes start and events in. An event takes many turns of the loop to get through
                # kopf, and in a large cohort each turn would otherwise wait for another long decision.
                await asyncio.sleep(spent / 3 if spent > _LONG_DECISION else 0)

    def _pause(self, scope: Scope, seconds: float) -> None:
        """A large cohort that keeps changing would take a whole core. Other cohorts are decided meanwhile."""
        keys = {*scope.members, *scope.queues} - self._paused

        def resume() -> None:
            self._paused -= keys
            self._store.changed.set()

        self._paused |= keys
        asyncio.get_running_loop().call_later(seconds, resume)

    def _next_scope(self, now: float) -> tuple[Scope, float] | None:
        """The scope of the oldest change, and since when any part of it has been due."""
        store, with_room = self._store, now >= self._next_room
        clusters, queues = store.dirty_clusters, store.dirty_queues
        firsts = [(self._room_due, next(iter(self._room_due)))] if with_room and self._room_due else []
        for line in clusters, queues:
            firsts += islice(((line, key) for key in line if key not in self._paused), 1)
        if not firsts:
            return None
        line, key = min(firsts, key=lambda first: first[0][first[1]])
        due = line.pop(key)
        start = ((), [key]) if line is queues else ([key], ())
        scope = scope_around(store.view, self._memory, *start, with_room=with_room)
        taken = [clusters.pop(uid) for uid in scope.members if uid in clusters]
        taken += [queues.pop(name) for name in scope.queues if name in queues]
        for uid in scope.members if with_room else ():
            self._room_due.pop(uid, None)
        for uid in scope.room_put_off:
            self._room_due.setdefault(uid, due)
        # No gate has waited for as long as the room has.
        return scope, min(taken, default=now) if line is self._room_due else due

    def _decide(self, scope: Scope, due_since: float, trusted: bool) -> None:
        now = time.time()
        outcome = decide(self._store.view, scope, self._memory, now, self._timers, trusted)
        wake_at, faults = dict(outcome.wake_at), Faults(by_uid=dict(outcome.faults))
        for decision in outcome.decisions:
            uid = decision.cluster.uid
            with faults.of(decision.cluster):
                if moment := self._apply(decision, now, due_since, trusted):
                    wake_at[uid] = min(moment, wake_at.get(uid, moment))
        for uid, fault in faults.by_uid.items():
            self._report(fault, now)
            wake_at[uid] = now + _AFTER_FAULT
        for uid, moment in wake_at.items():
            self._set_alarm(uid, moment, now)

    def _report(self, fault: Fault, now: float) -> None:
        """Its neighbours' decisions meet the same fault, so it is told only every so often."""
        subject = fault.subject
        if now < self._reported.get(subject.uid, 0) + _AFTER_FAULT:
            return
        self._reported[subject.uid] = now
        kind = "RayCluster" if isinstance(subject, Cluster) else "Workload"
        log.error("leaving out %s %s/%s", kind, subject.namespace, subject.name, exc_info=fault.error)
        if isinstance(subject, Cluster):
            note = (
                f"scalegate has failed on this cluster ({type(fault.error).__name__}), and tends none of its "
                "gates until that passes. Other clusters are not affected. See the controller's log"
            )
            self._events.standing(subject, [Notice(notices.DECISION_FAILED, note)])

    def _apply(self, decision: Decision, now: float, due_since: float, trusted: bool) -> float | None:
        cluster = decision.cluster
        idle = decide_idle(self._store.view, cluster, self._memory, now, self._timers)
        self._metrics.show(decision)
        self._events.standing(cluster, [*decision.notices, *self._idle_writer.announce(idle)])
        self._idle_writer.hand_over(cluster)
        self._rearranger.start(decision)
        self.writer.write_gates(decision, self._installation.shape, due_since)
        if trusted:
            self._idle_writer.carry_out(idle)
        return idle.wake_at

    def _set_alarm(self, uid: str, moment: float, now: float) -> None:
        """An earlier alarm stands: the decision that it causes sets the next."""
        if uid in self._alarms:
            if self._alarms[uid][0] <= moment:
                return
            self._alarms[uid][1].cancel()
        self._alarms[uid] = (
            moment,
            asyncio.get_running_loop().call_later(moment - now + 0.005, self._ring, uid),
        )

    def _ring(self, uid: str) -> None:
        del self._alarms[uid]
        self._store.touch(uid)

    def _forget(self, gone: str) -> None:
        for uid in gone, stand_in_uid(gone):
            for each in self._memory, self._events, self._metrics, self.writer, self._idle_writer:
                each.forget(uid)
            self._reported.pop(uid, None)
            if alarm := self._alarms.pop(uid, None):
                alarm[1].cancel()
