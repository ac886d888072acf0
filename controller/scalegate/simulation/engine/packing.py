"""A model of the scheduler in Ray's autoscaler: which nodes it would launch for the work that waits."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache

from scalegate.contract.fallback import preference
from scalegate.simulation.engine.node_types import UNIT, Bundle, NodeType
from scalegate.simulation.engine.work import Host, Lot

_Missing = dict[Bundle, int]  # the greatest bundle first


class Tier(IntEnum):
    """Above a gate nothing is launched, but the extension wants to know what would go there."""

    ABOVE_GATE = 0
    QUEUED = 1  # above the gate too, with its pod in Kueue's queue
    REAL = 2


Source = tuple[NodeType, Tier]


@dataclass(frozen=True, slots=True)
class Order:
    """How Ray chooses among the groups."""

    by_priority: bool  # the extension's order, in which priority comes before the fit
    availability: Mapping[NodeType, float]  # of the groups in which an allocation has timed out


@dataclass(slots=True, eq=False)
class _Node:
    type: NodeType
    free: list[int]
    host: Host | None = None  # None for one that would be launched
    tier: Tier = Tier.REAL
    used: bool = False


@dataclass(slots=True)
class Packing:
    launches: dict[Source, int] = field(default_factory=dict)  # hosts
    useful: list[Host] = field(default_factory=list)  # those that would get work
    gangs_left: int = 0

    def of(self, tier: Tier) -> dict[NodeType, int]:
        return {node_type: count for (node_type, each), count in self.launches.items() if each is tier}


def pack(
    lots: Sequence[Lot], hosts: Iterable[Host], may_launch: Mapping[Source, int], order: Order
) -> Packing:
    """Fills `hosts` in their order, then launches the best node for what is left, again and again."""
    packing = Packing()
    if not lots:
        return packing
    nodes = [_Node(host.type, host.free.copy(), host) for host in hosts]
    sources = {source: count for source, count in may_launch.items() if count > 0}
    gangs = (lot for lot in lots if lot.is_gang)
    for gang in sorted(gangs, key=lambda lot: (not lot.one_a_host, -lot.count * lot.bundle.items)):
        tried, left = [_Node(n.type, n.free.copy(), n.host, n.tier, n.used) for n in nodes], dict(sources)
        if _place({gang.bundle: gang.count}, 1 if gang.one_a_host else gang.count, tried, left, order):
            nodes, sources = tried, left
        else:
            packing.gangs_left += 1
    counts = Counter[Bundle]()
    for lot in lots:
        if not lot.is_gang:
            counts[lot.bundle] += lot.count
    missing = {bundle: counts[bundle] for bundle in sorted(counts, key=lambda each: each.size, reverse=True)}
    _place(missing, counts.total(), nodes, sources, order)
    for node in nodes:
        if node.host is None:
            packing.launches[node.type, node.tier] = packing.launches.get((node.type, node.tier), 0) + 1
        elif node.used:
            packing.useful.append(node.host)
    return packing


def _place(
    missing: _Missing, most: int, nodes: list[_Node], sources: dict[Source, int], order: Order
) -> bool:
    """`most` bundles of a kind go on one node. Returns whether all have found one."""
    for node in nodes:
        if not missing:
            return True
        if taken := _fill(node.type, node.free, missing, most):
            node.used = True
            _subtract(missing, taken)
    while missing:
        best = None
        for source in sources:
            node_type, tier = source
            free = list(node_type.total)
            if taken := _fill(node_type, free, missing, most):
                rank = (
                    tier,
                    _rank(node_type, taken, order.by_priority, order.availability.get(node_type, 1.0)),
                )
                if best is None or rank > best[0]:
                    best = rank, source, free, taken
        if best is None:
            return False
        _, source, free, taken = best
        nodes.append(_Node(source[0], free, None, source[1], True))
        _subtract(missing, taken)
        # Ray puts the group at the end of its list, so equal groups take turns.
        if left := sources.pop(source) - 1:
            sources[source] = left
    return True


def _fill(
    node_type: NodeType, free: list[int], missing: _Missing, most: int
) -> tuple[tuple[Bundle, int], ...]:
    taken: tuple[tuple[Bundle, int], ...] = ()
    for bundle, count in missing.items():
        if node_type in bundle.node_types and (times := bundle.times_in(free)):
            count = min(count, times, most)
            taken += ((bundle, count),)
            for position, amount in bundle.amounts:
                free[position] -= amount * count
    return taken


def _subtract(missing: _Missing, taken: Iterable[tuple[Bundle, int]]) -> None:
    for bundle, count in taken:
        missing[bundle] -= count
        if not missing[bundle]:
            del missing[bundle]


@lru_cache(maxsize=8192)
def _rank(
    node_type: NodeType, taken: tuple[tuple[Bundle, int], ...], by_priority: bool, availability: float
) -> tuple[float, ...]:
    """Of a new node with these bundles on it. The greatest wins."""
    used = [0] * len(node_type.total)
    for bundle, count in taken:
        for position, amount in bundle.amounts:
            used[position] += amount * count
    shares = [
        total / UNIT * (n / total) ** 3 for n, total in zip(used, node_type.total, strict=True) if total
    ]
    demanded = frozenset[str]().union(*(bundle.names for bundle, _ in taken))
    fit = len(demanded), min(shares), sum(shares) / len(shares)
    pool = node_type.pool
    if by_priority:
        return *preference(pool.resources, demanded, pool.priority, availability=availability), *fit
    spares_gpu = "GPU" in demanded or "GPU" not in pool.resources
    return spares_gpu, *fit, availability, pool.priority
