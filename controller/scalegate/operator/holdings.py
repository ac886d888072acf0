"""The quota that a cluster holds, by what it is held for."""

from collections.abc import Iterator
from dataclasses import dataclass

from scalegate.model.quantity import summed
from scalegate.model.workloads import Holding, Workload
from scalegate.policy.returns import is_fallback
from scalegate.policy.scope import Member

PREFERRED, FALLBACK, HEAD = "preferred", "fallback", "head"

Place = tuple[str, str, str]  # a ClusterQueue, a flavor and a resource
Amounts = dict[Place, int]  # in Kueue's units


@dataclass(frozen=True, slots=True)
class Held:
    by_role: dict[str, Amounts]
    replicas: dict[str, int]  # by group
    sizes: dict[str, Amounts]  # of one replica, by each group that has any

    def total(self) -> Amounts:
        return summed(self.by_role.values())


def held_by(member: Member) -> Held:
    """A RayJob's submitter counts with the head."""
    cluster = member.cluster
    groups = {each.name: each for each in cluster.groups}
    # Pod mode has a Workload for each pod, and those of one group are alike, so they are counted first.
    alike: dict[object, tuple[str, str, Holding]] = {}
    counts: dict[object, int] = {}
    for name, queue, holding in _holdings(member):
        key: object = (name, queue, *holding.flavors.items(), *holding.cost.items())
        alike[key], counts[key] = (name, queue, holding), counts.get(key, 0) + holding.count

    held, pods = Held({}, {}, {}), dict.fromkeys(groups, 0)
    for key, (name, queue, holding) in alike.items():
        role = HEAD
        if (group := groups.get(name)) and counts[key]:
            role = FALLBACK if is_fallback(cluster, group) else PREFERRED
            pods[name] += counts[key]
            held.sizes[name] = _amounts(queue, holding, group.hosts)
        if amounts := _amounts(queue, holding, counts[key]):
            held.by_role[role] = summed([held.by_role.get(role, {}), amounts])
    held.replicas.update((name, count // groups[name].hosts) for name, count in pods.items())
    return held


def size_of_replica(member: Member, group: str, pod: str) -> Amounts | None:
    """In pod mode the workers of one group may have different flavors. None if that pod has no Workload."""
    hosts = next((each.hosts for each in member.cluster.groups if each.name == group), 1)
    owned = (each for each in member.by_group.get(group, ()) if each.owner_name == pod)
    return next((_amounts(w.reserved_in, each, hosts) for w in owned for each in w.holdings.values()), None)


def _holdings(member: Member) -> Iterator[tuple[str, str, Holding]]:
    """Each after the name of its group and of its queue."""
    whole: Workload | None = member.admitted
    if whole and whole.charged:
        names = {each.pod_set: each.name for each in member.cluster.groups}
        yield from ((names.get(name, ""), whole.reserved_in, each) for name, each in whole.holdings.items())
    for name, workloads in member.by_group.items():
        yield from (
            (name, w.reserved_in, each) for w in workloads if w.charged for each in w.holdings.values()
        )


def _amounts(queue: str, holding: Holding, pods: int) -> Amounts:
    amounts = {
        (queue, flavor, name): holding.cost.get(name, 0) * pods for name, flavor in holding.flavors.items()
    }
    return {place: amount for place, amount in amounts.items() if amount}
