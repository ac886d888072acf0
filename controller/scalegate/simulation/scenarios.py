"""A scenario file as a load and variants, so that the file of an experiment plays in simulated time too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from scalegate.contract.fields import FieldError
from scalegate.errors import UserError
from scalegate.experiment import scenario as written
from scalegate.experiment.inputs import Inputs, gather, namespace_of
from scalegate.experiment.result import ClusterState
from scalegate.experiment.timeline import complete, manifests_of
from scalegate.explain.inputs.snapshot import Entry, Snapshot, from_manifests
from scalegate.explain.plan.quota_changes import Figure, Setting
from scalegate.manifests.reading import Manifest
from scalegate.model.cost_rules import KueueConfig
from scalegate.model.parsing import Key
from scalegate.model.quantity import parse_quantity, to_units
from scalegate.simulation import load
from scalegate.simulation.history import History
from scalegate.simulation.variant import Timers, Variant

# An experiment marks a pod as running at its next look.
_POD_START = 1.0
# Neighbours name a ClusterQueue, so they need a LocalQueue of their own. No real namespace has this name.
_NEIGHBOURS = "(neighbours)"


@dataclass(frozen=True, slots=True)
class Staged:
    title: str
    snapshot: Snapshot
    load: load.Load
    variants: tuple[Variant, ...]
    clusters: Mapping[str, Key]  # by the names that the scenario has for them


def read_simulation(path: str, files: Sequence[str] = (), config: KueueConfig | None = None) -> Staged:
    """`files` take the place of the scenario's own manifests."""
    scenario, source = written.read_scenario(path)
    manifests = manifests_of(scenario, source, files)
    try:
        return stage(scenario, manifests, config)
    except FieldError as error:
        raise UserError(f"{source}: {error}") from None


def stage(
    scenario: written.Scenario, manifests: Sequence[Manifest], config: KueueConfig | None = None
) -> Staged:
    inputs = gather(manifests, any_size=True)
    scenario = complete(scenario, inputs).scenario
    snapshot = from_manifests(map(_open_to_all, manifests), None, config)
    for queue in dict.fromkeys(str(each.queue) for step in scenario.steps for each in step.neighbour):
        metadata = {"namespace": _NEIGHBOURS, "name": queue}
        snapshot.add(Entry({"kind": "LocalQueue", "metadata": metadata, "spec": {"clusterQueue": queue}}))
    keys = {
        name: (namespace_of(each.obj), each.obj["metadata"]["name"]) for name, each in inputs.clusters.items()
    }
    steps = (
        load.Step(name=str(step.name), changes=(*_limits(step, inputs), *_work(step, keys)), hold=step.hold)
        for step in scenario.steps
    )
    jobs = (keys[name] for name, each in inputs.clusters.items() if each.obj["kind"] == "RayJob")
    timers = Timers(pod_start=_POD_START, **scenario.timers.model_dump())
    variants = (
        Variant(
            name=each.name,
            scalegate=each.scalegate,
            changes=tuple(_limits(each, inputs)),
            allocate_timeout=each.allocate_timeout,
            return_after=each.return_after,
            borrowing=each.borrowing,
            timers=timers,
        )
        for each in scenario.variants
    )
    return Staged(scenario.title, snapshot, load.Load(steps=(*steps,), jobs=(*jobs,)), (*variants,), keys)


def endings(staged: Staged, history: History) -> list[dict[str, ClusterState]]:
    """Where each step left the clusters, under the names that an experiment's result has for them."""
    return [
        {name: step.clusters["/".join(key)] for name, key in staged.clusters.items()}
        for step in history.steps
    ]


def _open_to_all(manifest: Manifest) -> Manifest:
    """As in an experiment, a ClusterQueue takes every namespace, and so the neighbours too."""
    obj = manifest.obj
    if obj["kind"] != "ClusterQueue":
        return manifest
    return Manifest(obj | {"spec": {**(obj.get("spec") or {}), "namespaceSelector": {}}}, manifest.source)


def _limits(
    changes: written.Step | written.Variant, inputs: Inputs
) -> Iterator[load.SetQuota | load.SetNodes | load.SetResourceQuota]:
    if changes.quota:
        yield load.SetQuota(
            settings=tuple(each for quota in changes.quota for each in _settings(quota, inputs))
        )
    for quota in changes.resource_quota:
        yield load.SetResourceQuota(quota=(str(quota.namespace), str(quota.name)), hard=quota.hard)
    for nodes in changes.nodes:
        size = _in_units(nodes.allocatable) if nodes.allocatable else None
        yield load.SetNodes(flavor=nodes.flavor, count=nodes.count, allocatable=size)


def _settings(quota: written.Quota, inputs: Inputs) -> Iterator[Setting]:
    kind = "ClusterQueue" if quota.queue in inputs.named("ClusterQueue") else "Cohort"
    for field, amount in quota.amounts().items():
        figure = Figure(kind, quota.queue, quota.flavor, quota.resource, field)
        yield figure, to_units(quota.resource, parse_quantity(amount))


def _work(step: written.Step, keys: Mapping[str, Key]) -> Iterator[load.Change]:
    for neighbour in step.neighbour:
        pods = load.Pods(
            queue=(_NEIGHBOURS, str(neighbour.queue)),
            count=neighbour.pods,
            requests=_in_units(neighbour.requests or {}),
            priority=neighbour.priority or 0,
            flavor=neighbour.flavor,
        )
        yield load.SetNeighbour(name=neighbour.name, pods=pods)
    for driver in step.driver:
        yield load.SetDriver(cluster=keys[str(driver.cluster)], connected=driver.connected)
    for demand in step.demand:
        items = load.Items(
            count=demand.count,
            resources=demand.resources or {},
            labels=demand.labels or {},
            tasks=bool(demand.tasks),
            gang=demand.placement_group,
        )
        yield load.SetDemand(cluster=keys[str(demand.cluster)], name=demand.name, items=items)


def _in_units(amounts: Mapping[str, str]) -> dict[str, int]:
    return {name: to_units(name, parse_quantity(amount)) for name, amount in amounts.items()}
