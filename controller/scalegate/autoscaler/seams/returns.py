"""Fits returns and `borrowing: last` around each loop's scheduling, for the clusters that set them."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ray.core.generated.instance_manager_pb2 import TerminationRequest

from scalegate.autoscaler import decision
from scalegate.autoscaler.caps import Cap, Group
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.decision import Withdrawal
from scalegate.autoscaler.faults import Warnings
from scalegate.autoscaler.observer import Observation
from scalegate.autoscaler.returns.mover import Mover
from scalegate.autoscaler.returns.pace import Pace
from scalegate.autoscaler.returns.records import Look
from scalegate.autoscaler.seams.borrowing import borrowers, own_room_first
from scalegate.autoscaler.seams.instances import one_replica
from scalegate.autoscaler.seams.placement import place
from scalegate.autoscaler.seams.pools import Replicas
from scalegate.autoscaler.seams.provider import WithdrawingProvider
from scalegate.contract import names
from scalegate.contract.fields import FieldError, annotations
from scalegate.contract.returns import STARTING, Return
from scalegate.contract.room import Room, borrows_last, parse_room, return_after
from scalegate.contract.settings import Settings, settings_of
from scalegate.contract.status import AutoscalerStatus, parse_status

T = TypeVar("T")

GIVEN_UP = "they were to replace workers of a lower group, and that was given up"


class ReturnHooks:
    """Each loop calls `observe`, `borrowing_last` and `amend`. A fault in one leaves fallback as it is."""

    def __init__(
        self,
        provider: WithdrawingProvider,
        pace: Pace,
        clock: Clock,
        warnings: Warnings,
    ) -> None:
        self._provider = provider
        self._pace = pace
        self._clock = clock
        self._warnings = warnings
        self._mover: Mover | None = None
        self._restarted = True
        self._first_seen: dict[str, float] = {}
        self._after: float | None = None
        self._replicas: Replicas | None = None  # of this loop, if the cluster returns
        self._groups: Sequence[Group] = ()  # of this loop, under their gates alone
        self.limits: dict[str, int] = {}  # of this loop: the replicas of groups that give up one with no pod

    @property
    def status(self) -> AutoscalerStatus:
        """The part of the status record that is about returns."""
        if self._mover is None:
            return AutoscalerStatus()
        return AutoscalerStatus(wants=tuple(sorted(self._mover.wants.items())), returns=self._mover.returns)

    def observe(self, request: Any, seen: Observation) -> Observation:
        """Ray does not count a draining replica, but its gate and maxReplicas do."""
        self._replicas, self.limits = None, {}
        with self._warnings.contained("looking at the workers that could move back"):
            self._after = self._setting(return_after, None)
            if self._mover is None and (self._after is not None or self._restarted):
                self._restarted, recorded = False, self._recorded()
                self._mover = (
                    Mover(self._provider.nodes(), recorded) if recorded or self._after is not None else None
                )
            if self._mover is None:
                return seen
            api, now = self._provider.api, self._clock.time()
            replicas = Replicas(
                request, api.cluster, api.pod_list, seen.groups, self._mover.drained, self._first_seen, now
            )
            draining = replicas.uncounted()
            groups = tuple(_less(group, draining[group.name], request) for group in seen.groups)
            self._replicas, self._groups = replicas, seen.groups
            return replace(seen, groups=groups)
        return seen

    def borrowing_last(self, scheduler: Any, request: Any, seen: Observation, caps: Sequence[Cap]) -> Any:
        with self._warnings.contained("keeping off borrowed quota"):
            if self._setting(borrows_last, False) and (room := self._room()):
                own = borrowers(room, self._replicas.uncounted() if self._replicas else {})
                return own_room_first(scheduler, request, caps, seen.priorities, own)
        return request

    def amend(
        self,
        scheduler: Any,
        request: Any,
        seen: Observation,
        caps: Sequence[Cap],
        reply: Any,
        withdrawn: list[Withdrawal],
    ) -> list[Withdrawal]:
        """Adds replacements to `reply`, and drains. Returns the withdrawals as they then are."""
        mover, replicas = self._mover, self._replicas
        if mover is None or replicas is None:
            return withdrawn
        with self._warnings.contained("moving workers back"):
            withdrawn = _sparing(mover.wanted, caps, reply, withdrawn, seen.elastic)
            needs = partial(_needs, scheduler, request, seen.priorities)
            look = self._look(replicas, request, seen.priorities, caps, reply, withdrawn, needs)
            recorded = {move.pod for move in self._recorded() if move.state == STARTING}
            steps = mover.step(look, self._after, recorded)
            groups = {group.name: group for group in self._groups}
            reply.to_launch += [one_replica(groups[name]) for name in steps.launch]
            withdrawn = [*withdrawn, *(Withdrawal(name, each, GIVEN_UP) for name, each in steps.withdraw)]
            withdrawn += [Withdrawal(name, each, decision.NO_POD) for name, each in steps.podless]
            for name, count in Counter(name for name, _ in steps.podless).items():
                pool = look.pools[name]
                self.limits[name] = pool.replicas + len(pool.leaving) - count
            self._pace.planned(self._provider.api.cluster, mover.returns, look)
            if self._after is None and not mover.returns.moves:
                self._mover = None
        return withdrawn

    def _look(
        self,
        replicas: Replicas,
        request: Any,
        priorities: Mapping[str, int],
        caps: Sequence[Cap],
        reply: Any,
        withdrawn: Sequence[Withdrawal],
        needs: Callable[[Collection[str]], bool],
    ) -> Look:
        room = self._room()
        stopped = {each.instance_id for each in reply.to_terminate}
        instances = (each.im_instance for each in request.current_instances)
        ended = {each.cloud_instance_id for each in instances if each.instance_id in stopped}
        pools = {
            group.name: replace(
                replicas.pool(group, capped, withdrawn, ended),
                priority=priorities[group.name],
                room=room.replicas.get(group.name, 0) if room else None,
            )
            for group, capped in zip(self._groups, caps, strict=True)
            if group.name in request.node_type_configs
        }
        demand = [each.request for each in request.resource_requests]
        return Look(
            now=self._clock.time(),
            checked=bool(room and room.checked),
            pools=pools,
            needs=needs,
            launching=frozenset(each.instance_type for each in reply.to_launch),
            asked=frozenset(name for each in demand for name in each.resources_bundle),
            # Ray gives every request a selector, and most of them are empty.
            selects=any(one.label_constraints for each in demand for one in each.label_selectors),
            requested=any(each.resource_requests for each in request.cluster_resource_constraints),
        )

    def _setting(self, read: Callable[[Settings], T], off: T) -> T:
        try:
            return read(settings_of(self._provider.api.cluster))
        except FieldError as error:
            self._warnings.once(str(error), f"{error}. Until then the setting is off")
            return off

    def _room(self) -> Room | None:
        with contextlib.suppress(FieldError):  # the controller writes it again
            room = parse_room(annotations(self._provider.api.cluster).get(names.ROOM))
            return room if room and self._clock.time() < room.until else None
        return None

    def _recorded(self) -> tuple[Return, ...]:
        cluster = self._provider.api.cluster
        with contextlib.suppress(FieldError):
            status = parse_status(annotations(cluster).get(names.AUTOSCALER, "{}"))
            return status.returns.moves if status.uid == cluster["metadata"]["uid"] else ()
        return ()


def _less(group: Group, draining: int, request: Any) -> Group:
    if not draining:
        return group
    most = request.node_type_configs[group.name].max_worker_nodes // group.hosts
    return replace(group, allow=max(0, min(most, most if group.allow is None else group.allow) - draining))


def _sparing(
    wanted: Mapping[str, int], caps: Sequence[Cap], reply: Any, withdrawn: list[Withdrawal], elastic: bool
) -> list[Withdrawal]:
    """No demand needs a replacement, so Ray would end it as idle, and fallback would withdraw it."""
    reply.to_terminate = [
        each
        for each in reply.to_terminate
        if each.cause != TerminationRequest.Cause.IDLE or each.instance_type not in wanted
    ]
    return decision.sparing_replacements(withdrawn, wanted, caps, elastic)


def _needs(scheduler: Any, request: Any, priorities: Mapping[str, int], pods: Collection[str]) -> bool:
    def launches(instances: list[Any]) -> int:
        reply = place(scheduler, replace(request, current_instances=instances), priorities, {}).reply
        return sum(each.count for each in reply.to_launch)

    demand = request.resource_requests, request.gang_resource_requests, request.cluster_resource_constraints
    others = [
        each
        for each in request.current_instances
        if (each.im_instance.cloud_instance_id or each.im_instance.instance_id) not in pods
    ]
    return any(demand) and launches(others) > launches(request.current_instances)
