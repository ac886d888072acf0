"""What Ray's autoscaler cannot read in a RayCluster. It reads the whole, so one group stops all scaling."""

from collections.abc import Callable, Iterator

from scalegate.contract.fields import shown
from scalegate.model.problem import Blocks, Problem
from scalegate.model.ray_resources import custom_resources, ray_amount, ray_name
from scalegate.model.ray_spec import ClusterSpec, GroupSpec, WorkerSpec
from scalegate.model.validation.rules import Rule, broken


def ray_problems(spec: ClusterSpec, path: str) -> Iterator[Problem]:
    if not spec.autoscales:
        return
    rules = [rule for field, group in spec.all_groups(path) for rule in _resources(group, field)]
    if spec.groups is None:
        rules.append((path, "without workerGroupSpecs", "add a worker group, or turn autoscaling off"))
    for field, group in spec.workers(path):
        if group.name == "headgroup":
            rules.append(
                (f"{field}.groupName", "headgroup, which is its name for the head", "rename the group")
            )
        yield from _unseen_accelerators(group, field)
    yield from broken("Ray's autoscaler", rules, Blocks.AUTOSCALING)


def _resources(group: GroupSpec, field: str) -> Iterator[Rule]:
    stated = [name for each in group.shape.containers[:1] for name, _ in each.requests + each.limits]
    if (
        group.containers
        and not ("cpu" in stated or "CPU" in group.ray_resources)
        and group.param("num-cpus") is None
    ):
        yield field, "without a number of CPUs", "give its first container a cpu request, or set num-cpus"
    for name in "num-cpus", "num-gpus", "memory":
        if (value := group.param(name)) is not None and not _reads(int, str(value)):
            yield f"{field}.rayStartParams.{name}", shown(value), "write a whole number"
    if (value := group.param("resources")) is not None:
        custom = custom_resources(value)
        if custom is None or not all(isinstance(amount, int) for amount in custom.values()):
            remedy = r"""write it like '"{\"name\": 1}"', with both pairs of quotes and whole numbers"""
            yield f"{field}.rayStartParams.resources", shown(value), remedy
    for name, value in group.ray_resources.items():
        if not _reads(ray_amount, str(value)):
            yield f"{field}.resources", f"with {shown(f'{name}: {value}')}", "write the amount like 2 or 4Gi"


def _reads(reader: Callable[[str], object], text: str) -> bool:
    try:
        reader(text)
    except ValueError:
        return False
    return True


def _unseen_accelerators(group: WorkerSpec, field: str) -> Iterator[Problem]:
    """KubeRay tells a running node of more kinds of accelerator than the autoscaler finds in the spec."""
    asked = [name for each in group.shape.containers[:1] for name, n in each.requests + each.limits if n]
    told = {*group.ray_resources, *(custom_resources(group.param("resources")) or ())}
    if group.param("num-gpus") is not None or any(name.endswith("gpu") for name in asked):
        told.add("GPU")
    for resource in dict.fromkeys(asked):
        if (name := ray_name(resource)) in ("GPU", "neuron_cores") and name not in told:
            how = "num-gpus in its rayStartParams" if name == "GPU" else f"{name} in its resources"
            yield Problem(
                "accelerator-unseen",
                field,
                f"Ray's autoscaler does not count {resource} as {name}, so such work never makes group "
                f"{group.name} grow",
                f"set {how}",
                blocks=Blocks.GROUP,
                group=group.name,
            )
