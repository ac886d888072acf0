"""What the API server takes in a template, and refuses only when KubeRay makes a pod of it."""

from collections.abc import Iterator

from scalegate.contract.fields import shown
from scalegate.model.parsing import QUEUE_LABEL
from scalegate.model.pods import Container
from scalegate.model.problem import Blocks, Problem
from scalegate.model.quantity import NANO
from scalegate.model.ray_spec import ClusterSpec, GroupSpec, WorkerSpec
from scalegate.model.validation.rules import DNS_LABEL, DNS_NAME, Rule, broken, is_label

_STANDARD = ("cpu", "memory", "ephemeral-storage")
_MEANT = {"cpus": "cpu", "mem": "memory", "gpu": "nvidia.com/gpu", "gpus": "nvidia.com/gpu"}


def pod_problems(spec: ClusterSpec, path: str) -> Iterator[Problem]:
    whole = bool(spec.label(QUEUE_LABEL))
    for field, group in spec.all_groups(path):
        name = group.name if isinstance(group, WorkerSpec) else ""
        blocks = Blocks.GROUP if name else Blocks.CLUSTER
        if name and not whole and not (DNS_NAME.fullmatch(name.lower()) and is_label("group", name)):
            rule = (
                f"{field}.groupName",
                f"{shown(name)} in the name of a pod",
                "use letters, digits and dashes",
            )
            yield from broken("Kubernetes", [rule], blocks, name, code="invalid-value")
        yield from broken("Kubernetes", _template(group, f"{field}.template"), blocks, name)
        for key, containers in (
            ("containers", group.shape.containers),
            ("initContainers", group.shape.init_containers),
        ):
            for index, container in enumerate(containers):
                where = f"{field}.template.spec.{key}[{index}].resources"
                yield from broken("Kubernetes", _resources(container, where), blocks, name)
                # Kueue checks this much itself, in every pod set of a Workload.
                yield from broken(
                    "Kubernetes", _amounts(container, where), Blocks.CLUSTER if whole else blocks, name
                )


def _template(group: GroupSpec, field: str) -> Iterator[Rule]:
    seen = set()
    for index, container in enumerate(group.containers):
        where = f"{field}.spec.containers[{index}]"
        if not container.image:
            yield where, "without an image", "add one"
        if container.name in seen or not DNS_LABEL.fullmatch(container.name):
            remedy = "give each container its own name, of lower-case letters, digits and dashes"
            yield f"{where}.name", shown(container.name), remedy
        seen.add(container.name)
    for key, pairs in (
        ("metadata.labels", group.labels.items()),
        ("spec.nodeSelector", group.shape.node_selector),
    ):
        for name, value in pairs:
            if not is_label(name, value):
                yield f"{field}.{key}", f"with {shown(f'{name}: {value}')}", "write it as a Kubernetes label"


def _amounts(container: Container, field: str) -> Iterator[Rule]:
    requests, limits = dict(container.requests), dict(container.limits)
    for name in requests | limits:
        if min(requests.get(name, 0), limits.get(name, 0)) < 0:
            yield field, f"with a negative amount of {shown(name)}", "correct it"
        elif name in limits and requests.get(name, 0) > limits[name]:
            yield field, f"with a request for {shown(name)} above its limit", "raise the limit"


def _resources(container: Container, field: str) -> Iterator[Rule]:
    requests, limits = dict(container.requests), dict(container.limits)
    for name in requests | limits:
        if name in _STANDARD or "kubernetes.io/" in name:
            continue
        if not is_label(name) or not ("/" in name or name.startswith("hugepages-")):
            meant = name.lower() if name.lower() in _STANDARD else _MEANT.get(name.lower())
            yield (
                field,
                f"with {shown(name)}, which is no resource",
                f"write {meant or 'it like cpu or nvidia.com/gpu'}",
            )
        elif name not in limits or requests.get(name, limits[name]) < limits[name]:
            yield field, f"with a request for {name} and no equal limit", "give the same amount in limits"
        elif limits[name] % NANO:
            yield (
                field,
                f"with a fraction of {name}",
                "ask for whole ones; a Ray task may still take a fraction",
            )
