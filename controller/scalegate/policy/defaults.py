"""What the controller hands to a cluster's extension: its Namespace's defaults, and the ranks of its groups.

The Namespace is the only source. Whatever else stands in `scalegate.dev/defaults` is written over.
"""

from dataclasses import replace

from scalegate.contract import names
from scalegate.contract.fields import FieldError
from scalegate.contract.settings import Settings, Source, format_defaults, ranks_by_flavor
from scalegate.model.clusters import Cluster, Group
from scalegate.model.view import View
from scalegate.quota.cost import pod_cost
from scalegate.quota.flavors import is_eligible

_SPARING = (names.IGNORE, names.IDLE_ACTION, names.KEEP_UNTIL, names.ENFORCE)


def handover(view: View, cluster: Cluster) -> str | None:
    """What the annotation should be. None means absent."""
    namespace = view.namespace_named.one(cluster.namespace)
    if not (
        (namespace and namespace.defaults)
        or cluster.settings.defaults
        or names.RANK_BY in cluster.settings.own
    ):
        return None  # most clusters, on every decision
    if namespace is None and _may_be_spared(cluster.settings):
        return cluster.mark(names.DEFAULTS)
    settings = replace(cluster.settings, defaults=namespace.defaults if namespace else {})
    ignore = settings.get(names.IGNORE)
    if settings.ignored and ignore and ignore.source is Source.CLUSTER:
        return None
    return format_defaults(cluster.uid, settings.defaults, flavor_ranks(view, cluster, settings))


def is_handed_over(view: View, cluster: Cluster) -> bool:
    """If not, the cluster's settings are out of date, or were never its Namespace's."""
    return not cluster.exists or handover(view, cluster) == cluster.mark(names.DEFAULTS)


def _may_be_spared(settings: Settings) -> bool:
    """Losing the right to read Namespaces must not end a cluster that its defaults were sparing."""
    return names.IDLE_SECONDS in settings.own and any(name in settings.defaults for name in _SPARING)


def flavor_ranks(view: View, cluster: Cluster, settings: Settings) -> dict[str, int]:
    """Priorities by the order of the groups' flavors in the ClusterQueue, where `rank-by` asks for them."""
    try:
        if not ranks_by_flavor(settings):
            return {}
    except FieldError:
        return {}
    places = {group.name: place for group in cluster.groups if (place := _place(view, cluster, group))}
    last_first = sorted(set(places.values()), reverse=True)
    if len(last_first) < 2:
        return {}
    return {name: last_first.index(place) + 1 for name, place in places.items()}


def _place(view: View, cluster: Cluster, group: Group) -> tuple[int, ...]:
    """In each of the queue's resource groups, the first flavor that takes the group. Empty if none does."""
    queue = view.queue_behind((cluster.namespace, cluster.local_queue or group.local_queue or "default"))
    asked = pod_cost(view, cluster.namespace, group.shape).keys()
    place = []
    for resource_group in queue.resource_groups if queue else ():
        flavors = map(view.flavor_named.one, resource_group.flavors)
        fitting = [
            index for index, flavor in enumerate(flavors) if flavor and is_eligible(group.shape, flavor)
        ]
        if not resource_group.resources & asked:
            place.append(0)
        elif fitting:
            place.append(fitting[0])
        else:
            return ()
    return tuple(place)
