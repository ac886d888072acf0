"""Namespaces, for their labels and for the defaults that they give their clusters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from scalegate.contract.fields import Json
from scalegate.contract.settings import effective_priorities, namespace_defaults
from scalegate.model.clusters import Cluster
from scalegate.model.parsing import Meta, parse


@dataclass(frozen=True, slots=True)
class Namespace:
    name: str
    labels: Mapping[str, str]
    defaults: Mapping[str, str]  # by annotation


def parse_namespace(obj: Json) -> Namespace:
    wire = parse(Meta, obj)
    return Namespace(wire.name, wire.labels or {}, namespace_defaults(obj))


def with_defaults(cluster: Cluster, namespace: Namespace | None) -> Cluster:
    """For a cluster that does not exist yet, and so carries no copy of its Namespace's defaults."""
    if namespace is None or not namespace.defaults:
        return cluster
    settings = replace(cluster.settings, defaults=namespace.defaults)
    own = {group.name: group.priority for group in cluster.groups if group.priority}
    priorities = effective_priorities(settings, own, (each.name for each in cluster.groups), lambda _: None)
    groups = tuple(replace(group, priority=priorities.get(group.name, 0)) for group in cluster.groups)
    return replace(cluster, settings=settings, ignored=settings.ignored, groups=groups)
