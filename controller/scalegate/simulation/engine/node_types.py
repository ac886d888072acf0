"""The head and the worker groups as Ray sees them, and what an item of work needs of a node."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

from scalegate.autoscaler.returns.obstacles import mismatch
from scalegate.autoscaler.returns.records import Pool, Started
from scalegate.contract.fallback import ACCELERATORS
from scalegate.model.clusters import Cluster, Group
from scalegate.model.pods import PodShape
from scalegate.model.quantity import NANO
from scalegate.model.ray_resources import offers, ray_amount
from scalegate.model.ray_spec import ClusterSpec, GroupSpec, WorkerSpec
from scalegate.quota.pod_sets import HEAD, head_shape
from scalegate.simulation.load import Items

UNIT = 10_000  # Ray counts in such parts of a resource, so that shares add up exactly
_IDLE_TIMEOUT = 60.0
_SET = re.compile(r"in\((.*)\)", re.IGNORECASE)


@dataclass(frozen=True, slots=True, eq=False)
class NodeType:
    name: str  # empty for the head
    pod_set: str
    shape: PodShape
    local_queue: str  # in pod mode
    pool: Pool  # with no replicas
    total: tuple[int, ...] = ()  # of one host, in the order of the cluster's resource names
    is_fallback: bool = False  # a group of higher priority has the same accelerators
    returns_to: tuple[str, ...] = ()  # the higher groups whose workers could stand in for its own


@dataclass(frozen=True, slots=True, eq=False)
class Bundle:
    """What one item needs. Equal ones of a cluster are one object."""

    amounts: tuple[tuple[int, int], ...]  # by position in `NodeType.total`; none for a driver
    names: frozenset[str]
    node_types: frozenset[NodeType]  # those of which an empty host can run it
    selects: bool  # it has a label selector
    items: int  # more than 1 for a STRICT_PACK gang, which Ray merges into one bundle
    size: tuple[object, ...]  # Ray's autoscaler places the greatest first

    def times_in(self, free: Sequence[int]) -> int:
        times = 1 << 30
        for position, amount in self.amounts:
            if (fits := free[position] // amount) < times:
                times = fits
        return times


class NodeTypes:
    def __init__(self, cluster: Cluster, spec: ClusterSpec) -> None:
        head_pool = _pool(spec.head, spec, "")
        head = NodeType("", HEAD, head_shape(cluster), cluster.head.local_queue, head_pool)
        pools = [
            _group_pool(group, _pool(written, spec, group.name))
            for group, written in zip(cluster.groups, spec.groups or (), strict=True)
        ]
        groups = [_group(group, pool, pools) for group, pool in zip(cluster.groups, pools, strict=True)]
        self.resources = sorted({name for each in (head_pool, *pools) for name in each.resources})
        self.head, *self.groups = (
            replace(
                each, total=tuple(round(each.pool.resources.get(name, 0) * UNIT) for name in self.resources)
            )
            for each in (head, *groups)
        )
        self.ranked = len({pool.priority for pool in pools}) > 1
        self._bundles: dict[object, Bundle] = {}

    def bundle(self, items: Items) -> Bundle:
        merged = max(1, items.count) if items.gang == "STRICT_PACK" else 1
        key = tuple(items.resources.items()), tuple(items.labels.items()), merged
        if key not in self._bundles:
            self._bundles[key] = self._bundle(items, merged)
        return self._bundles[key]

    def _bundle(self, items: Items, merged: int) -> Bundle:
        needs = {
            name: max(1, round(n * UNIT)) * merged for name, n in sorted(items.resources.items()) if n > 0
        }
        amounts = tuple(
            (self.resources.index(name), n) for name, n in needs.items() if name in self.resources
        )
        able = [
            each
            for each in (self.head, *self.groups)
            if len(amounts) == len(needs)
            and all(each.total[position] >= amount for position, amount in amounts)
            and all(_matches(each.pool.labels.get(key), wanted) for key, wanted in items.labels.items())
        ]
        size = len(items.labels), len(needs), sum(needs.values()), tuple(needs.items())
        node_types = frozenset(able if needs else [self.head])
        return Bundle(amounts, frozenset(needs), node_types, bool(items.labels), merged, size)


def _pool(written: GroupSpec, spec: ClusterSpec, name: str) -> Pool:
    one_host = WorkerSpec(name=name, **{each.name: getattr(written, each.name) for each in fields(GroupSpec)})
    resources = {name: float(amount) for name, amount in offers(one_host).items()}
    if memory := _memory(written):
        resources["memory"] = memory
    timeouts = getattr(written, "idle_timeout", None), spec.autoscaler.idle_timeout, _IDLE_TIMEOUT
    timeout = next(each for each in timeouts if isinstance(each, int | float))
    labels = {key: str(value) for key, value in written.ray_labels.items()}
    return Pool(name, resources=resources, labels=labels, idle_timeout=max(0, timeout))


def _memory(written: GroupSpec) -> float:
    stated = written.ray_resources.get("memory", written.param("memory"))
    try:
        return ray_amount(stated) / NANO
    except ValueError:
        amounts = (dict(each.requests + each.limits) for each in written.shape.containers[:1])
        return sum(each.get("memory", 0) for each in amounts) / NANO


def _group_pool(group: Group, pool: Pool) -> Pool:
    most = 0 if group.suspended else group.max_replicas
    least = min(group.min_replicas, most)
    return replace(pool, priority=group.priority, hosts=group.hosts, min_replicas=least, max_replicas=most)


def _group(group: Group, pool: Pool, pools: Sequence[Pool]) -> NodeType:
    higher = [each for each in pools if each.priority > pool.priority]
    return NodeType(
        group.name,
        group.pod_set,
        group.shape,
        group.local_queue,
        pool,
        is_fallback=any(_accelerators(each.resources) == _accelerators(pool.resources) for each in higher),
        returns_to=tuple(each.name for each in higher if not mismatch(Started(pool.name, (), 0), pool, each)),
    )


def _accelerators(resources: Mapping[str, float]) -> list[str]:
    return [name for name in ACCELERATORS if name in resources]


def _matches(value: str | None, selector: str) -> bool:
    """Ray's selectors are `a`, `!a`, `in(a,b)` and `!in(a,b)`."""
    wanted = selector.removeprefix("!")
    listed = _SET.fullmatch(wanted)
    values = [each.strip() for each in listed[1].split(",")] if listed else [wanted]
    return (value in values) != selector.startswith("!")
