"""What Ray sees in one replica of a worker group, and so which groups can stand in for it."""

import json
from collections.abc import Mapping
from fractions import Fraction

from scalegate.contract.fields import dig, shown
from scalegate.explain.subjects import Subject
from scalegate.model.clusters import Group
from scalegate.model.quantity import NANO, parse_quantity

Capacity = dict[str, Fraction]

ACCELERATORS = ("GPU", "TPU", "neuron_cores", "HPU", "NPU")
_IN_KUBERNETES = {"cpu": "CPU", "google.com/tpu": "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}


def capacity(subject: Subject, group: Group) -> Capacity:
    """As Ray's autoscaler reads it: `resources`, then `rayStartParams`, then the first container."""
    found: dict[str, int] = {}
    for container in group.shape.containers[:1]:
        for name, nanos in container.requests + container.limits:
            if nanos and (known := "GPU" if name.endswith("gpu") else _IN_KUBERNETES.get(name)):
                found[known] = -(-nanos // NANO) * NANO
    raw = subject.raw_group(group.name)
    params = raw.get("rayStartParams")
    given = {"CPU": dig(params, "num-cpus"), "GPU": dig(params, "num-gpus")}
    try:
        given |= _mapping(dig(params, "resources")) | _mapping(raw.get("resources"))
        found |= {name: parse_quantity(value) for name, value in given.items() if value is not None}
    except ValueError as error:
        where = f"group {shown(group.name)}: rayStartParams or resources"
        raise subject.entry.error(f"{where}: {error}") from None
    found.pop("memory", None)
    return {name: Fraction(nanos * group.hosts, NANO) for name, nanos in found.items() if nanos > 0}


def _mapping(value: object) -> dict[str, object]:
    if isinstance(value, str):  # JSON, quoted for a shell
        text = value.strip().strip("'\"").replace("\\", "")
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{shown(value)} is not a mapping of resources; give names and amounts")
    return dict(value or {})


def demand_of(replica: Capacity) -> Capacity:
    """What a replica is wanted for: its accelerators, or else its CPUs, or else its custom resources."""
    for names in (ACCELERATORS, ("CPU",)):
        if found := {name: replica[name] for name in names if name in replica}:
            return found
    return replica


def worth(replica: Capacity, demand: Capacity) -> Fraction:
    """How many times one replica holds the demand. Zero when it cannot run it."""
    return min((replica.get(name, 0) / amount for name, amount in demand.items()), default=Fraction(0))


def wastes_accelerators(replica: Capacity, demand: Capacity) -> bool:
    return any(name in replica and name not in demand for name in ACCELERATORS)
