"""A scenario checked against its manifests, with everything that it leaves implicit filled in."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from scalegate.contract.fields import FieldError, shown
from scalegate.contract.idle import idle_setting
from scalegate.contract.times import format_duration
from scalegate.errors import UserError
from scalegate.experiment.inputs import Inputs, gather, namespace_of, quota_entries
from scalegate.experiment.isolation import notes_on, retimed
from scalegate.experiment.scenario import (
    Demand,
    Neighbour,
    Quota,
    ResourceQuota,
    Scenario,
    Step,
    Variant,
    read_scenario,
)
from scalegate.manifests.ray_objects import as_cluster
from scalegate.manifests.reading import Manifest, Source, read_manifests
from scalegate.model.quantity import NANO, parse_quantity
from scalegate.policy.memory import Timers

T = TypeVar("T")
Changes = TypeVar("Changes", Step, Variant)

_NEW_QUOTA = "scenario"  # the name of a ResourceQuota that the manifests lack
_OBJECT_NAME = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*"
_DIVISIBLE = r"cpu|memory|ephemeral-storage|hugepages-\w+"
_DEVICE = r"(?!requests\.|limits\.)[a-z0-9-]+(\.[a-z0-9-]+)+/[\w.-]+"
_ON_A_NODE = rf"pods|{_DIVISIBLE}|{_DEVICE}"
# Any other key of a ResourceQuota holds back no pod.
_IN_A_QUOTA = (
    rf"(count/)?pods|(requests\.)?({_DIVISIBLE})|limits\.(cpu|memory|ephemeral-storage)|requests\.{_DEVICE}"
)


@dataclass(frozen=True)
class Experiment:
    scenario: Scenario  # each step, and each change in it, is complete
    inputs: Inputs


def load(path: str, files: Sequence[str] = ()) -> Experiment:
    """`files` take the place of the scenario's own manifests."""
    scenario, source = read_scenario(path)
    inputs = gather(manifests_of(scenario, source, files))
    try:
        return complete(scenario, inputs)
    except FieldError as error:
        raise UserError(f"{source}: {error}") from None


def manifests_of(scenario: Scenario, source: Source, files: Sequence[str]) -> Sequence[Manifest]:
    folder = Path(source.file).parent
    paths = files or [
        str((folder / each).absolute() if each == "-" else folder / each) for each in scenario.manifests
    ]
    if not paths:
        raise UserError(f"{source}: manifests: is missing; name files or folders there, or pass -f")
    for each in () if files else paths:
        with contextlib.suppress(OSError):  # reading it will say why
            if not Path(each).exists():
                raise UserError(f"{source}: manifests: there is no {each}; give it relative to the scenario")
    return read_manifests(paths)


def complete(scenario: Scenario, inputs: Inputs) -> Experiment:
    seen, variants = _Seen(inputs), []
    for index, variant in enumerate(scenario.variants):
        if variant.name in [each.name for each in scenario.variants[:index]]:
            raise FieldError(f"variants[{index}].name", f"{shown(variant.name)} is taken", "choose another")
        variants.append(seen.limits(f"variants[{index}]", variant))
    steps = [seen.step(index, step) for index, step in enumerate(scenario.steps)]
    for manifest in [*inputs.others, *inputs.clusters.values()]:
        inputs.notes += [f"{manifest}: {note}" for note in notes_on(manifest.obj)]
    for name, manifest in inputs.clusters.items():
        try:
            idle = idle_setting(as_cluster(retimed(manifest.obj, scenario.timers)))
        except FieldError as error:
            if scenario.timers.idle_termination or scenario.timers.idle_timeout:
                mend = "make idleTermination greater than idleTimeout, and see that the manifest's is valid"
                raise FieldError("timers", f"they turn idle termination off in {name}", mend) from None
            raise manifest.error(error) from None
        if idle and idle.seconds > 300 and manifest.obj["kind"] == "RayCluster":
            wait = format_duration(idle.seconds)
            inputs.notes.append(
                f"a step that leaves {name} idle waits {wait}; shorten timers.idleTermination"
            )
    if (
        any([each.nodes for each in steps] + [each.nodes for each in variants])
        and not scenario.timers.unschedulable_after
    ):
        wait = format_duration(Timers().unschedulable_after)
        inputs.notes.append(f"a step that runs out of nodes waits {wait}; shorten timers.unschedulableAfter")
    return Experiment(scenario.model_copy(update={"steps": steps, "variants": variants}), inputs)


def _entries(path: str, entries: Sequence[T]) -> Iterator[tuple[str, T]]:
    for index, entry in enumerate(entries):
        yield (f"{path}[{index}]" if len(entries) > 1 else path), entry


def _choose(path: str, name: str | None, choices: Collection[str], what: str) -> str:
    """A name may be left out where there is only one."""
    if name is None and len(choices) == 1:
        return next(iter(choices))
    if name is None or name not in choices:
        problem = "is missing" if name is None else f"{shown(name)} is no {what}"
        listed = ", ".join(list(choices)[:20])
        raise FieldError(path, problem, f"choose from {listed}" if listed else "add it to the manifests")
    return name


def _check_amounts(path: str, amounts: Mapping[str, str], names: str, examples: str) -> None:
    for name, amount in amounts.items():
        if not re.fullmatch(names, name):
            raise FieldError(path, f"{shown(name)} would limit no pod", f"write it like {examples}")
        if parse_quantity(amount) % NANO and not re.fullmatch(rf"(\w+\.)?({_DIVISIBLE})", name):
            raise FieldError(f"{path}.{name}", f"{shown(amount)} is a fraction", "write a whole number")


class _Seen:
    """Remembers the demands and neighbours of earlier steps."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._demands: dict[tuple[str, str], Demand] = {}
        self._neighbours: dict[str, Neighbour] = {}

    def step(self, index: int, step: Step) -> Step:
        at = f"steps[{index}]"
        if not any(value for key, value in step if key != "name"):
            mend = "give it a demand, driver, quota, resourceQuota, nodes, neighbour or hold"
            raise FieldError(at, "does nothing", mend)
        step = self.limits(at, step)
        filled = {
            "name": step.name or f"Step {index + 1}",
            "neighbour": [self._neighbour(*each) for each in _entries(f"{at}.neighbour", step.neighbour)],
            "demand": [self._demand(*each) for each in _entries(f"{at}.demand", step.demand)],
            "driver": [
                driver.model_copy(update={"cluster": self._cluster(path, driver.cluster)})
                for path, driver in _entries(f"{at}.driver", step.driver)
            ],
        }
        return step.model_copy(update=filled)

    def limits(self, at: str, changes: Changes) -> Changes:
        """The changes that steps and variants have in common."""
        for path, quota in _entries(f"{at}.quota", changes.quota):
            self.check_quota(path, quota)
        for path, nodes in _entries(f"{at}.nodes", changes.nodes):
            flavors = self._inputs.named("ResourceFlavor")
            _choose(f"{path}.flavor", nodes.flavor, flavors, "ResourceFlavor of the manifests")
            examples = "cpu, memory, pods or nvidia.com/gpu"
            _check_amounts(f"{path}.allocatable", nodes.allocatable or {}, _ON_A_NODE, examples)
        quotas = [
            self._resource_quota(*each) for each in _entries(f"{at}.resourceQuota", changes.resource_quota)
        ]
        return changes.model_copy(update={"resource_quota": quotas})

    def _resource_quota(self, path: str, quota: ResourceQuota) -> ResourceQuota:
        spaces = dict.fromkeys(namespace_of(each.obj) for each in self._inputs.clusters.values())
        namespace = _choose(f"{path}.namespace", quota.namespace, spaces, "namespace of a cluster")
        existing = self._inputs.named("ResourceQuota", namespace=namespace)
        name = quota.name or _choose(f"{path}.name", None, existing or [_NEW_QUOTA], "ResourceQuota")
        if not re.fullmatch(_OBJECT_NAME, name):
            raise FieldError(f"{path}.name", f"{shown(name)} is no object's name", "write it like team-limit")
        examples = "pods, requests.cpu, limits.memory or requests.nvidia.com/gpu"
        _check_amounts(f"{path}.hard", quota.hard, _IN_A_QUOTA, examples)
        return quota.model_copy(update={"namespace": namespace, "name": name})

    def check_quota(self, path: str, quota: Quota) -> None:
        queues = self._inputs.named("Cohort", "ClusterQueue")
        queue = queues[
            _choose(f"{path}.queue", quota.queue, queues, "ClusterQueue or Cohort of the manifests")
        ]
        flavors = dict.fromkeys(flavor for flavor, _ in quota_entries(queue))
        _choose(f"{path}.flavor", quota.flavor, flavors, f"flavor of {quota.queue}")
        resources = [entry["name"] for flavor, entry in quota_entries(queue) if flavor == quota.flavor]
        _choose(f"{path}.resource", quota.resource, resources, f"resource of flavor {quota.flavor}")
        if not quota.amounts():
            raise FieldError(path, "changes nothing", "set nominalQuota, borrowingLimit or lendingLimit")
        limits = quota.amounts().keys() - {"nominalQuota"}
        if limits and not any(map(queue["spec"].get, ("cohortName", "cohort", "parentName", "parent"))):
            raise FieldError(f"{path}.{min(limits)}", f"{quota.queue} is in no cohort", "put it in one")

    def _cluster(self, path: str, name: str | None) -> str:
        return _choose(f"{path}.cluster", name, self._inputs.clusters, "cluster of the manifests")

    def _demand(self, path: str, demand: Demand) -> Demand:
        cluster = self._cluster(path, demand.cluster)
        for name, meant in {"cpu": "CPU", "gpu": "GPU", "nvidia.com/gpu": "GPU"}.items():
            if name in (demand.resources or {}):
                raise FieldError(f"{path}.resources", f"Ray has no resource {name}", f"write {meant}")
        first = Demand(count=0, resources={"CPU": 1})
        # New resources describe new work, which inherits nothing.
        before = first if demand.resources else self._demands.get((cluster, demand.name), first)
        demand = before.model_copy(update=demand.model_dump(exclude_none=True) | {"cluster": cluster})
        if demand.tasks and demand.placement_group:
            raise FieldError(
                f"{path}.tasks", "a placement group's bundles are no tasks", "leave one of them out"
            )
        self._demands[cluster, demand.name] = demand
        return demand

    def _neighbour(self, path: str, neighbour: Neighbour) -> Neighbour:
        if before := self._neighbours.get(neighbour.name):
            for key, value in neighbour.model_dump(exclude_none=True, exclude={"pods"}).items():
                if value != getattr(before, key):
                    raise FieldError(f"{path}.{key}", "differs from an earlier step", "use another name")
            return before.model_copy(update={"pods": neighbour.pods})
        if not neighbour.requests:
            raise FieldError(f"{path}.requests", "is missing", "say what one pod takes, like {cpu: 4}")
        queues = self._inputs.named("ClusterQueue")
        name = _choose(f"{path}.queue", neighbour.queue, queues, "ClusterQueue of the manifests")
        entries = list(quota_entries(queues[name]))
        flavor = _choose(f"{path}.flavor", neighbour.flavor, dict(entries), f"flavor of {name}")
        for resource in neighbour.requests:
            covered = [entry["name"] for each, entry in entries if each == flavor]
            _choose(f"{path}.requests", resource, covered, f"resource of flavor {flavor}")
        neighbour = neighbour.model_copy(update={"queue": name, "flavor": flavor})
        self._neighbours[neighbour.name] = neighbour
        return neighbour
