"""A model of the scheduler in Ray's autoscaler: which nodes it would launch for the work that waits."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from operator import itemgetter

from scalegate.contract.fallback import preference
from scalegate.simulation.engine.node_types import UNIT, Bundle, NodeType
from scalegate.simulation.engine.records import Host, Line

_ANY_NUMBER = 1 << 30
_TURNS = 32  # equal groups take turns node by node, or for a huge demand in at least so many rounds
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
    lines: Collection[Line], hosts: Iterable[Host], may_launch: Mapping[Source, int], order: Order
) -> Packing:
    """Fills `hosts` in their order, then launches the best node for what is left, again and again."""
    packing = Packing()
    if not lines:
        return packing
    able = frozenset[NodeType]().union(*(line.bundle.node_types for line in lines))
    nodes = [
        _Node(host.type, host.free.copy(), host)
        for host in hosts
        if host.type in able and (not host.running or any(line.bundle.times_in(host.free) for line in lines))
    ]
    sources = {source: count for source, count in may_launch.items() if count > 0 and source[0] in able}
    gangs = (line for line in lines if line.gang_size)
    for line in sorted(gangs, key=lambda each: (not each.one_a_host, -each.gang_size * each.bundle.items)):
        for placed in range(len(line.lots)):
            tried, left = [_Node(n.type, n.free.copy(), n.host, n.tier, n.used) for n in nodes], dict(sources)
            if not _place_gang(line, tried, left, order):
                packing.gangs_left += len(line.lots) - placed
                break
            nodes, sources = tried, left
    singles = sorted((line for line in lines if not line.gang_size), key=lambda each: each.bundle.size)
    missing = {line.bundle: line.bundles for line in reversed(singles)}
    _fill_all(nodes, missing, _ANY_NUMBER)
    launches = packing.launches
    for node in nodes:
        if node.host is None:
            launches[node.type, node.tier] = launches.get((node.type, node.tier), 0) + 1
        elif node.used:
            packing.useful.append(node.host)
    for source, _, count in _launch(missing, _ANY_NUMBER, sources, order):
        launches[source] = launches.get(source, 0) + count
    return packing


def _place_gang(line: Line, nodes: list[_Node], sources: dict[Source, int], order: Order) -> bool:
    missing, most = {line.bundle: line.gang_size}, 1 if line.one_a_host else _ANY_NUMBER
    _fill_all(nodes, missing, most)
    for (node_type, tier), free, count in _launch(missing, most, sources, order):
        nodes += [_Node(node_type, free.copy(), None, tier, True) for _ in range(count)]
    return not missing


def _fill_all(nodes: list[_Node], missing: _Missing, most: int) -> None:
    """`most` bundles of a kind go on one node."""
    for node in nodes:
        if not missing:
            return
        if taken := _fill(node.type, node.free, missing, most):
            node.used = True
            _subtract(missing, taken, 1)


def _launch(
    missing: _Missing, most: int, sources: dict[Source, int], order: Order
) -> Iterator[tuple[Source, list[int], int]]:
    """Each time the best source, what stays free on one of its nodes, and how many such nodes to launch."""
    while missing:
        options = []
        for source in sources:
            node_type, tier = source
            free = list(node_type.total)
            if taken := _fill(node_type, free, missing, most):
                rank = _rank(node_type, taken, order.by_priority, order.availability.get(node_type, 1.0))
                options.append(((tier, rank), source, free, taken))
        if not options:
            return
        best, source, free, taken = max(options, key=itemgetter(0))
        # It stays the best for as long as every source would be filled as it is now.
        per_node = dict(taken)
        again = min(
            (missing[bundle] - count) // per_node[bundle]
            for *_, others in options
            for bundle, count in others
            if bundle in per_node
        )
        if (equals := sum(option[0] == best for option in options)) > 1:
            again //= _TURNS * equals
        count = min(1 + again, sources[source])
        _subtract(missing, taken, count)
        # Ray puts the group at the end of its list, so equal groups take turns.
        if left := sources.pop(source) - count:
            sources[source] = left
        yield source, free, count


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


def _subtract(missing: _Missing, taken: Iterable[tuple[Bundle, int]], nodes: int) -> None:
    for bundle, count in taken:
        missing[bundle] -= count * nodes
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
