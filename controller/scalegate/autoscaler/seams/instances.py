"""Ray's instance records: how far each has come, and the requests that start and end one."""

import time
import uuid
from collections.abc import Collection, Iterator
from typing import Any

from ray.autoscaler.v2.instance_manager.reconciler import Reconciler
from ray.core.generated.autoscaler_pb2 import NodeStatus
from ray.core.generated.instance_manager_pb2 import Instance as RayInstance
from ray.core.generated.instance_manager_pb2 import InstanceUpdateEvent, LaunchRequest, TerminationRequest

from scalegate.autoscaler.caps import Group, Stage
from scalegate.autoscaler.decision import NO_POD
from scalegate.autoscaler.observer import Instance

# From every other status an instance is on its way out.
_STAGES = {
    RayInstance.QUEUED: Stage.QUEUED,
    RayInstance.REQUESTED: Stage.REQUESTED,
    RayInstance.ALLOCATED: Stage.STARTING,
    RayInstance.RAY_INSTALLING: Stage.STARTING,
    RayInstance.RAY_RUNNING: Stage.BUSY,
    RayInstance.RAY_STOP_REQUESTED: Stage.DRAINING,
}


def instances_in(request: Any) -> Iterator[Instance]:
    for each in request.current_instances:
        record = each.im_instance
        stage = _STAGES.get(record.status)
        if stage is Stage.BUSY and each.ray_node is not None and each.ray_node.status == NodeStatus.IDLE:
            stage = Stage.IDLE
        if stage is not None:
            yield Instance(record.instance_id, record.instance_type, stage, record.cloud_instance_id)


def termination(record: Any, stage: Stage, reason: str) -> Any:
    causes = TerminationRequest.Cause
    return TerminationRequest(
        id=str(uuid.uuid4()),
        instance_id=record.instance_id,
        instance_type=record.instance_type,
        instance_status=record.status,
        ray_node_id=record.node_id,
        # Only for IDLE does Ray ask the node, which refuses if it has work.
        cause=causes.IDLE if stage is Stage.IDLE else causes.MAX_NUM_NODE_PER_TYPE,
        details=f"withdrawn by scalegate: {reason}",
    )


def one_replica(group: Group) -> Any:
    now = time.time_ns() // 1_000_000
    return LaunchRequest(id=str(uuid.uuid4()), instance_type=group.name, count=group.hosts, request_ts_ms=now)


def fail_launches(instance_manager: Any, ids: Collection[str]) -> None:
    """Ends REQUESTED instances. Only between loops: Ray asserts that nobody changes one while it schedules.

    A provider's launch error would do the same, but in Ray 2.54 it fails every instance of its request.
    """
    if not ids:
        return
    instances, version = Reconciler._get_im_instances(instance_manager)
    updates = {
        each.instance_id: InstanceUpdateEvent(
            instance_id=each.instance_id,
            new_instance_status=RayInstance.ALLOCATION_FAILED,
            details=f"withdrawn by scalegate: {NO_POD}",
        )
        for each in instances
        if each.instance_id in ids and each.status == RayInstance.REQUESTED
    }
    Reconciler._update_instance_manager(instance_manager, version, updates)
