"""The API server's arithmetic for ResourceQuotas, which refuse a pod when it is created.

Amounts are in billionths, under the quota's own names, such as `requests.cpu`, `limits.memory` and `pods`.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from scalegate.model.cost_rules import Limit
from scalegate.model.pods import Container, PodShape
from scalegate.model.quantity import NANO, format_amount, summed, to_units
from scalegate.model.resource_quotas import Refusal, ResourceQuota, ScopeRequirement
from scalegate.model.view import View
from scalegate.quota.cost import over_containers

_Nanos = dict[str, int]
_Pairs = tuple[tuple[str, int], ...]

_COMPUTE = ("cpu", "memory")  # a quota on one of these makes every container state it
_BUILT_IN = (*_COMPUTE, "ephemeral-storage")
_MOST_CORRECTIONS, _LONGEST_KEY, _LARGEST = 16, 300, 2**63 - 1  # within what a gate's record may hold
_WAIT_FOR_GCS = ("cpu", NANO // 5), ("memory", 256 * 2**20 * NANO)


@dataclass(frozen=True, slots=True)
class PodUsage:
    """One pod as a ResourceQuota sees it."""

    amounts: Mapping[str, int]
    unspecified: frozenset[str]  # of cpu and memory, what some container does not state
    scopes: frozenset[str]
    priority_class: str
    # By QUOTA/RESOURCE and in Kueue's units, what the API server charged where the template says otherwise.
    corrections: _Pairs = ()


@dataclass(frozen=True, slots=True)
class QuotaRoom:
    """How many more pods one resource of one ResourceQuota has room for."""

    quota: str
    resource: str
    hard: int
    used: int
    per_pod: int

    @property
    def pods(self) -> int:
        return max(0, self.hard - self.used) // self.per_pod

    def __str__(self) -> str:
        name = _plain(self.resource)
        hard, used, per_pod = (
            format_amount(name, to_units(name, each)) for each in (self.hard, self.used, self.per_pod)
        )
        in_use = f"{used} of {hard} {self.resource} in use"
        return f"ResourceQuota {self.quota} has {in_use}, and a pod takes {per_pod}"


class NamespaceQuotas:
    """What is left of a namespace's ResourceQuotas, as pods are counted against them."""

    def __init__(self, quotas: Collection[ResourceQuota]) -> None:
        self._quotas = sorted(quotas, key=lambda quota: quota.name)
        self._used = {quota.name: dict(quota.used) for quota in quotas}

    def room(self, pod: PodUsage) -> QuotaRoom | None:
        """The tightest. None when no ResourceQuota limits this pod."""
        return min(self._rooms(pod), key=lambda room: room.pods, default=None)

    def take(self, pod: PodUsage, count: int) -> None:
        """A negative count gives back what existing pods use."""
        for room in list(self._rooms(pod)):
            self._used[room.quota][room.resource] = max(0, room.used + count * room.per_pod)

    def unspecified(self, pod: PodUsage) -> dict[str, list[str]]:
        """By ResourceQuota, what the pod must state and does not. No amount of room lets it in."""
        missing = {
            quota.name: sorted(pod.unspecified & dict(quota.hard).keys())
            for quota in self._quotas
            if applies_to(quota, pod)
        }
        return {quota: resources for quota, resources in missing.items() if resources}

    def _rooms(self, pod: PodUsage) -> Iterator[QuotaRoom]:
        corrections = dict(pod.corrections)
        for quota in self._quotas:
            amounts = pod.amounts if applies_to(quota, pod) else {}
            for resource, hard in quota.hard:
                unit = NANO // to_units(_plain(resource), NANO)
                per_pod = corrections.get(f"{quota.name}/{resource}", 0) * unit or amounts.get(resource, 0)
                if per_pod > 0:
                    used = self._used[quota.name].get(resource, 0)
                    yield QuotaRoom(quota.name, resource, hard, used, per_pod)


def _plain(resource: str) -> str:
    return resource.removeprefix("requests.").removeprefix("limits.")


def corrected(
    pod: PodUsage, quotas: Collection[ResourceQuota], refusal: Refusal | None, earlier: _Pairs
) -> PodUsage:
    """The server has the last word: a webhook may add a sidecar, or a default PriorityClass set the scope."""
    if refusal is None:
        return replace(pod, corrections=earlier)
    applies = any(quota.name == refusal.quota and applies_to(quota, pod) for quota in quotas)
    differing = {
        f"{refusal.quota}/{resource}"[:_LONGEST_KEY]: min(_LARGEST, to_units(_plain(resource), amount))
        for resource, amount in refusal.requested
        if amount > 0 and not (applies and amount == pod.amounts.get(resource))
    }
    return replace(pod, corrections=tuple(sorted((dict(earlier) | differing).items()))[:_MOST_CORRECTIONS])


def applies_to(quota: ResourceQuota, pod: PodUsage) -> bool:
    return pod.scopes.issuperset(quota.scopes) and all(_meets(pod, each) for each in quota.selector)


def _meets(pod: PodUsage, requirement: ScopeRequirement) -> bool:
    has_scope = requirement.scope in pod.scopes
    if requirement.scope != "PriorityClass":
        return has_scope  # the server ignores the operator of every other scope
    listed = has_scope and pod.priority_class in requirement.values
    answers = {"Exists": has_scope, "DoesNotExist": not has_scope, "In": listed, "NotIn": not listed}
    return answers.get(requirement.operator, False)


def worker_usage(view: View, namespace: str, shape: PodShape) -> PodUsage:
    """For a worker group's template, to which KubeRay adds an init container."""
    waiting = Container(requests=_WAIT_FOR_GCS, limits=_WAIT_FOR_GCS)
    return pod_usage(view, namespace, replace(shape, init_containers=(*shape.init_containers, waiting)))


def pod_usage(view: View, namespace: str, shape: PodShape) -> PodUsage:
    ranges = sorted(view.limit_ranges_in[namespace], key=lambda each: each.name)
    limits = tuple(limit for each in ranges for limit in each.limits if limit.type == "Container")
    runtime = view.runtime_class_named.one(shape.runtime_class)
    return _usage(shape, limits, shape.overhead or (runtime.overhead if runtime else ()))


@lru_cache(maxsize=4096)
def _usage(shape: PodShape, ranges: tuple[Limit, ...], overhead: _Pairs) -> PodUsage:
    default_limits: _Nanos = {}
    default_requests: _Nanos = {}
    for each in reversed(ranges):
        # The API server fills a LimitRange's defaults in this order; a file may not have been through it.
        default_limits |= dict(each.max + each.default)
        default_requests |= dict(each.min + each.max + each.default + each.default_request)

    def requests_of(container: Container) -> _Nanos:
        return default_requests | dict(container.limits + container.requests)

    def limits_of(container: Container) -> _Nanos:
        return default_limits | dict(container.limits)

    # A pod-level limit stands in for a request only where no container has one, before the LimitRange.
    stated = over_containers(shape, lambda container: dict(container.limits + container.requests))
    pod_requests = {name: stated.get(name, amount) for name, amount in shape.pod_limits}
    requests = over_containers(shape, requests_of) | pod_requests | dict(shape.pod_requests)
    limits = over_containers(shape, limits_of) | dict(shape.pod_limits)
    best_effort = not any(requests.get(name) or limits.get(name) for name in _COMPUTE)

    required = _named(dict.fromkeys(_COMPUTE, 0), dict.fromkeys(_COMPUTE, 0)).keys()
    containers = () if shape.pod_requests or shape.pod_limits else shape.containers + shape.init_containers
    unspecified = [required - _named(requests_of(each), limits_of(each)).keys() for each in containers]

    limits = summed([limits, {name: amount for name, amount in overhead if limits.get(name)}])
    amounts = _named(summed([requests, dict(overhead)]), limits) | {"pods": NANO, "count/pods": NANO}
    return PodUsage(
        amounts, frozenset().union(*unspecified), _scopes(shape, best_effort), shape.priority_class
    )


def _named(requests: _Nanos, limits: _Nanos) -> _Nanos:
    """A quota on `nvidia.com/gpu` or `limits.nvidia.com/gpu` limits nothing: only `requests.` counts."""
    plain = {name: amount for name, amount in requests.items() if "/" not in name}
    return (
        plain
        | {f"requests.{name}": amount for name, amount in requests.items()}
        | {f"limits.{name}": amount for name, amount in limits.items() if name in _BUILT_IN}
    )


def _scopes(shape: PodShape, best_effort: bool) -> frozenset[str]:
    holds = {
        "Terminating": shape.active_deadline is not None,
        "NotTerminating": shape.active_deadline is None,
        "BestEffort": best_effort,
        "NotBestEffort": not best_effort,
        "PriorityClass": bool(shape.priority_class),
        "CrossNamespacePodAffinity": bool(shape.pod_affinity and shape.pod_affinity.crosses_namespaces),
    }
    return frozenset(scope for scope, held in holds.items() if held)
