"""Ray's scheduler, with our order of preference and a view of where it put the demand.

Its steps are static methods that call each other by class name, so a subclass can change nothing. Two methods
are wrapped in place instead. Outside `place` both behave as before.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from ray._private.accelerators import get_all_accelerator_resource_names
from ray.autoscaler._private.constants import AUTOSCALER_CONSERVE_GPU_NODES
from ray.autoscaler.v2.scheduler import (
    ResourceDemandScheduler,
    ResourceRequestSource,
    SchedulingNode,
    SchedulingNodeStatus,
)

from scalegate.autoscaler.seams.versions import availabilities
from scalegate.contract.fallback import Preference, preference

DEMAND = ResourceRequestSource.PENDING_DEMAND
CONSTRAINT = ResourceRequestSource.CLUSTER_RESOURCE_CONSTRAINT

_ACCELERATORS = frozenset(get_all_accelerator_resource_names() if AUTOSCALER_CONSERVE_GPU_NODES else ())


@dataclass(frozen=True)
class Ghost:
    """A made-up node type for the part of a group above its cap. It is the last choice, and never launched.

    Demand that lands on one is held back by a gate alone, so Ray does not call it infeasible, and a
    constraint is filled up to the caps. Each takes one source of demand: otherwise tasks would settle on the
    ghosts of a constraint instead of opening another group.
    """

    group: str
    source: Any
    queued: bool  # stands for pods in Kueue's queue, which are preferred so that they keep their place

    @property
    def name(self) -> str:
        return f"{self.group}/{self.source.name}/{self.queued}"


@dataclass
class Placement:
    request: Any
    priorities: Mapping[str, int]
    ghosts: Mapping[str, Ghost]
    reply: Any = None
    nodes: list[Any] = field(default_factory=list)
    seen: bool = False

    @cached_property
    def _availabilities(self) -> Mapping[str, float]:
        return availabilities(self.request)

    def _cluster_resources(self) -> dict[str, float]:
        """Of the real nodes that stay or are launched."""
        resources: dict[str, float] = defaultdict(float)
        for node in self.nodes:
            if node.status is not SchedulingNodeStatus.TO_TERMINATE and node.node_type not in self.ghosts:
                for name, amount in node.total_resources.items():
                    resources[name] += amount
        return resources

    def rank(self, node: Any, source: Any, score: tuple[Any, ...]) -> tuple[Any, ...]:
        ghost = self.ghosts.get(node.node_type)
        tier = int(ghost.queued) if ghost else 2
        labels, spares_gpu, *fit = score
        if not self.priorities:
            return tier, labels, spares_gpu, *fit
        if node.status is not SchedulingNodeStatus.TO_LAUNCH:  # priorities choose what to launch, no more
            return tier, *Preference(labels, spares_gpu, availability=1, priority=math.inf), *fit
        group = ghost.group if ghost else node.node_type
        preferred = preference(
            _present(node.total_resources),
            {name for each in node.get_sched_requests(source) for name in _present(each.resources_bundle)},
            self.priorities.get(group, 0),
            label_match=labels,
            availability=self._availabilities.get(group, 1.0),
            accelerators=_ACCELERATORS,
        )
        return tier, *preferred, *fit


def _present(resources: Mapping[str, float]) -> set[str]:
    return {name for name, amount in resources.items() if amount}


_current: ContextVar[Placement | None] = ContextVar("placement", default=None)


def place(
    scheduler: Any, request: Any, priorities: Mapping[str, int], ghosts: Mapping[str, Ghost]
) -> Placement:
    placement = Placement(request, priorities if len(set(priorities.values())) > 1 else {}, ghosts)
    token = _current.set(placement)
    try:
        placement.reply = scheduler.schedule(request)
    finally:
        _current.reset(token)
    if not placement.seen:
        raise LookupError("Ray's scheduler no longer calls ScheduleContext.get_launch_requests")
    # Before 2.56 a reply lacks this, though Ray's events need it. Later it would count the ghosts.
    placement.reply.cluster_resources = placement._cluster_resources()
    return placement


@cache
def install() -> None:
    context = ResourceDemandScheduler.ScheduleContext
    try_schedule, get_launch_requests = SchedulingNode.try_schedule, context.get_launch_requests

    def ranked(node: Any, requests: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        placement = _current.get()
        ghost = placement.ghosts.get(node.node_type) if placement else None
        if ghost and ghost.source is not source:
            return requests, ()
        left, score = try_schedule(node, requests, source, *args, **kwargs)
        return left, placement.rank(node, source, score) if placement else score

    def recorded(self: Any, *args: Any, **kwargs: Any) -> Any:
        if placement := _current.get():
            placement.nodes, placement.seen = self._nodes, True  # get_nodes() would copy them all
        return get_launch_requests(self, *args, **kwargs)

    SchedulingNode.try_schedule, context.get_launch_requests = ranked, recorded
