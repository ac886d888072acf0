"""`scalegate.dev/borrowing: last`: every group's own room is used before any group's loan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from scalegate.autoscaler.caps import Cap, within_room
from scalegate.autoscaler.seams.capped import schedule_capped
from scalegate.contract.room import Room


def own_room_first(
    scheduler: Any, request: Any, caps: Sequence[Cap], priorities: Mapping[str, int], room: Mapping[str, int]
) -> Any:
    """The request, with what Ray would launch if nothing could be borrowed as each group's minimum.

    Ray fills a minimum first and puts demand there. So only what is left goes by priority, on a loan if need
    be, and no demand is held back. `room` has the groups that could borrow.
    """
    demand = request.resource_requests, request.gang_resource_requests, request.cluster_resource_constraints
    if not (room and any(demand)):
        return request
    reply, _ = schedule_capped(scheduler, request, within_room(caps, room), priorities)
    launches: Counter[str] = Counter()
    for launch in reply.to_launch:
        launches[launch.instance_type] += launch.count
    configs = dict(request.node_type_configs)
    for each in caps:
        if count := launches[name := each.group.name]:
            workers = len(each.group.workers) - len(each.hidden) + count
            configs[name] = replace(configs[name], min_worker_nodes=workers)
    return replace(request, node_type_configs=configs)


def borrowers(room: Room, draining: Mapping[str, int]) -> dict[str, int]:
    """By group that could borrow, the room for the replicas that Ray counts."""
    known = room.may_borrow & room.replicas.keys()
    return {name: room.replicas[name] - draining.get(name, 0) for name in known}
