"""The controller in simulated time: its real decisions, made only where one could change something."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from scalegate.contract.gates import QUOTA_EXCEEDED
from scalegate.model.parsing import Key
from scalegate.model.workloads import Workload
from scalegate.policy.assessment import ONE_LOOK, assess
from scalegate.policy.decide import Decision, decide_on, remember
from scalegate.policy.gate_settings import gate_settings
from scalegate.policy.gates import Step
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import Member, Scope
from scalegate.simulation.engine.agenda import Phase
from scalegate.simulation.engine.autoscaler import Autoscaler
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.kuberay import Life
from scalegate.simulation.engine.platform import Platform
from scalegate.simulation.engine.prospects import Prospects
from scalegate.simulation.engine.work import State

_PLAIN_STEPS = (Step.RAISED, Step.RENEWED, Step.LIFTED)


class NeverDownTimers(Timers):
    """The controller never stops here, so its record of room need not be renewed."""

    @property
    def room_lasts(self) -> float:
        return 1e12


@dataclass(slots=True, eq=False)
class _Watched:
    autoscaler: Autoscaler
    due: bool = True  # it has changed since it was last decided
    stuck: bool = False  # at that decision it could get no quota
    alarm: float = math.inf


@dataclass(slots=True, eq=False)
class _Domain:
    """Queues that share quota, and the clusters that use them."""

    number: int
    local_queues: list[Key] = field(default_factory=list)
    clusters: dict[str, Autoscaler] = field(default_factory=dict)  # all that exist, by UID
    watched: dict[str, _Watched] = field(default_factory=dict)  # those that are gated, wait, or seek room
    returners: dict[str, Autoscaler] = field(default_factory=dict)  # those with a worker that could move back
    memory: Memory = field(default_factory=Memory)
    scheduled: set[float] = field(default_factory=set)


class Controller:
    """Without `shortcuts`, every change has all the clusters of its cohort decided, as in the real one."""

    def __init__(
        self, platform: Platform, timers: Timers, blueprints: Sequence[Blueprint], shortcuts: bool
    ) -> None:
        self._platform = platform
        self._view, self._agenda = platform.view, platform.agenda
        self._timers = timers
        self._shortcuts = shortcuts
        self._prospects = Prospects(platform.view)
        self._rearranged = {
            each
            for each in blueprints
            if each.autoscales and gate_settings(self._view, each.cluster, timers).rearrange
        }
        self._domains = _domains(platform, blueprints)

    def cluster_changed(self, autoscaler: Autoscaler) -> None:
        cluster, returning = autoscaler.cluster, autoscaler.returning
        domain, uid = self._domains[cluster.blueprint.queue], cluster.uid
        if returning and (
            returning.active or any(each.returns_to and n for each, n in cluster.replicas.items())
        ):
            domain.returners[uid] = autoscaler
            self._look_for_room(domain, autoscaler, changed=True)
        if not cluster.reshaped:
            return
        cluster.reshaped = False
        if cluster.life in (Life.DELETED, Life.SUSPENDED):
            domain.clusters.pop(uid, None)
            autoscaler.publisher.remove()
        else:
            domain.clusters[uid] = autoscaler
        if cluster.life is not Life.UP:
            domain.memory.forget(uid)
        if self._needs_watching(autoscaler):
            domain.watched.setdefault(uid, _Watched(autoscaler)).due = True
            self._schedule(domain, self._agenda.now)
        elif domain.watched.pop(uid, None):
            _stop_clocks(domain.memory, uid)

    def queues_changed(self, queues: Iterable[str]) -> None:
        for name in queues:
            domain = self._domains[name]
            if domain.watched or domain.returners or domain.memory.gate_clocks or not self._shortcuts:
                self._schedule(domain, self._agenda.now)

    def everything_changed(self) -> None:
        for domain in self._domains.values():
            for each in domain.watched.values():
                each.due = True
            self._schedule(domain, self._agenda.now)

    def next_alarm(self) -> float:
        """For a wait that is not a gate's retry."""
        watched = (each for domain in self._domains.values() for each in domain.watched.values())
        return min(
            (each.alarm for each in watched if each.alarm < _next_retry(each.autoscaler)), default=math.inf
        )

    def own_room(self, autoscaler: Autoscaler) -> Mapping[str, int]:
        """For `borrowing: last`: the room of the groups that could borrow, as if it had been steady."""
        cluster = autoscaler.cluster
        domain = self._domains[cluster.blueprint.queue]
        scope = Scope(pending={each.uid: each for each in self._pending(domain)})
        for uid, other in sorted(domain.clusters.items()):
            shares = (
                other.cluster.blueprint.queue == cluster.blueprint.queue and other.cluster.life is Life.UP
            )
            if other.cluster.blueprint.cluster.uses_room and shares:
                scope.members[uid] = self._member(other, uses_room=True)
            elif uid in domain.watched:
                scope.members[uid] = self._member(other, uses_room=False)
        assessment = assess(self._view, scope, Memory(), self._agenda.now, ONE_LOOK, explained=False)
        groups = assessment.clusters[cluster.uid].groups
        return {each.group.name: each.room.replicas for each in groups if each.room and each.room.may_borrow}

    def _needs_watching(self, autoscaler: Autoscaler) -> bool:
        """A cluster that Kueue holds as a whole has no autoscaler to read a gate, so it is given none."""
        cluster = autoscaler.cluster
        if not cluster.blueprint.extended or cluster.life is not Life.UP:
            return (
                cluster.blueprint.extended
                and cluster.life is Life.QUEUED
                and cluster.blueprint in self._rearranged
            )
        return bool(
            not self._shortcuts
            or cluster.gates
            or cluster.room
            or _seeks_room(autoscaler)
            or any(host.state < State.STARTING for host in cluster.coming)
            or self._platform.kueue.is_waiting(cluster.uid)
        )

    def _schedule(self, domain: _Domain, at: float) -> None:
        if at < math.inf and at not in domain.scheduled:
            domain.scheduled.add(at)
            self._agenda.add(at, Phase.DECISIONS, partial(self._decide, domain), domain.number)

    def _look_for_room(self, domain: _Domain, autoscaler: Autoscaler, changed: bool = False) -> None:
        """Room is worked out only while a worker is old enough to move, and its queue has quota unused."""
        cluster, returning = autoscaler.cluster, autoscaler.returning
        assert returning
        if changed:
            self._prospects.refresh()
        sources, next_at = returning.candidates(self._agenda.now)
        targets = (
            each for each in cluster.replicas if any(each.name in source.returns_to for source in sources)
        )
        in_sight = any(self._prospects.has_own_room(cluster, each) for each in targets)
        if in_sight != returning.room_in_sight:
            returning.room_in_sight = in_sight
            cluster.touch()
        if not returning.active:
            returning.show(())
        if not sources:
            self._schedule(domain, next_at)
            if next_at == math.inf and not returning.active:
                del domain.returners[cluster.uid]

    def _decide(self, domain: _Domain) -> None:
        now, memory = self._agenda.now, domain.memory
        domain.scheduled.remove(now)
        self._prospects.refresh()
        for autoscaler in list(domain.returners.values()):
            self._look_for_room(domain, autoscaler)
        for uid in [
            uid
            for uid in memory.gate_clocks
            if uid not in domain.watched and not self._view.workloads.get(uid)
        ]:
            memory.forget(uid)
        if (scope := self._scope(domain)) is None:
            return
        assessment = assess(self._view, scope, memory, now, self._timers, explained=False)
        outcome = decide_on(assessment, self._timers, explained=False)
        for fault in outcome.faults.values():
            raise fault.error
        domain.memory = outcome.memory
        wake_at = dict(outcome.wake_at)
        for decision in outcome.decisions:
            uid = decision.cluster.uid
            own = [wake_at.pop(each.uid, math.inf) for each in scope.members[uid].workloads()]
            self._carry_out(domain, domain.watched[uid], decision, min([wake_at.pop(uid, math.inf), *own]))
        for at in (*wake_at.values(), *(each.until for each in domain.memory.promises)):
            self._schedule(domain, at)

    def _scope(self, domain: _Domain) -> Scope | None:
        """A cluster that can get no quota, and could not at its last decision, is left out until it changes.

        It takes no room from the others. It only stands in their way in a StrictFIFO queue, or where room is
        kept for what waits.
        """
        now = self._agenda.now
        live: dict[str, Autoscaler] = {}
        left_out: dict[str, Autoscaler] = {}
        for uid, watched in domain.watched.items():
            was_stuck, watched.stuck = watched.stuck, self._shortcuts and self._is_stuck(watched.autoscaler)
            idle = was_stuck and watched.stuck and not watched.due and now < watched.alarm
            (left_out if idle else live)[uid] = watched.autoscaler
        all_count = not self._shortcuts or any(map(_seeks_room, live.values()))
        scope, clocks = Scope(), domain.memory.gate_clocks
        for workload in self._pending(domain):
            owner = self._platform.owners[workload.owner_uid][0].uid
            queue = self._view.queue_behind(workload.local_queue)
            in_the_way = all_count or (
                bool(live) and queue is not None and queue.policies.strategy == "StrictFIFO"
            )
            if owner in left_out:
                if not in_the_way:
                    continue
                if workload.uid in clocks or not left_out[owner].cluster.whole:
                    live[owner] = left_out.pop(owner)
            elif not (
                owner in live or in_the_way or (queue and self._prospects.could_be_admitted(workload, queue))
            ):
                clocks.pop(workload.uid, None)
                continue
            scope.pending[workload.uid] = workload
        if not (live or scope.pending):
            return None
        for uid in sorted(live):
            scope.members[uid] = self._member(live[uid], _seeks_room(live[uid]))
        return scope

    def _is_stuck(self, autoscaler: Autoscaler) -> bool:
        cluster = autoscaler.cluster
        return not (
            cluster.life is not Life.UP
            or cluster.room
            or _seeks_room(autoscaler)
            or any(gate.reason != QUOTA_EXCEEDED or gate.also for gate in cluster.gates.values())
            or any(host.state in (State.NO_POD, State.NO_NODE) for host in cluster.coming)
            or self._prospects.could_grow(cluster)
        )

    def _pending(self, domain: _Domain) -> list[Workload]:
        return [each for key in domain.local_queues for each in self._view.pending_in[key]]

    def _member(self, autoscaler: Autoscaler, uses_room: bool) -> Member:
        autoscaler.publisher.pods()
        return Member.of(self._view, autoscaler.publisher.record(uses_room))

    def _carry_out(self, domain: _Domain, watched: _Watched, decision: Decision, wake_at: float) -> None:
        autoscaler = watched.autoscaler
        cluster, watched.due, watched.alarm = autoscaler.cluster, False, wake_at
        if cluster.life is Life.QUEUED:
            if decision.split:
                cluster.rearrange(decision.split.replicas)
                cluster.reshape()
        elif decision.changes:
            remember(domain.memory, decision)
            raised = (
                each.after.reason for each in decision.changes if each.after and each.step is Step.RAISED
            )
            self._platform.books.gates_raised.update(raised)
            cluster.gates = decision.gates
            autoscaler.gates_changed()
            # The real controller decides again when it sees its own write.
            if (
                watched.stuck
                and cluster.gates
                and all(each.step in _PLAIN_STEPS for each in decision.changes)
            ):
                watched.alarm = min(wake_at, _next_retry(autoscaler))
            else:
                cluster.reshape()
        if decision.room != cluster.room:
            cluster.room = decision.room
            cluster.touch()
            cluster.reshape()
            if decision.room:
                autoscaler.hurry()
        self._schedule(domain, watched.alarm)


def _seeks_room(autoscaler: Autoscaler) -> bool:
    returning, status = autoscaler.returning, autoscaler.cluster.status
    return returning is not None and (returning.moving or (status is not None and bool(status.wants)))


def _next_retry(autoscaler: Autoscaler) -> float:
    gates = autoscaler.cluster.gates.values()
    return min((each.retry_at for gate in gates for each in (gate, *gate.also)), default=math.inf)


def _stop_clocks(memory: Memory, uid: str) -> None:
    memory.gate_clocks.pop(uid, None)
    memory.decision_clocks.pop(uid, None)


def _domains(platform: Platform, blueprints: Sequence[Blueprint]) -> dict[str, _Domain]:
    """By ClusterQueue, with one more under the empty name. In pod mode a cluster can join two cohorts."""
    view = platform.view
    together = {queue.name: frozenset(each.name for each in view.relatives(queue)) for queue in view.queues}
    for blueprint in blueprints:
        queues = filter(None, map(view.queue_behind, blueprint.local_queues.values()))
        joined = frozenset[str]().union(*(together[queue.name] for queue in queues))
        together |= dict.fromkeys(joined, joined)
    domains = {"": _Domain(0)}
    for name in sorted(together):
        domain = domains[name] = domains.get(min(together[name])) or _Domain(len(domains))
        domain.local_queues += [(each.namespace, each.name) for each in view.feeding[name]]
    return domains
