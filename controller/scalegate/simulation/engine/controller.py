"""The controller in simulated time: its real decisions, made only where one could change something."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from scalegate.policy.assessment import ONE_LOOK, Assessment, assess
from scalegate.policy.decide import Decision, decide_on, remember
from scalegate.policy.gate_settings import gate_settings
from scalegate.policy.gates import Step
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import Scope
from scalegate.quota.ledger import Ledger
from scalegate.simulation.engine.agenda import Phase
from scalegate.simulation.engine.autoscaler import Autoscaler
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.domains import Domain, Watched, domains_of, member_of, seeks_room
from scalegate.simulation.engine.kuberay import Life, RayCluster
from scalegate.simulation.engine.platform import Platform
from scalegate.simulation.engine.prospects import Prospects
from scalegate.simulation.engine.records import State
from scalegate.simulation.engine.returning import Returning

_PLAIN_STEPS = (Step.RAISED, Step.RENEWED, Step.LIFTED)


class NeverDownTimers(Timers):
    """The controller never stops here, so its record of room need not be renewed."""

    @property
    def room_lasts(self) -> float:
        return 1e12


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
        self._domains = domains_of(platform, blueprints)

    def cluster_changed(self, autoscaler: Autoscaler) -> None:
        cluster, returning = autoscaler.cluster, autoscaler.returning
        domain, uid = self._domains[cluster.blueprint.queue], cluster.uid
        if returning:
            returning.survey(self._agenda.now)
            self._look_for_room(domain, autoscaler, returning)
            if cluster.room and not seeks_room(autoscaler):
                cluster.room = None
                domain.memory.decision_clocks.pop(uid, None)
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
            watched = domain.watched.setdefault(uid, Watched(autoscaler))
            watched.due = watched.due or not self._has_fallen_back(domain, watched)
            self._schedule(domain, self._agenda.now)
        elif domain.watched.pop(uid, None):
            domain.memory.gate_clocks.pop(uid, None)
            domain.memory.decision_clocks.pop(uid, None)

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
        scope = Scope(pending={each.uid: each for each in domain.pending()})
        for uid, other in sorted(domain.clusters.items()):
            shares = (
                other.cluster.blueprint.queue == cluster.blueprint.queue and other.cluster.life is Life.UP
            )
            if other.cluster.blueprint.cluster.uses_room and shares:
                scope.members[uid] = member_of(other, uses_room=True)
            elif uid in domain.watched:
                scope.members[uid] = member_of(other, uses_room=False)
        assessment = self._assess(scope, Memory(), ONE_LOOK)
        groups = assessment.clusters[cluster.uid].groups
        return {each.group.name: each.room.replicas for each in groups if each.room and each.room.may_borrow}

    def _assess(self, scope: Scope, memory: Memory, timers: Timers) -> Assessment:
        ledger = self._view.ledger() if self._shortcuts else Ledger(self._view)
        with ledger.trying():
            return assess(self._view, scope, memory, self._agenda.now, timers, explained=False, ledger=ledger)

    def _needs_watching(self, autoscaler: Autoscaler) -> bool:
        """A cluster that Kueue holds as a whole has no autoscaler to read a gate, so it is given none."""
        cluster = autoscaler.cluster
        if not cluster.blueprint.extended or cluster.life is not Life.UP:
            return (
                cluster.blueprint.extended
                and cluster.life is Life.QUEUED
                and cluster.blueprint in self._rearranged
            )
        return not self._shortcuts or bool(cluster.gates) or seeks_room(autoscaler) or self._waits(cluster)

    def _schedule(self, domain: Domain, at: float) -> None:
        if at < math.inf and at not in domain.scheduled:
            domain.scheduled.add(at)
            self._agenda.add(at, Phase.DECISIONS, partial(self._decide, domain), domain.number)

    def _has_fallen_back(self, domain: Domain, watched: Watched) -> bool:
        """It keeps within its gates and asks for nothing more, so they stay as they are while it is stuck."""
        cluster = watched.autoscaler.cluster
        gated = ((cluster.gates.get(each.name), replicas) for each, replicas in cluster.replicas.items())
        return (
            watched.stuck
            and cluster.uid not in domain.memory.gate_clocks
            and not self._waits(cluster)
            and all(gate is None or len(replicas) <= gate.allow for gate, replicas in gated)
        )

    def _waits(self, cluster: RayCluster) -> bool:
        return self._platform.kueue.is_waiting(cluster.uid) or any(
            host.state < State.STARTING for host in cluster.coming
        )

    def _look_for_room(self, domain: Domain, autoscaler: Autoscaler, returning: Returning) -> None:
        """Room is worked out only while a worker is old enough to move, and its queue has quota unused."""
        cluster = autoscaler.cluster
        in_sight = any(self._prospects.has_own_room(cluster, each) for each in returning.targets)
        if in_sight != returning.room_in_sight:
            returning.room_in_sight = in_sight
            cluster.touch()
            if in_sight:
                autoscaler.hurry()
        if not returning.active:
            returning.show(())
        self._schedule(domain, returning.ripe_at)
        if returning.targets or returning.ripe_at < math.inf:
            domain.returners[cluster.uid] = autoscaler
        else:
            domain.returners.pop(cluster.uid, None)

    def _decide(self, domain: Domain) -> None:
        now, memory = self._agenda.now, domain.memory
        domain.scheduled.remove(now)
        for autoscaler in list(domain.returners.values()):
            if returning := autoscaler.returning:
                if returning.ripe_at <= now:
                    returning.survey(now)
                self._look_for_room(domain, autoscaler, returning)
        for uid in [
            uid
            for uid in memory.gate_clocks
            if uid not in domain.watched and not self._view.workloads.get(uid)
        ]:
            memory.forget(uid)
        if (scope := domain.scope(self._prospects if self._shortcuts else None)) is None:
            return
        outcome = decide_on(self._assess(scope, memory, self._timers), self._timers, explained=False)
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

    def _carry_out(self, domain: Domain, watched: Watched, decision: Decision, wake_at: float) -> None:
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
                watched.due = True
                cluster.reshape()
        if decision.room != cluster.room:
            cluster.room = decision.room
            cluster.touch()
            cluster.reshape()
            if decision.room:
                autoscaler.hurry()
        self._schedule(domain, watched.alarm)


def _next_retry(autoscaler: Autoscaler) -> float:
    gates = autoscaler.cluster.gates.values()
    return min((each.retry_at for gate in gates for each in (gate, *gate.also)), default=math.inf)
