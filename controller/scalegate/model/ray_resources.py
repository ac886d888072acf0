"""What Ray sees in one replica of a worker group, and so which groups can stand in for it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction

from scalegate.contract.fallback import ACCELERATORS
from scalegate.model.quantity import NANO, parse_quantity
from scalegate.model.ray_spec import WorkerSpec

Capacity = dict[str, Fraction]

_IN_KUBERNETES = {"cpu": "CPU", "google.com/tpu": "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}
_GPU = re.compile(r".*gpu|nvidia\.com/mig-\d+g\.\d+gb")


def ray_name(resource: str) -> str | None:
    """The name under which KubeRay gives a container's resource to Ray."""
    return "GPU" if _GPU.fullmatch(resource) else _IN_KUBERNETES.get(resource)


def offers(group: WorkerSpec) -> Capacity:
    """`resources` wins over `rayStartParams`, and that over the first container. Bad values are left out."""
    found: dict[str, int] = {}
    for container in group.shape.containers[:1]:
        for name, nanos in container.requests + container.limits:
            if nanos and (known := ray_name(name)):
                found[known] = _whole(nanos)
    params = {"CPU": group.param("num-cpus"), "GPU": group.param("num-gpus")}
    for name, value in {
        **params,
        **(custom_resources(group.param("resources")) or {}),
        **group.ray_resources,
    }.items():
        with suppress(ValueError):
            found[name] = found.get(name, 0) if value is None else ray_amount(value)
    found.pop("memory", None)
    return {name: Fraction(nanos * max(1, group.hosts), NANO) for name, nanos in found.items() if nanos > 0}


def ray_amount(value: object) -> int:
    """In billionths. Ray's autoscaler rounds up to whole units, and takes 1K for 1k."""
    return _whole(parse_quantity(re.sub("K$", "k", str(value))))


def _whole(nanos: int) -> int:
    return -(-nanos // NANO) * NANO


def custom_resources(param: object) -> Mapping[str, object] | None:
    """The start parameter `resources`, which is JSON in quotes for a shell. None when it is not."""
    try:
        value = json.loads(param[1:-1].replace("\\", "")) if isinstance(param, str) else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def demand_of(replica: Capacity) -> Capacity:
    """What a replica is wanted for: its accelerators, or else its CPUs, or else its custom resources."""
    for names in (ACCELERATORS, ("CPU",)):
        if found := {name: replica[name] for name in names if name in replica}:
            return found
    return replica


def worth(replica: Capacity, demand: Capacity) -> Fraction:
    """How many times one replica holds the demand. Zero when it cannot run it."""
    return min((replica.get(name, 0) / amount for name, amount in demand.items()), default=Fraction(0))
