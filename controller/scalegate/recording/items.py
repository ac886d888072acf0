"""The items of Ray work that one worker pod stands for.

The API does not show Ray's tasks, so a worker counts as full. Its items ask for all that the pod offers,
which keeps other items off it in a replay, but for nothing that would tie them to the group they ran in.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

from scalegate.model.ray_resources import demand_of
from scalegate.recording.state import Cluster, Group, Worker
from scalegate.traces.rows import COLUMNS


@dataclass(frozen=True, slots=True)
class Items:
    count: int
    resources: dict[str, float]
    labels: dict[str, str]


def main_resource(group: Group) -> str:
    """What its workers are wanted for: an accelerator, or else CPU. Empty if they offer nothing."""
    return min(demand_of({name: Fraction(amount) for name, amount in group.offers.items()}), default="")


def size_of(group: Group) -> int:
    return group.offers.get(main_resource(group), 0)


def alike(cluster: Cluster, group: Group) -> dict[str, Group]:
    """The groups whose workers are wanted for the same resource, this one included."""
    main = main_resource(group)
    return {name: each for name, each in cluster.groups.items() if main_resource(each) == main}


def items_of(cluster: Cluster, worker: Worker) -> Items:
    own = cluster.groups[worker.group]
    others = alike(cluster, own)
    # The demand was meant for these, so it fits them. That it would fit a lower group is an assumption.
    known = [own, *(others[name] for name in worker.stands_in_for if name in others)]
    size = math.gcd(*map(size_of, known))
    fitting = known + [
        each for each in others.values() if each.priority < own.priority and size_of(each) >= size
    ]
    resources = {
        name: min(each.offers.get(name, 0) * 1000 // (size_of(each) // size) for each in fitting) / 1000
        for name in own.offers
        if name.lower() not in COLUMNS
    }
    labels = {
        key: value for key, value in own.labels.items() if all(e.labels.get(key) == value for e in fitting)
    }
    return Items(size_of(own) // size, {name: n for name, n in resources.items() if n}, labels)
