"""What all the clusters of a variant share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from scalegate.simulation.engine.agenda import Agenda
from scalegate.simulation.engine.books import Books, MeteredView
from scalegate.simulation.engine.shortages import NodePools, ResourceQuotas
from scalegate.simulation.kueue import Admitted, Evicted, Kueue
from scalegate.simulation.variant import Variant

_PLENTIFUL = ("cpu", "memory", "ephemeral-storage", "pods")


class Owner(Protocol):
    """Of a job that Kueue has."""

    uid: str
    title: str  # with its kind

    def admitted(self, news: Admitted) -> None: ...

    def evicted(self, news: Evicted) -> int:
        """Returns the items that were interrupted."""


@dataclass(slots=True)
class Platform:
    variant: Variant
    view: MeteredView
    agenda: Agenda
    books: Books
    kueue: Kueue
    resource_quotas: ResourceQuotas | None  # None where no namespace ever has one
    node_pools: NodePools | None  # None where there are always enough nodes
    pod_start: float = 0.0
    owners: dict[str, tuple[Owner, str]] = field(default_factory=dict)  # by job, with its ClusterQueue
    touched: dict[str, None] = field(default_factory=dict)  # the UIDs of the clusters that have changed
    serials: "count[int]" = field(default_factory=count)


def scarcest_first(flavors: Mapping[str, str]) -> tuple[str, ...]:
    """From the flavors by resource."""
    resources = sorted(flavors, key=lambda name: _PLENTIFUL.index(name) if name in _PLENTIFUL else -1)
    return tuple(dict.fromkeys(flavors[name] for name in resources))
