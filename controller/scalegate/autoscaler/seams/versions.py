"""Where the supported versions of Ray differ in what their scheduler takes and gives."""

import time
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from ray.core.generated.instance_manager_pb2 import Instance

_RECOVERY = 600.0  # Ray's own default, from 2.56 on


def availabilities(request: Any) -> Mapping[str, float]:
    """By group: 0 just after an allocation has timed out, rising to 1. Absent means 1."""
    if hasattr(request, "recoverable_resource_availabilities"):
        return dict(request.recoverable_resource_availabilities)
    # Before 2.56 the score stays at 0 until a node of the group starts, which it would never be asked to.
    failures = sorted(
        (step.timestamp_ns / 1e9, each.im_instance.instance_type)
        for each in request.current_instances
        if each.im_instance.instance_type in request.cloud_resource_availabilities
        for step in each.im_instance.status_history
        if step.instance_status == Instance.ALLOCATION_TIMEOUT
    )
    return {group: min(1.0, (time.time() - failed_at) / _RECOVERY) for failed_at, group in failures}


def replace_present(record: Any, **changes: Any) -> Any:
    """`dataclasses.replace`, for the fields that this Ray has. Resizing in place came with 2.56."""
    present = {each.name for each in fields(record)}
    return replace(record, **{name: value for name, value in changes.items() if name in present})
