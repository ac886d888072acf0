"""The clusters that are decided together, and which of them a decision can leave out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from scalegate.contract.gates import QUOTA_EXCEEDED
from scalegate.model.parsing import Key
from scalegate.model.workloads import Workload
from scalegate.policy.memory import Memory
from scalegate.policy.scope import Member, Scope
from scalegate.simulation.engine.autoscaler import Autoscaler
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.kuberay import Life, RayCluster
from scalegate.simulation.engine.platform import Platform
from scalegate.simulation.engine.prospects import Prospects
from scalegate.simulation.engine.records import State


@dataclass(slots=True, eq=False)
class Watched:
    autoscaler: Autoscaler
    due: bool = True  # it has changed since it was last decided
    stuck: bool = False  # at that decision it could get no quota
    alarm: float = math.inf
    fallen_back: bool = False  # it keeps within its gates, asks for nothing more, and has no clock running


@dataclass(slots=True, eq=False)
class Domain:
    """Queues that share quota, and the clusters that use them."""

    number: int
    platform: Platform
    local_queues: list[Key] = field(default_factory=list)
    clusters: dict[str, Autoscaler] = field(default_factory=dict)  # all that exist, by UID
    watched: dict[str, Watched] = field(default_factory=dict)  # those that are gated, wait, or seek room
    returners: dict[str, Autoscaler] = field(default_factory=dict)  # those with a worker that could move back
    memory: Memory = field(default_factory=Memory)
    scheduled: set[float] = field(default_factory=set)

    def pending(self) -> list[Workload]:
        return [each for key in self.local_queues for each in self.platform.view.pending_in[key]]

    def scope(self, prospects: Prospects | None) -> Scope | None:
        """A cluster that can get no quota, and could not at its last decision, is left out until it changes.

        It takes no room from the others. It only stands in their way in a StrictFIFO queue, or where room is
        kept for what waits. Without `prospects` nothing is left out.
        """
        platform = self.platform
        live: dict[str, Autoscaler] = {}
        left_out: dict[str, Autoscaler] = {}
        for uid, watched in self.watched.items():
            was_stuck = watched.stuck
            watched.stuck = prospects is not None and _is_stuck(watched.autoscaler, prospects)
            is_quiet = watched.fallen_back or platform.agenda.now < watched.alarm
            is_same = was_stuck and watched.stuck and not watched.due and is_quiet
            (left_out if is_same else live)[uid] = watched.autoscaler
        all_count = prospects is None or any(map(seeks_room, live.values()))
        scope, clocks = Scope(), self.memory.gate_clocks
        for workload in self.pending():
            owner = platform.owners[workload.owner_uid][0].uid
            queue = platform.view.queue_behind(workload.local_queue)
            is_strict = queue is not None and queue.policies.strategy == "StrictFIFO"
            counts = all_count or owner in live or is_strict
            if owner in left_out:
                if not counts:
                    continue
                # A decision stops the clocks of the Workloads in it that belong to none of its clusters.
                if workload.uid in clocks or not left_out[owner].cluster.whole:
                    live[owner] = left_out.pop(owner)
            elif not (counts or (queue and prospects and prospects.could_be_admitted(workload, queue))):
                clocks.pop(workload.uid, None)
                continue
            scope.pending[workload.uid] = workload
        for promise in self.memory.promises:  # whether it still holds is read from the View
            if promised := self.clusters.get(promise.cluster_uid):
                promised.publisher.record()
        scope.members = {uid: member_of(live[uid], seeks_room(live[uid])) for uid in sorted(live)}
        return scope if live or scope.pending else None

    def scope_for_room(self, queue: str) -> Scope:
        """With all the clusters of a queue that its room is divided among."""
        scope = Scope(pending={each.uid: each for each in self.pending()})
        for uid, autoscaler in sorted(self.clusters.items()):
            blueprint = autoscaler.cluster.blueprint
            shares = (
                blueprint.queue == queue
                and blueprint.cluster.uses_room
                and autoscaler.cluster.life is Life.UP
            )
            if shares or uid in self.watched:
                scope.members[uid] = member_of(autoscaler, uses_room=shares)
        return scope

    def has_fallen_back(self, cluster: RayCluster) -> bool:
        """It keeps within its gates and asks for nothing more, so they stay as they are while it is stuck."""
        gated = ((cluster.gates.get(each.name), replicas) for each, replicas in cluster.replicas.items())
        return (
            cluster.life is Life.UP
            and cluster.uid not in self.memory.gate_clocks
            and not waits(cluster)
            and all(gate is None or len(replicas) <= gate.allow for gate, replicas in gated)
        )

    def forget_gone_workloads(self) -> None:
        for uid in list(self.memory.gate_clocks):
            if uid not in self.watched and not self.platform.view.workloads.get(uid):
                self.memory.forget(uid)


def waits(cluster: RayCluster) -> bool:
    """For Kueue, for a pod or for a node."""
    return cluster.platform.kueue.is_waiting(cluster.uid) or any(
        host.state < State.STARTING for host in cluster.coming
    )


def member_of(autoscaler: Autoscaler, uses_room: bool) -> Member:
    autoscaler.publisher.pods()
    return Member.of(autoscaler.cluster.platform.view, autoscaler.publisher.record(uses_room))


def _is_stuck(autoscaler: Autoscaler, prospects: Prospects) -> bool:
    cluster = autoscaler.cluster
    return not (
        cluster.life is not Life.UP
        or seeks_room(autoscaler)
        or any(gate.reason != QUOTA_EXCEEDED or gate.also for gate in cluster.gates.values())
        or any(host.state in (State.NO_POD, State.NO_NODE) for host in cluster.coming)
        or prospects.could_grow(cluster)
    )


def seeks_room(autoscaler: Autoscaler) -> bool:
    return autoscaler.returning is not None and (
        autoscaler.returning.moving or bool(autoscaler.cluster.wants)
    )


def domains_of(platform: Platform, blueprints: Sequence[Blueprint]) -> dict[str, Domain]:
    """By ClusterQueue, with one more under the empty name. In pod mode a cluster can join two cohorts."""
    view = platform.view
    together = {queue.name: frozenset(each.name for each in view.relatives(queue)) for queue in view.queues}
    for blueprint in blueprints:
        queues = filter(None, map(view.queue_behind, blueprint.local_queues.values()))
        joined = frozenset[str]().union(*(together[queue.name] for queue in queues))
        together |= dict.fromkeys(joined, joined)
    domains = {"": Domain(0, platform)}
    for name in sorted(together):
        domain = domains[name] = domains.get(min(together[name])) or Domain(len(domains), platform)
        domain.local_queues += [(each.namespace, each.name) for each in view.feeding[name]]
    return domains
