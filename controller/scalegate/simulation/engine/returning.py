"""Workers that move back, by the extension's own `Mover`."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from scalegate.autoscaler.decision import sparing_replacements
from scalegate.autoscaler.returns import records
from scalegate.autoscaler.returns.mover import Mover
from scalegate.autoscaler.returns.moves import POD_WITHIN, START_WITHIN
from scalegate.autoscaler.returns.obstacles import BETWEEN_TASKS
from scalegate.contract.returns import DRAINING, STARTING, WITHDRAWING
from scalegate.simulation.engine.kuberay import RayCluster
from scalegate.simulation.engine.node_types import UNIT, NodeType
from scalegate.simulation.engine.packing import Tier
from scalegate.simulation.engine.records import Host, Replica, State
from scalegate.simulation.engine.scaling import Plan, Scaler
from scalegate.simulation.history import Return


def _is_held(host: Host) -> bool:
    return any(each.lot.is_gang or not each.lot.items.tasks for each in host.running)


class _Actors(Mapping[str, str]):
    """Ray's table of actors by node, which is never out of date here."""

    def __init__(self, cluster: RayCluster) -> None:
        self._hosts = cluster.hosts

    def __getitem__(self, uid: str) -> str:
        return "an actor runs on it" if _is_held(self._hosts[uid]) else ""

    def __iter__(self) -> Iterator[str]:
        return iter(self._hosts)

    def __len__(self) -> int:
        return len(self._hosts)


class _Nodes:
    def __init__(self, cluster: RayCluster) -> None:
        self._actors = _Actors(cluster)
        self.drained: list[str] = []

    def actors(self) -> Mapping[str, str]:
        return self._actors

    def processes(self, node: str) -> str:
        return ""

    def drain(self, node: str) -> None:
        self.drained.append(node)


class Returning:
    """Tasks are streams of short ones, so a worker that is drained is gone at once, and its work moves."""

    def __init__(self, cluster: RayCluster, after: float) -> None:
        self._cluster = cluster
        self._after = after
        self._nodes = _Nodes(cluster)
        self._mover = Mover(self._nodes)
        self._sources = [each for each in cluster.replicas if each.returns_to]
        self.targets: list[NodeType] = []  # the groups that a worker is old enough to move to
        self.ripe_at = math.inf  # when there will be more of those
        self.room_in_sight = False  # the controller's side sets it
        self.moving = False
        self.due_at = math.inf  # when a loop would find something new, with nothing else changing
        self.wanted: Mapping[str, int] = {}  # see `Mover.wanted`

    @property
    def active(self) -> bool:
        return self.moving or self.room_in_sight

    @property
    def has_workers_below(self) -> bool:
        return any(map(self._cluster.replicas.get, self._sources))

    def restart(self) -> None:
        self._mover, self.moving, self.room_in_sight, self.wanted = Mover(self._nodes), False, False, {}

    def survey(self, now: float) -> None:
        """Sets `targets` and `ripe_at`. Call it when the cluster has changed, or `ripe_at` has come."""
        names: set[str] = set()
        self.ripe_at = math.inf
        for node_type in self._sources:
            replicas, at = self._cluster.replicas[node_type], math.inf
            for replica in replicas if len(replicas) > node_type.pool.min_replicas else ():
                if replica[0].since + self._after < at and _could_move(replica):
                    at = min(at, max(host.since for host in replica) + self._after)
            if at <= now:
                names.update(node_type.returns_to)
            else:
                self.ripe_at = min(self.ripe_at, at)
        self.targets = [each for each in self._cluster.replicas if each.name in names]

    def amend(self, scaler: Scaler, plan: Plan, idle: list[Replica], now: float) -> list[Replica]:
        """Adds replacements to the plan. Returns the replicas that go, besides `idle` and the withdrawn."""
        cluster, mover = self._cluster, self._mover
        if plan.withdrawn:
            elastic = cluster.whole and any(host.state is State.HELD for host in cluster.coming)
            plan.withdrawn = sparing_replacements(plan.withdrawn, self.wanted, [*plan.caps.values()], elastic)
        look = self._look(scaler, plan, idle, now)
        before = {move.pod for move in mover.under_way}
        steps = mover.step(look, self._after, before)
        moves, self.wanted = mover.under_way, mover.wanted
        # The extension launches a new move's replacement a moment later, once its record is written.
        begun = [move.to for move in moves if move.state == STARTING and move.pod not in before]
        for node_type in cluster.replicas:
            if count := (*steps.launch, *begun).count(node_type.name):
                plan.launches[node_type] = plan.launches.get(node_type, 0) + count

        gone = {
            *self._nodes.drained,
            *(one.id for _, each in steps.withdraw + steps.podless for one in each.workers),
        }
        self._nodes.drained.clear()
        blueprint = cluster.blueprint
        cluster.platform.books.returns += [
            Return(at=now, cluster=blueprint.title, queue=blueprint.queue, source=move.group, target=move.to)
            for move in moves
            if move.state == DRAINING and move.pod in gone
        ]
        self.moving, self.due_at = (
            bool(moves),
            min((at for at in self._deadlines(look) if at >= now), default=math.inf),
        )
        self.show(tuple(sorted(mover.wants.items())))
        return [each for replicas in cluster.replicas.values() for each in replicas if each[0].uid in gone]

    def show(self, wants: tuple[tuple[str, int], ...]) -> None:
        cluster = self._cluster
        if wants != cluster.wants:
            cluster.wants = wants
            cluster.reshape()

    def _deadlines(self, look: records.Look) -> Iterator[float]:
        for move in self._mover.under_way:
            ready = move.state == STARTING and len(look.pools[move.to].running) >= move.replicas
            if ready or move.state in (DRAINING, WITHDRAWING):
                yield look.now
            yield from ((move.at or 0) + POD_WITHIN, (move.at or 0) + START_WITHIN)
        yield from (each.at for each in self._mover.returns.waiting if each.at)
        for host in self._cluster.work.hosts:
            if not host.running and host.type.returns_to:
                yield host.idle_since + BETWEEN_TASKS

    def _look(self, scaler: Scaler, plan: Plan, idle: list[Replica], now: float) -> records.Look:
        cluster = self._cluster
        lines = cluster.work.waiting.values()

        def launches(without: Collection[str]) -> int:
            hosts = (host for uid, host in cluster.hosts.items() if uid not in without)
            return sum(scaler.uncapped(hosts, {}).of(Tier.REAL).values())

        return records.Look(
            now=now,
            pools={each.name: self._pool(each, scaler, plan, idle, now) for each in cluster.replicas},
            needs=lambda pods: bool(lines) and launches(pods) > launches(()),
            launching=frozenset(each.name for each in plan.launches),
            asked=frozenset(name for line in lines if not line.gang_size for name in line.bundle.names),
            selects=any(line.bundle.selects for line in lines if not line.gang_size),
        )

    def _pool(
        self, node_type: NodeType, scaler: Scaler, plan: Plan, idle: list[Replica], now: float
    ) -> records.Pool:
        cluster, name = self._cluster, node_type.name
        replicas, gate = cluster.replicas[node_type], cluster.gates.get(name)
        running = [
            records.Started(
                name,
                tuple(self._host(host, each in idle, now) for host in each),
                max(host.since for host in each),
            )
            for each in replicas
            if _runs(each)
        ]
        going = [each.replica for each in plan.withdrawn if each.group == name]
        coming = []
        if len(running) < len(replicas):
            capped = plan.caps.get(node_type) or scaler.cap(node_type)
            for each in (*capped.settled, *capped.pending, *capped.surplus):
                hosts = [cluster.hosts[worker.id] for worker in each.workers]
                if not _runs(hosts) and each not in going:
                    has_node = any(host.state >= State.STARTING for host in hosts)
                    coming.append(records.Coming(each, frozenset(host.uid for host in hosts), has_node))
        return replace(
            node_type.pool,
            room=cluster.room.replicas.get(name, 0) if cluster.room else None,
            allow=gate.allow + gate.probe if gate else None,
            probe=gate is not None and gate.probe,
            running=tuple(sorted(running, key=lambda each: each.since)),
            coming=tuple(coming),
            on_cluster=len(replicas),
            withdraws=bool(going),
        )

    def _host(self, host: Host, stopping: bool, now: float) -> records.Host:
        amounts = list(
            zip(self._cluster.blueprint.node_types.resources, host.type.total, host.free, strict=True)
        )
        return records.Host(
            pod=host.uid,
            node=host.uid,
            stopping=stopping,
            idle_for=None if host.running else now - host.idle_since,
            used={name: (total - free) / UNIT for name, total, free in amounts if free < total},
            free={name: free / UNIT for name, _, free in amounts},
            has_bundle=any(each.lot.is_gang for each in host.running),
        )


def _could_move(replica: Replica) -> bool:
    return any(host.running for host in replica) and _runs(replica) and not any(map(_is_held, replica))


def _runs(replica: Replica) -> bool:
    return all(host.state is State.RUNNING for host in replica)
