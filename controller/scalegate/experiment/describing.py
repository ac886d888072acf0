"""A scenario's changes in words, for the outline, the result and errors."""

from collections.abc import Mapping

from scalegate.contract.times import format_duration
from scalegate.experiment.scenario import Nodes, Quota, ResourceQuota, Step, Variant
from scalegate.experiment.timeline import Experiment


def describe(step: Step) -> list[str]:
    """A sentence for each change."""
    lines = describe_limits(step)
    for other in step.neighbour:
        takes = f"asks for {other.pods} \u00d7 ({_listed(other.requests)}) of {other.queue}/{other.flavor}"
        lines.append(f"{other.name} {takes if other.pods else 'leaves'}")
    lines += [
        f"a driver {'connects to' if each.connected else 'leaves'} {each.cluster}" for each in step.driver
    ]
    for demand in step.demand:
        gang = f" as a {demand.placement_group} placement group" if demand.placement_group else ""
        gang = gang or (" for tasks" if demand.tasks else "")
        needs = f"needs {demand.count} \u00d7 ({_listed(demand.resources)}){gang}"
        lines.append(f"{demand.name} on {demand.cluster} {needs if demand.count else 'ends'}")
    return lines


def describe_limits(changes: Step | Variant) -> list[str]:
    return [
        *map(describe_quota, changes.quota),
        *map(describe_resource_quota, changes.resource_quota),
        *map(_describe_nodes, changes.nodes),
    ]


def describe_resource_quota(quota: ResourceQuota) -> str:
    return f"ResourceQuota {quota.namespace}/{quota.name}: {_listed(quota.hard)}"


def _describe_nodes(nodes: Nodes) -> str:
    size = _listed(nodes.allocatable) or "one pod"
    return f"nodes of {nodes.flavor}: " + (f"{nodes.count} \u00d7 ({size})" if nodes.count else "none")


def _listed(amounts: Mapping[str, object] | None) -> str:
    pairs = (amounts or {}).items()
    return ", ".join(
        f"{name} {each:g}" if isinstance(each, float) else f"{name} {each}" for name, each in pairs
    )


def describe_quota(quota: Quota) -> str:
    changes = ", ".join(f"{name} {amount}" for name, amount in quota.amounts().items())
    return f"{quota.resource} of {quota.queue}/{quota.flavor}: {changes}"


def outline(experiment: Experiment) -> list[str]:
    scenario = experiment.scenario
    lines = [scenario.title, f"Clusters: {', '.join(experiment.inputs.clusters)}"]
    for variant in scenario.variants:
        lines.append(f"Variant {variant.name}: {'with' if variant.scalegate else 'without'} scalegate")
        lines += [f"  {each}" for each in describe_limits(variant)]
    for number, step in enumerate(scenario.steps, 1):
        held = [f"lasts at least {format_duration(step.hold)}"] if step.hold else []
        lines += [f"{number}. {step.name}", *(f"  {each}" for each in [*describe(step), *held])]
    return lines
