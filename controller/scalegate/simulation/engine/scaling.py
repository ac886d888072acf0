"""What one loop of a cluster's autoscaler launches and withdraws: Ray's packing, under our own caps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from scalegate.autoscaler import decision
from scalegate.autoscaler.caps import Cap, Group, Stage, Worker, cap, within_room
from scalegate.autoscaler.decision import Need, Withdrawal
from scalegate.autoscaler.observer import OVERDUE_AFTER
from scalegate.autoscaler.probes import Probes
from scalegate.contract.gates import KUEUE_REASONS
from scalegate.simulation.engine.kuberay import RayCluster
from scalegate.simulation.engine.node_types import NodeType
from scalegate.simulation.engine.packing import Order, Packing, Source, Tier, pack
from scalegate.simulation.engine.records import Host, State

Caps = Mapping[NodeType, Cap]

_STAGES = {
    State.NO_POD: Stage.REQUESTED,
    State.HELD: Stage.HELD,
    State.NO_NODE: Stage.STARTING,
    State.STARTING: Stage.STARTING,
}


@dataclass(slots=True)
class Plan:
    launches: dict[NodeType, int] = field(default_factory=dict)  # replicas
    useful: Sequence[Host] = ()  # those that waiting work counts on
    withdrawn: list[Withdrawal] = field(default_factory=list)
    caps: Caps = field(default_factory=dict)  # only where something is gated or overdue


def has_loose_ends(cluster: RayCluster) -> bool:
    """Whether there could be something to launch or to withdraw, though no work waits."""
    for host in cluster.coming:
        if host.state < State.STARTING:
            return True
    for node_type, replicas in cluster.replicas.items():
        if len(replicas) < node_type.pool.min_replicas:
            return True
    return bool(cluster.gates) and any(gate.probe for gate in cluster.gates.values())


class Scaler:
    """One loop's view of a cluster."""

    def __init__(self, cluster: RayCluster, order: Order, now: float) -> None:
        self._cluster = cluster
        self._order = order
        self._now = now
        self._lines = cluster.work.waiting.values()

    def plan(self, probes: Probes, room: Mapping[str, int]) -> Plan:
        """`room` has the groups that should borrow last."""
        cluster = self._cluster
        if not (self._lines or has_loose_ends(cluster)):
            return Plan()
        if not (cluster.gates or room or (cluster.blueprint.extended and self._any_overdue())):
            least = {each: each.pool.min_replicas * each.pool.hosts for each in cluster.replicas}
            packing = self.uncapped(cluster.hosts.values(), least)
            launches = {each: -(-n // each.pool.hosts) for each, n in packing.of(Tier.REAL).items()}
            return Plan(launches, packing.useful)
        caps = {each: self.cap(each) for each in cluster.replicas}
        first: Mapping[NodeType, int] = {}
        if room:
            first = self._capped(dict(zip(caps, within_room(caps.values(), room), strict=True)))[0].of(
                Tier.REAL
            )
        packing, need = self._capped(caps, first)
        launches = {
            each: caps[each].whole_launch(n, each.pool.max_replicas * each.pool.hosts) // each.pool.hosts
            for each, n in packing.of(Tier.REAL).items()
        }
        in_order = list(caps.values())
        due = [
            group.name for group in probes.due(in_order, need, lambda group: self._would_launch(caps, group))
        ]
        launches |= {each: launches.get(each, 0) + 1 for each in caps if each.name in due}
        elastic = cluster.whole and any(host.state is State.HELD for host in cluster.coming)
        withdrawn = decision.withdrawals(
            in_order, need, elastic=elastic, shrunk=elastic and self._has_shrunk(), probing=bool(due)
        )
        return Plan(launches, packing.useful, withdrawn, caps)

    def uncapped(self, hosts: Iterable[Host], least: Mapping[NodeType, int]) -> Packing:
        has = dict.fromkeys(self._cluster.replicas, 0)
        hosts = list(hosts)
        for host in hosts:
            if host.type.name:
                has[host.type] += 1
        sources = {(each, Tier.REAL): each.pool.max_replicas * each.pool.hosts - n for each, n in has.items()}
        return self._pack(hosts, sources, {each: n - has[each] for each, n in least.items()})

    def cap(self, node_type: NodeType) -> Cap:
        gate, pool = self._cluster.gates.get(node_type.name), node_type.pool
        other_cause = gate is not None and any(reason not in KUEUE_REASONS for reason in gate.reasons)
        workers = tuple(
            Worker(
                host.uid,
                _STAGES.get(host.state, Stage.BUSY if host.running else Stage.IDLE),
                host.replica,
                overdue=host.state is State.HELD and self._now >= host.created + OVERDUE_AFTER,
                unscheduled=other_cause and host.state is State.NO_NODE,
            )
            for replica in self._cluster.replicas[node_type]
            for host in replica
        )
        probe = other_cause and gate is not None and gate.probe
        return cap(
            Group(
                pool.name,
                workers,
                gate.allow if gate else None,
                pool.min_replicas,
                pool.hosts,
                other_cause,
                probe,
            )
        )

    def _any_overdue(self) -> bool:
        return any(
            host.state is State.HELD and self._now >= host.created + OVERDUE_AFTER
            for host in self._cluster.coming
        )

    def _has_shrunk(self) -> bool:
        cluster = self._cluster
        granted = cluster.platform.kueue.granted(cluster.uid)
        return any(
            len(replicas) * each.pool.hosts < granted.get(each.pod_set, 0)
            for each, replicas in cluster.replicas.items()
        )

    def _would_launch(self, caps: Caps, group: Group) -> bool:
        opened = {
            each: cap(replace(group, allow=None)) if capped.group is group else capped
            for each, capped in caps.items()
        }
        return bool(self._lines) and any(
            each.name == group.name for each in self._capped(opened)[0].of(Tier.REAL)
        )

    def _capped(self, caps: Caps, first: Mapping[NodeType, int] | None = None) -> tuple[Packing, Need]:
        """What Ray would launch under the caps, and where the work would go that they hold back."""
        real: dict[Source, int] = {}
        above: dict[Source, int] = {}
        at_least = {}
        hidden: set[str] = set()
        for node_type, capped in caps.items():
            pool, limit, unseen = node_type.pool, capped.max_workers, capped.hidden
            hidden |= unseen
            has, most = len(capped.group.workers) - len(unseen), pool.max_replicas * pool.hosts
            limit = most if limit is None else min(limit, most)
            queued = min(most - limit, sum(len(replica.workers) for replica in capped.surplus))
            real[node_type, Tier.REAL] = limit - has
            above |= {(node_type, Tier.QUEUED): queued, (node_type, Tier.ABOVE_GATE): most - limit - queued}
            minimum = min(limit, pool.min_replicas * pool.hosts) - has
            at_least[node_type] = max(minimum, first.get(node_type, 0) if first else 0)
        # What is admitted is filled before what is not.
        hosts = [host for uid, host in self._cluster.hosts.items() if uid not in hidden]
        hosts.sort(key=lambda host: host.state <= State.HELD)
        whole = now = self._pack(hosts, real | above, at_least)
        held_back = frozenset(each.name for each, tier in whole.launches if tier is not Tier.REAL)
        if held_back and any(line.gang_size for line in self._lines):
            now = self._pack(hosts, real, at_least)  # a gang that reaches above a cap takes nothing below it
        used = {each.name for each, _ in whole.launches} | {host.type.name for host in whole.useful}
        return now, Need(
            useful=frozenset(host.uid for host in now.useful),
            launches=bool(now.of(Tier.REAL)),
            waiting={each.name: count for each, count in whole.of(Tier.QUEUED).items()},
            gang_waits=frozenset(used if now.gangs_left > whole.gangs_left else ()),
            held_back=held_back,
        )

    def _pack(
        self, hosts: list[Host], sources: dict[Source, int], at_least: Mapping[NodeType, int]
    ) -> Packing:
        """Ray launches each group's minimum first, and puts work there."""
        sure = {each: count for each, count in at_least.items() if count > 0}
        if sure:
            extra = (Host("", each, "", list(each.total), 0) for each, n in sure.items() for _ in range(n))
            hosts = [*hosts, *extra]
            sources = sources | {(each, Tier.REAL): sources[each, Tier.REAL] - n for each, n in sure.items()}
        packing = pack(self._lines, hosts, sources, self._order)
        for each, count in sure.items():
            packing.launches[each, Tier.REAL] = packing.launches.get((each, Tier.REAL), 0) + count
        return packing
