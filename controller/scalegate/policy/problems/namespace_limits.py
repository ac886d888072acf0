"""Problems with the LimitRanges and ResourceQuotas of a namespace, which hold whatever Kueue admits."""

from collections.abc import Iterator
from dataclasses import replace

from scalegate.contract.fields import MAX_INT32
from scalegate.model.clusters import Cluster
from scalegate.model.cost_rules import Limit
from scalegate.model.pods import PodShape
from scalegate.model.problem import Blocks, Level, Problem
from scalegate.model.quantity import format_amount, to_units
from scalegate.model.view import View
from scalegate.model.wording import counted, listed
from scalegate.quota.pod_sets import head_shape
from scalegate.quota.resource_quota import NamespaceQuotas, PodUsage, pod_usage, worker_usage


def namespace_problems(view: View, cluster: Cluster) -> Iterator[Problem]:
    for limit_range in view.limit_ranges_in[cluster.namespace]:
        subject = f"LimitRange {limit_range.name}"
        for group, shape in [("", head_shape(cluster)), *((g.name, g.shape) for g in cluster.groups)]:
            for limit in limit_range.limits:
                for breach in _breaches(limit, shape) if limit.type == "Container" else ():
                    sentence = f"{subject} refuses the pods of {_title(group)}: a container has {breach}"
                    whole = not group or cluster.local_queue  # Kueue checks every pod set of a Workload
                    remedy = "change the container's resources, or the LimitRange"
                    blocks = Blocks.CLUSTER if whole else Blocks.GROUP
                    yield Problem("limit-range", subject, sentence, remedy, blocks=blocks, group=group)
    if view.resource_quotas_in[cluster.namespace]:
        yield from _resource_quotas(view, cluster)


def _breaches(limit: Limit, shape: PodShape) -> Iterator[str]:
    def text(name: str, nanos: int) -> str:
        return format_amount(name, to_units(name, nanos))

    least, most, default = dict(limit.min), dict(limit.max), dict(limit.default)
    for container in shape.containers + shape.init_containers:
        for name, nanos in container.requests + container.limits:
            has = f"{text(name, nanos)} {name}"
            if nanos > most.get(name, nanos):
                yield f"{has}, above the maximum of {text(name, most[name])}"
            elif nanos < least.get(name, nanos):
                yield f"{has}, below the minimum of {text(name, least[name])}"
            elif nanos > default.get(name, nanos) and name not in dict(container.limits):
                yield f"a request for {has}, above the default limit of {text(name, default[name])}"


def _resource_quotas(view: View, cluster: Cluster) -> Iterator[Problem]:
    """As if the cluster were alone in its namespace. What others use comes and goes, and raises a gate."""
    namespace = cluster.namespace
    alone = NamespaceQuotas([replace(each, used=()) for each in view.resource_quotas_in[namespace]])
    head = pod_usage(view, namespace, head_shape(cluster))
    yield from _against_quotas(alone, head, "", 1, 1)
    alone.take(head, 1)
    pods = [(group, worker_usage(view, namespace, group.shape)) for group in cluster.groups]
    for group, pod in pods:
        least, most = group.min_replicas * group.hosts, group.max_replicas * group.hosts
        # Without a maxReplicas nobody has said how large the group should get.
        wanted = most if group.max_replicas < MAX_INT32 else max(least, group.hosts)
        yield from _against_quotas(alone, pod, group.name, least, wanted)
        alone.take(pod, least)


def _against_quotas(
    quotas: NamespaceQuotas, pod: PodUsage, group: str, least: int, wanted: int
) -> Iterator[Problem]:
    blocks = Blocks.GROUP if group else Blocks.CLUSTER
    for name, resources in quotas.unspecified(pod).items():
        subject = f"ResourceQuota {name}"
        sentence = f"{subject} refuses the pods of {_title(group)}: a container states no {listed(resources)}"
        remedy = "state that in every container, or give it a default in a LimitRange"
        yield Problem("resource-quota", subject, sentence, remedy, blocks=blocks, group=group)
    if (room := quotas.room(pod)) and room.pods < wanted:
        subject, never = f"ResourceQuota {room.quota}", room.pods < least
        asks = f"needs {least}" if never else f"may ask for {wanted}"
        yield Problem(
            "resource-quota",
            subject,
            f"Whatever Kueue admits, {subject} has {room.resource} for only {counted(room.pods, 'pod')} of "
            f"{_title(group)}, which {asks}",
            "raise the ResourceQuota" + (f", or lower {'min' if never else 'max'}Replicas" if group else ""),
            Level.ERROR if never else Level.WARNING,
            blocks if never else None,
            group,
        )


def _title(group: str) -> str:
    return f"group {group}" if group else "the head"
