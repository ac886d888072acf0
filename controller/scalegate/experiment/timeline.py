"""A scenario checked against its manifests, with everything that it leaves implicit filled in."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from scalegate.contract.fields import FieldError, shown
from scalegate.contract.idle import idle_setting
from scalegate.contract.times import format_duration
from scalegate.errors import UserError
from scalegate.experiment.inputs import Inputs, gather, quota_entries
from scalegate.experiment.isolation import notes_on, retimed
from scalegate.experiment.scenario import Demand, Neighbour, Quota, Scenario, Step, read_scenario
from scalegate.manifests.ray_objects import as_cluster
from scalegate.manifests.reading import read_manifests

T = TypeVar("T")


@dataclass(frozen=True)
class Experiment:
    scenario: Scenario  # each step, and each change in it, is complete
    inputs: Inputs


def load(path: str, files: Sequence[str] = ()) -> Experiment:
    """`files` take the place of the scenario's own manifests."""
    scenario, source = read_scenario(path)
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
    inputs = gather(read_manifests(paths))
    try:
        return complete(scenario, inputs)
    except FieldError as error:
        raise UserError(f"{source}: {error}") from None


def complete(scenario: Scenario, inputs: Inputs) -> Experiment:
    seen = _Seen(inputs)
    for index, variant in enumerate(scenario.variants):
        if variant.name in [each.name for each in scenario.variants[:index]]:
            raise FieldError(f"variants[{index}].name", f"{shown(variant.name)} is taken", "choose another")
        for path, quota in _entries(f"variants[{index}].quota", variant.quota):
            seen.check_quota(path, quota)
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
    return Experiment(scenario.model_copy(update={"steps": steps}), inputs)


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


class _Seen:
    """Remembers the demands and neighbours of earlier steps."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._demands: dict[tuple[str, str], Demand] = {}
        self._neighbours: dict[str, Neighbour] = {}

    def step(self, index: int, step: Step) -> Step:
        at = f"steps[{index}]"
        if not (step.quota or step.neighbour or step.driver or step.demand or step.hold):
            raise FieldError(at, "does nothing", "give it a demand, driver, quota, neighbour or hold")
        for path, quota in _entries(f"{at}.quota", step.quota):
            self.check_quota(path, quota)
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


def describe(step: Step) -> list[str]:
    """A sentence for each change."""

    def amounts(given: object) -> str:
        pairs = given.items() if isinstance(given, dict) else ()
        return ", ".join(
            f"{name} {each:g}" if isinstance(each, float) else f"{name} {each}" for name, each in pairs
        )

    lines = [describe_quota(each) for each in step.quota]
    for other in step.neighbour:
        takes = f"asks for {other.pods} \u00d7 ({amounts(other.requests)}) of {other.queue}/{other.flavor}"
        lines.append(f"{other.name} {takes if other.pods else 'leaves'}")
    lines += [
        f"a driver {'connects to' if each.connected else 'leaves'} {each.cluster}" for each in step.driver
    ]
    for demand in step.demand:
        gang = f" as a {demand.placement_group} placement group" if demand.placement_group else ""
        needs = f"needs {demand.count} \u00d7 ({amounts(demand.resources)}){gang}"
        lines.append(f"{demand.name} on {demand.cluster} {needs if demand.count else 'ends'}")
    return lines


def describe_quota(quota: Quota) -> str:
    changes = ", ".join(f"{name} {amount}" for name, amount in quota.amounts().items())
    return f"{quota.resource} of {quota.queue}/{quota.flavor}: {changes}"


def outline(experiment: Experiment) -> list[str]:
    scenario = experiment.scenario
    lines = [scenario.title, f"Clusters: {', '.join(experiment.inputs.clusters)}"]
    for variant in scenario.variants:
        lines.append(f"Variant {variant.name}: {'with' if variant.scalegate else 'without'} scalegate")
        lines += [f"  {describe_quota(each)}" for each in variant.quota]
    for number, step in enumerate(scenario.steps, 1):
        held = [f"lasts at least {format_duration(step.hold)}"] if step.hold else []
        lines += [f"{number}. {step.name}", *(f"  {each}" for each in [*describe(step), *held])]
    return lines
