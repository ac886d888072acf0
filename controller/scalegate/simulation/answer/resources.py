"""How resources are counted, ranked and named in an answer."""

from collections.abc import Iterable

from scalegate.explain.plan.moves import is_accelerator

_COMMON = {"cpu": "CPU", "memory": "GiB"}
_NAMES = _COMMON | {"nvidia.com/gpu": "GPU", "google.com/tpu": "TPU"}


def unit(resource: str) -> int:
    """Kueue's units in one core, GiB or device."""
    is_bytes = "memory" in resource or "storage" in resource or resource.startswith("hugepages-")
    return 1000 if resource == "cpu" else 2**30 if is_bytes else 1


def by_scarcity(resources: Iterable[str]) -> list[str]:
    """Accelerators, then CPU, then memory, then the rest."""
    return sorted(set(resources), key=lambda name: (not is_accelerator(name), name not in _COMMON, name))


def leading(resources: Iterable[str]) -> list[str]:
    """All the accelerators, or else the scarcest of the others."""
    ranked = by_scarcity(resources)
    return [each for each in ranked if is_accelerator(each)] or ranked[:1]


def short_name(resource: str) -> str:
    return _NAMES.get(resource, resource)
