"""Amends Ray's reply, which counts hosts, so that it launches and ends whole replicas."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

from ray.core.generated.autoscaler_pb2 import NodeStatus
from ray.core.generated.instance_manager_pb2 import TerminationRequest

from scalegate.autoscaler.caps import Cap, Stage
from scalegate.autoscaler.seams.instances import termination


def keep_replicas_whole(reply: Any, request: Any, caps: Sequence[Cap]) -> None:
    by_name = {each.group.name: each for each in caps}
    for launch in reply.to_launch:
        if capped := by_name.get(launch.instance_type):
            limit = request.node_type_configs[launch.instance_type].max_worker_nodes
            launch.count = capped.whole_launch(launch.count, limit)
    pausing = set(_pausing(request))
    working = frozenset().union(*(each.working(pausing) for each in caps))
    reply.to_terminate = [
        each
        for each in reply.to_terminate
        if each.cause != TerminationRequest.Cause.IDLE or each.instance_id not in working
    ]
    for capped in caps:
        if capped.group.hosts > 1:
            _scale_down_whole(reply, request, capped, working)


def _scale_down_whole(reply: Any, request: Any, capped: Cap, working: Set[str]) -> None:
    """Where only some idle hosts may go, as above minReplicas, Ray picks them from any replica."""
    idle = [
        {worker.id for worker in replica.workers}
        for replica in capped.settled
        if len(replica.workers) == capped.group.hosts
        and all(worker.stage is Stage.IDLE and worker.id not in working for worker in replica.workers)
    ]
    ended = {each.instance_id for each in reply.to_terminate if each.cause == TerminationRequest.Cause.IDLE}
    picked = ended & set().union(*idle)
    idle.sort(key=lambda hosts: -len(hosts & picked))
    chosen = set().union(*idle[: len(picked) // capped.group.hosts])
    kept, added = picked - chosen, chosen - {each.instance_id for each in reply.to_terminate}
    records = (each.im_instance for each in request.current_instances)
    reply.to_terminate = [
        *(each for each in reply.to_terminate if each.instance_id not in kept),
        *(
            termination(each, Stage.IDLE, "its replica is idle")
            for each in records
            if each.instance_id in added
        ),
    ]


def _pausing(request: Any) -> Iterator[str]:
    """The nodes that have been idle for less than their timeout."""
    for each in request.current_instances:
        config = request.node_type_configs.get(each.im_instance.instance_type)
        if config and each.ray_node is not None and each.ray_node.status == NodeStatus.IDLE:
            timeout = request.idle_timeout_s if config.idle_timeout_s is None else config.idle_timeout_s
            if timeout is not None and each.ray_node.idle_duration_ms <= timeout * 1000:
                yield each.im_instance.instance_id
