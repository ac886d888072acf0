"""The controller in simulated time: its real decisions, made only where one could change something."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from scalegate.autoscaler.faults import describe
from scalegate.contract.gates import QUOTA_EXCEEDED
from scalegate.policy.assessment import ONE_LOOK, Assessment, GroupAssessment, assess
from scalegate.policy.decide import Decision, decide_on, remember
from scalegate.policy.faults import Fault
from scalegate.policy.gate_settings import gate_settings
from scalegate.policy.gates import Change, Step
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import Scope
from scalegate.quota.ledger import Ledger
from scalegate.simulation.engine.agenda import Phase
from scalegate.simulation.engine.autoscaler import Autoscaler
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.domains import Domain, Watched, domains_of, seeks_room, waits
from scalegate.simulation.engine.kuberay import Life
from scalegate.simulation.engine.platform import Platform
from scalegate.simulation.engine.prospects import Prospects
from scalegate.simulation.engine.retries import retried
from scalegate.simulation.engine.returning import Returning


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
        self.faults: dict[str, str] = {}  # by the object that no decision could be made for
        self._domains = domains_of(platform, blueprints)

    def cluster_changed(self, autoscaler: Autoscaler) -> None:
        cluster, returning = autoscaler.cluster, autoscaler.returning
        domain, uid = self._domains[cluster.blueprint.queue], cluster.uid
        if returning and (
            uid in domain.returners or returning.active or cluster.wants or returning.has_workers_below
        ):
            returning.survey(self._agenda.now)
            self._look_for_room(domain, autoscaler, returning)
        if cluster.room and not seeks_room(autoscaler):
            cluster.room, cluster.reshaped = None, True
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
            watched.fallen_back = domain.has_fallen_back(cluster)
            watched.due, watched.stuck = not watched.fallen_back, watched.stuck or watched.fallen_back
            self._schedule(domain, self._agenda.now)
        elif domain.watched.pop(uid, None):
            domain.memory.gate_clocks.pop(uid, None)
            domain.memory.decision_clocks.pop(uid, None)
            if domain.watched:  # they may get the room that it was offered
                self._schedule(domain, self._agenda.now)

    def verdict_may_have_changed(self, job_uid: str) -> None:
        """Kueue can come to a Workload late, when others have left its queue."""
        owner, queue = self._platform.owners[job_uid]
        if watched := self._domains[queue].watched.get(owner.uid):
            watched.due = True

    def queues_changed(self, queues: Iterable[str]) -> None:
        for name in queues:
            domain = self._domains[name]
            if domain.watched or domain.returners or domain.memory.gate_clocks or not self._shortcuts:
                self._schedule(domain, self._agenda.now)

    def everything_changed(self) -> None:
        for domain in self._domains.values():
            for each in domain.watched.values():
                each.due = True
            if domain.clusters:
                self._schedule(domain, self._agenda.now)

    def domain_of(self, queue: str) -> int:
        """Equal for the ClusterQueues that can affect each other."""
        return self._domains[queue].number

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
        assessment = self._assess(domain.scope_for_room(cluster.blueprint.queue), Memory(), ONE_LOOK)
        self._note(assessment.faults)
        groups = assessed.groups if (assessed := assessment.clusters.get(cluster.uid)) else ()
        return {each.group.name: each.room.replicas for each in groups if each.room and each.room.may_borrow}

    def _note(self, faults: Mapping[str, Fault]) -> None:
        """As on a cluster, a fault of ours stays with the object that caused it."""
        for fault in faults.values():
            subject = fault.subject
            owner, _ = self._platform.owners.get(getattr(subject, "owner_uid", subject.uid), (None, ""))
            self.faults.setdefault(owner.title if owner else subject.uid, describe(fault.error))

    def _assess(self, scope: Scope, memory: Memory, timers: Timers) -> Assessment:
        ledger = self._view.ledger() if self._shortcuts else Ledger(self._view)
        with ledger.trying():
            return assess(self._view, scope, memory, self._agenda.now, timers, explained=False, ledger=ledger)

    def _needs_watching(self, autoscaler: Autoscaler) -> bool:
        """A cluster that Kueue holds as a whole has no autoscaler to read a gate, so it gets no new one."""
        cluster = autoscaler.cluster
        if not cluster.blueprint.extended or cluster.life is not Life.UP:
            return (
                cluster.blueprint.extended
                and cluster.life is Life.QUEUED
                and cluster.blueprint in self._rearranged
            )
        return not self._shortcuts or bool(cluster.gates) or seeks_room(autoscaler) or waits(cluster)

    def _schedule(self, domain: Domain, at: float) -> None:
        if at < math.inf and at not in domain.scheduled:
            domain.scheduled.add(at)
            self._agenda.add(at, Phase.DECISIONS, partial(self._decide, domain), domain.number)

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
        domain.forget_gone_workloads()
        scope = domain.scope(self._prospects if self._shortcuts else None)
        for uid, watched in domain.watched.items():
            if watched.alarm <= now and not (scope and uid in scope.members):
                watched.alarm = _next_retry(watched.autoscaler)
                self._carry_out(domain, watched, retried(watched.autoscaler, memory, now, self._timers), ())
        if scope:
            self._decide_on(domain, scope)

    def _decide_on(self, domain: Domain, scope: Scope) -> None:
        assessment = self._assess(scope, domain.memory, self._timers)
        outcome = decide_on(assessment, self._timers, explained=False)
        self._note(outcome.faults)
        domain.memory = outcome.memory
        wake_at = dict(outcome.wake_at)
        for decision in outcome.decisions:
            uid = decision.cluster.uid
            own = [wake_at.pop(each.uid, math.inf) for each in scope.members[uid].workloads()]
            watched = domain.watched[uid]
            watched.due = watched.fallen_back = False
            watched.alarm = min([wake_at.pop(uid, math.inf), *own])
            self._carry_out(domain, watched, decision, assessment.clusters[uid].groups)
        for at in (*wake_at.values(), *(each.until for each in domain.memory.promises)):
            self._schedule(domain, at)

    def _carry_out(
        self, domain: Domain, watched: Watched, decision: Decision, groups: Sequence[GroupAssessment]
    ) -> None:
        """The real controller decides again when it sees its own write. Here only if that could matter."""
        autoscaler = watched.autoscaler
        cluster, again = autoscaler.cluster, False
        if cluster.life is Life.QUEUED:
            if decision.split:
                cluster.rearrange(decision.split.replicas)
                cluster.reshape()
        elif decision.changes:
            remember(domain.memory, decision)
            raised = [each.after for each in decision.changes if each.after and each.step is Step.RAISED]
            self._platform.books.gates_raised.update(gate.reason for gate in raised)
            cluster.gates = decision.gates
            autoscaler.gates_changed()
            retry_at = _next_retry(autoscaler)
            watched.alarm = min(watched.alarm, retry_at) if watched.alarm > self._agenda.now else retry_at
            again = not (self._shortcuts and cluster.gates and all(map(_is_plain, decision.changes)))
        if decision.room != cluster.room:
            cluster.room = decision.room
            cluster.touch()
            if decision.room:
                autoscaler.hurry()
            found = {each.group.name: each.room.replicas for each in groups if each.room}
            again = again or not (self._shortcuts and decision.room and decision.room.replicas == found)
        if again:
            cluster.reshape()
        self._schedule(domain, watched.alarm)


def _is_plain(change: Change) -> bool:
    """A group that is short of quota has no spare room, so its new or renewed gate starts no clock."""
    after = change.after
    return (
        change.step in (Step.RAISED, Step.RENEWED)
        and after is not None
        and after.reasons == (QUOTA_EXCEEDED,)
    )


def _next_retry(autoscaler: Autoscaler) -> float:
    gates = autoscaler.cluster.gates.values()
    return min((each.retry_at for gate in gates for each in (gate, *gate.also)), default=math.inf)
