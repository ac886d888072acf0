"""The settings that count for a cluster and where each came from, as `status` and `why` say it."""

from dataclasses import replace
from typing import Any

from scalegate.contract import names
from scalegate.contract.priorities import format_priorities
from scalegate.contract.settings import NAMESPACE_SETTINGS, Setting, Source
from scalegate.model.clusters import Cluster

_FROM = {
    Source.CLUSTER: "set on the cluster",
    Source.NAMESPACE: "from the Namespace",
    Source.ENFORCED: "enforced by the Namespace",
}
_LONGEST = 80


def settings_json(cluster: Cluster) -> dict[str, Any]:
    return {
        name: {"value": found.value, "source": found.source.value, "overrides": _overridden(cluster, name)}
        for name, found in _effective(cluster).items()
    }


def settings_cell(cluster: Cluster) -> str:
    found = _effective(cluster)
    cells = (f"{_bare(name)}={_short(each.value)} ({each.source.value})" for name, each in found.items())
    return ", ".join(cells) or "-"


def settings_sentences(cluster: Cluster) -> list[str]:
    sentences = []
    for name, found in _effective(cluster).items():
        own = _overridden(cluster, name)
        origin = f"set on its {cluster.parent.kind}" if cluster.parent else _FROM[Source.CLUSTER]
        origin = origin if found.source is Source.CLUSTER else _FROM[found.source]
        over = "" if own is None else f", which overrides the cluster's own {_short(own)}"
        sentences.append(f"{_bare(name)} is {_short(found.value)}, {origin}{over}.")
    if cluster.settings.get(names.IGNORE) is None and names.IGNORE in cluster.settings.own:
        sentences.append(
            f"Its own {_bare(names.IGNORE)} does nothing, since the Namespace enforces its settings."
        )
    return sentences


def _effective(cluster: Cluster) -> dict[str, Setting]:
    found = {name: each for name in NAMESPACE_SETTINGS if (each := cluster.settings.get(name))}
    priorities = {group.name: group.priority for group in cluster.groups if group.priority}
    if priorities and names.PRIORITIES in found and found[names.PRIORITIES].source is Source.CLUSTER:
        # The annotation and the groups' fields, together.
        found[names.PRIORITIES] = replace(found[names.PRIORITIES], value=format_priorities(priorities))
    return found


def _overridden(cluster: Cluster, name: str) -> str | None:
    """The cluster's own value, where the Namespace enforces another."""
    own, found = cluster.settings.own.get(name), cluster.settings.get(name)
    return own.value if own and found and own.value != found.value else None


def _bare(name: str) -> str:
    return name.partition("/")[2]


def _short(value: str) -> str:
    return value if len(value) <= _LONGEST else f"{value[: _LONGEST - 3]}..."
