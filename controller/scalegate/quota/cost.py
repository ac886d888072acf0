"""What Kueue charges for one pod."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from scalegate.model.cost_rules import KueueConfig, Limit
from scalegate.model.pods import Container, PodShape
from scalegate.model.quantity import NANO, Resources, summed, to_units
from scalegate.model.view import View

_Nanos = dict[str, int]
_Pairs = tuple[tuple[str, int], ...]


def pod_cost(view: View, namespace: str, shape: PodShape, *, as_pod: bool = False) -> Resources:
    """`as_pod` is for a template in pod mode, which passes the API server's defaulting before Kueue's."""
    if as_pod:
        return _in_namespace(view, namespace, shape, limits_first=True, as_pod=True)
    older, newer = costs_by_release(view, namespace, shape)
    return newer if newer != older and _charges_limits(view, namespace) else older


def costs_by_release(view: View, namespace: str, shape: PodShape) -> tuple[Resources, Resources]:
    """What Kueue charges for a template before 0.18.7 and 0.19.3, and since.

    They differ where a container has a limit, no request, and a LimitRange's default request. The default
    used to win. Now the limit does, as it always has in the pod itself.
    """
    older = _in_namespace(view, namespace, shape, limits_first=False)
    if not view.limit_ranges_in[namespace]:
        return older, older
    return older, _in_namespace(view, namespace, shape, limits_first=True)


def _charges_limits(view: View, namespace: str) -> bool:
    """No object names Kueue's release, but its figures for the namespace's Workloads give it away.

    With no sign we take the older, lower cost: Kueue then refuses the pods, and reports the real one.
    """
    if namespace not in view.charges_limits:
        admitted: set[bool] = set()
        refused: set[bool] = set()
        for workload in view.workloads_in[namespace]:
            fresh = workload.verdict is not None and workload.verdict.generation == workload.generation
            for each in workload.pod_sets:
                older, newer = costs_by_release(view, namespace, each.shape)
                if holding := workload.holdings.get(each.name):
                    admitted |= _is_newer(holding.cost, 1, older, newer)
                elif fresh and each.count:
                    refused |= _is_newer(workload.requested.get(each.name, {}), each.count, older, newer)
        # An admission says how many pods it is for, and a refusal does not. Kueue is upgraded more often
        # than rolled back, so one sign of the newer rule outweighs any number of the older.
        view.charges_limits[namespace] = True in (admitted or refused)
    return view.charges_limits[namespace]


def _is_newer(charged: Mapping[str, int], count: int, older: Resources, newer: Resources) -> set[bool]:
    """Empty if the charge fits neither cost, or both."""
    differing = [name for name in newer if newer[name] != older.get(name)]
    return {
        is_newer
        for is_newer, cost in ((False, older), (True, newer))
        if differing and all(charged.get(name) == cost.get(name, 0) * count for name in differing)
    }


def _in_namespace(
    view: View, namespace: str, shape: PodShape, *, limits_first: bool, as_pod: bool = False
) -> Resources:
    ranges = sorted(view.limit_ranges_in[namespace], key=lambda each: each.name)
    limits = tuple(limit for each in ranges for limit in each.limits if limit.type == "Container")
    runtime = view.runtime_class_named.one(shape.runtime_class)
    overhead = shape.overhead or (runtime.overhead if runtime else ())
    return _cost(shape, limits, overhead, view.config, limits_first, as_pod)


@lru_cache(maxsize=4096)
def _cost(
    shape: PodShape,
    limits: tuple[Limit, ...],
    overhead: _Pairs,
    config: KueueConfig | None,
    limits_first: bool,
    as_pod: bool,
) -> Resources:
    defaults: _Nanos = {}
    for limit in reversed(limits):
        # The API server fills defaultRequest in this order; a file may not have been through it.
        defaults |= dict(limit.min + limit.max + limit.default + limit.default_request)

    def requests(container: Container) -> _Nanos:
        own_limits = dict(container.limits)
        return (defaults | own_limits if limits_first else own_limits | defaults) | dict(container.requests)

    total = over_containers(shape, requests)

    # The API server lets a pod-level limit stand in only for what no container requests.
    pod_limits = {name: amount for name, amount in shape.pod_limits if not (as_pod and name in total)}
    pod_level = pod_limits | dict(shape.pod_requests)
    total |= {name: amount for name, amount in pod_level.items() if _is_pod_level(name)}
    total = _configured(summed([total, dict(overhead)]), config or KueueConfig())
    return {name: max(0, to_units(name, amount)) for name, amount in total.items()}


def over_containers(shape: PodShape, amounts: Callable[[Container], _Nanos]) -> _Nanos:
    """The most that a pod's containers need at one time. Init containers run one by one, sidecars stay."""
    sidecars: _Nanos = {}
    starting: _Nanos = {}
    for container in shape.init_containers:
        alongside = summed([sidecars, amounts(container)])
        starting = _max(starting, alongside)
        if container.restart_policy == "Always":
            sidecars = alongside
    return _max(starting, summed([sidecars, *map(amounts, shape.containers)]))


def _is_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def _configured(requests: _Nanos, config: KueueConfig) -> _Nanos:
    inputs = {
        name: amount for name, amount in requests.items() if not name.startswith(config.excluded_prefixes)
    }
    rules = [rule for rule in config.transformations if rule.input in inputs]
    replaced = {rule.input for rule in rules if rule.strategy == "Replace"}
    outputs = summed(
        {
            name: inputs[rule.input] * inputs.get(rule.multiply_by, NANO) * factor // NANO**2
            for name, factor in rule.outputs
        }
        for rule in rules
    )
    kept = {name: amount for name, amount in inputs.items() if name not in replaced}
    return summed([kept, {name: max(0, amount) for name, amount in outputs.items()}])


def _max(a: _Nanos, b: _Nanos) -> _Nanos:
    return {name: max(a.get(name, 0), b.get(name, 0)) for name in a | b}


def reported_cost(
    computed: Resources, totals: Mapping[str, int], count: int, fresh: bool
) -> Resources | None:
    """One pod's share of a `status.resourceRequests` entry, which shows what Kueue's configuration does.

    The entry is for the count at Kueue's last attempt, and does not say which count that was. Resources
    that the configuration left alone give it away. `fresh` is whether the verdict claims to be current.
    """
    if not any(totals.values()):
        return None
    ratios = {totals[name] / amount for name, amount in computed.items() if amount and totals.get(name)}
    if count not in ratios and len(ratios) == 1 and (ratio := min(ratios)).is_integer():
        count = int(ratio)
    elif count not in ratios and not fresh:
        return None
    if not count or any(total % count for total in totals.values()):
        return None
    return {name: total // count for name, total in totals.items()}
