"""The scheduler that Ray's reconciler calls in place of its own."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ray.autoscaler.v2.scheduler import ResourceDemandScheduler
from ray.core.generated.instance_manager_pb2 import Instance as RayInstance

from scalegate.autoscaler import decision
from scalegate.autoscaler.caps import Cap, Group, Stage, cap, within_maximum
from scalegate.autoscaler.decision import Withdrawal
from scalegate.autoscaler.faults import Warnings, describe
from scalegate.autoscaler.gate_poller import GatePoller
from scalegate.autoscaler.observer import Observation, Observer
from scalegate.autoscaler.pods import Pod, worker_pods
from scalegate.autoscaler.probes import Probes
from scalegate.autoscaler.seams import launch_limit
from scalegate.autoscaler.seams.capped import schedule_capped, would_launch
from scalegate.autoscaler.seams.instances import instances_in, one_replica, termination
from scalegate.autoscaler.seams.placement import place
from scalegate.autoscaler.seams.provider import WithdrawingProvider
from scalegate.autoscaler.seams.returns import ReturnHooks
from scalegate.autoscaler.seams.whole_replicas import keep_replicas_whole
from scalegate.contract import names
from scalegate.contract.settings import is_ignored
from scalegate.contract.status import ACTIVE

log = logging.getLogger(__name__)


class FallbackScheduler:
    def __init__(
        self,
        stock: Any,
        provider: WithdrawingProvider,
        observer: Observer,
        poller: GatePoller,
        warnings: Warnings,
        returns: ReturnHooks | None = None,
    ) -> None:
        self._stock = stock
        self._events = stock._event_logger
        self._quiet = ResourceDemandScheduler()  # its replies are drafts, so it must not announce them
        self._provider = provider
        self._observer = observer
        self._poller = poller
        self._warnings = warnings
        self._returns = returns
        self._probes = Probes()
        self.state = ACTIVE
        self.podless: set[str] = set()  # the instances to fail at the end of this loop

    def schedule(self, request: Any) -> Any:
        try:
            if not is_ignored(self._provider.api.cluster):
                self.state = ACTIVE
                return self._schedule(request)
            self.state = f"off: {names.IGNORE} is set"
        except Exception as error:
            self.state = f"failed: {describe(error)}"
            message = f"fallback {self.state}; Ray's stock scheduler decides for as long as that lasts"
            self._warnings.once("fallback", message, trace=True)
        self._poller.stop_polling()
        return self._stock.schedule(request)

    def _schedule(self, request: Any) -> Any:
        api = self._provider.api
        pods = worker_pods(api.pod_list)
        seen = self._observer.observe(api.cluster, pods, instances_in(request))
        most = {name: config.max_worker_nodes for name, config in request.node_type_configs.items()}
        seen = replace(seen, groups=tuple(within_maximum(one, most.get(one.name, 0)) for one in seen.groups))
        returns = self._returns
        seen = returns.observe(request, seen) if returns else seen
        caps = [cap(group) for group in seen.groups]
        steered = returns.borrowing_last(self._quiet, request, seen, caps) if returns else request
        reply, withdrawn = self._decide(steered, seen, caps)
        if returns:
            withdrawn = returns.amend(self._quiet, request, seen, caps, reply, withdrawn)
        # Ray does not see spared pods in this loop, and would ask for them a second time.
        reply.to_launch = [
            each for each in reply.to_launch if each.instance_type not in self._provider.spared_in
        ]

        by_id = {each.im_instance.instance_id: each.im_instance for each in request.current_instances}
        ended = [termination(by_id[one.id], one.stage, each.reason) for each in withdrawn for one in each.now]
        self._poller.planned(api.cluster, caps, withdrawn, seen.elastic, seen.unscheduled_since)
        self._announce(reply, withdrawn)
        self._provider.withdrawing(
            [by_id[one.id].cloud_instance_id for one in each.now]
            for each in withdrawn
            if any(one.stage in (Stage.HELD, Stage.STARTING) for one in each.now)
        )
        self._provider.withdrawing([name] for name in _timed_out_beside_work(request, pods, seen.groups))
        launch_limit.hosts.set({group.name: group.hosts for group in seen.groups})
        limits = {
            group.name: max((group.allow or 0) + group.probe, group.min_replicas)
            for group in seen.groups
            if group.other_cause
        }
        launch_limit.exempt.set(frozenset(limits))
        self._provider.limit_replicas({**returns.limits, **limits} if returns else limits)
        self.podless = {one.id for each in withdrawn for one in each.podless}
        return replace(reply, to_terminate=[*reply.to_terminate, *ended])

    def _decide(self, request: Any, seen: Observation, caps: Sequence[Cap]) -> tuple[Any, list[Withdrawal]]:
        """Ray's reply under the caps, and the replicas to withdraw."""
        if all(
            group.allow is None and not any(one.overdue for one in group.workers) for group in seen.groups
        ):
            reply = place(self._quiet, request, seen.priorities, {}).reply
            keep_replicas_whole(reply, request, caps)
            self._probes = Probes()
            return reply, []
        reply, need = schedule_capped(self._quiet, request, caps, seen.priorities)
        keep_replicas_whole(reply, request, caps)
        preferred = partial(would_launch, self._quiet, request, caps, seen.priorities)
        probes = self._probes.due(caps, need, preferred)
        for group in probes:
            log.info("scalegate: trying one replica of %s, to learn whether its gate can end", group.name)
            reply.to_launch.append(one_replica(group))
        return reply, decision.withdrawals(
            caps, need, elastic=seen.elastic, shrunk=seen.shrunk, probing=bool(probes)
        )

    def _announce(self, reply: Any, withdrawn: Sequence[Withdrawal]) -> None:
        for (group, reason), count in Counter(
            (one.group, one.reason) for one in withdrawn if one.now or one.podless
        ).items():
            log.info("scalegate: withdrawing %d replica(s) of %s: %s", count, group, reason)
        if self._events is not None:
            with self._warnings.contained("writing Ray's autoscaler events"):
                self._events.log_cluster_scheduling_update(
                    launch_requests=reply.to_launch,
                    terminate_requests=reply.to_terminate,
                    infeasible_requests=reply.infeasible_resource_requests,
                    infeasible_gang_requests=reply.infeasible_gang_resource_requests,
                    infeasible_cluster_resource_constraints=reply.infeasible_cluster_resource_constraints,
                    cluster_resources=reply.cluster_resources,
                )


def _timed_out_beside_work(request: Any, pods: Mapping[str, Pod], groups: Sequence[Group]) -> Iterator[str]:
    """Hosts that Ray has given up on, in replicas with work. Once told, the provider spares them."""
    busy = {one.replica for group in groups for one in group.workers if one.stage is Stage.BUSY} - {""}
    for each in request.current_instances:
        record = each.im_instance
        pod = pods.get(record.cloud_instance_id)
        if record.status == RayInstance.ALLOCATION_TIMEOUT and pod and pod.replica in busy:
            yield record.cloud_instance_id
