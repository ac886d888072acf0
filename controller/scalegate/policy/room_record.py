"""When `scalegate.dev/room` is written. Room is taken back at once, and offered only once it has lasted."""

import math

from scalegate.contract import names
from scalegate.contract.room import Room
from scalegate.model.clusters import Cluster
from scalegate.policy.assessment import ClusterAssessment
from scalegate.policy.memory import Stopwatch, Timers

# A queue's status may count both a slice and the one that replaces it, and is then a second late. Taking back
# room that is in use undoes a move, so that waits this long.
_STATUS_LAG = 3.0
_TOPIC = names.ROOM


def kept_record(cluster: Cluster, stopwatch: Stopwatch) -> Room | None:
    """For a decision that puts the room off."""
    stopwatch.keep(cluster.uid, _TOPIC)
    return cluster.room


def room_record(
    assessed: ClusterAssessment, stopwatch: Stopwatch, timers: Timers, trusted: bool
) -> Room | None:
    """The record as it should be."""
    cluster, now = assessed.cluster, stopwatch.now
    if not cluster.uses_room:
        return None
    stored = cluster.room
    # One that has run out, or that we cannot have written, offers nothing.
    valid = stored is not None and now < stored.until <= now + 2 * timers.room_lasts
    offered = stored.replicas if stored and valid else {}
    replicas, may_borrow = {}, set()
    for group in assessed.groups:
        if (room := group.room) is None:
            continue
        name, before = group.group.name, offered.get(group.group.name, -1)
        if room.replicas < before:
            replicas[name] = _lowered(room.replicas, group.allocation.fitting)
            in_use = min(before, group.allocation.wanted)
            if room.replicas < in_use and not stopwatch.lasted(
                cluster.uid, (_TOPIC, name, "over"), _STATUS_LAG
            ):
                replicas[name] = in_use
        else:
            steps = _steps(before, room.replicas) if trusted else []
            # Asked of each step, so that room which varies above some level is offered up to that level.
            lasted = [
                n
                for n in steps
                if stopwatch.lasted(cluster.uid, (_TOPIC, name, before, n), timers.steady_room)
            ]
            replicas[name] = max(lasted, default=before)
        may_borrow |= {name} if room.may_borrow else set()
    replicas = {name: count for name, count in replicas.items() if count >= 0}
    if not replicas:
        return None
    until = math.ceil(now + timers.room_lasts)
    if (
        stored
        and valid
        and not (trusted and stopwatch.reached(cluster.uid, stored.until - timers.room_lasts / 3))
    ):
        until = math.ceil(stored.until)
    checked = any(group.room and group.room.checked for group in assessed.groups)
    return Room(replicas, until, frozenset(may_borrow), checked)


def _lowered(room: int, has: int) -> int:
    """To a power of two above what it has, so that quota which drains away slowly costs only a few writes."""
    return room if room <= has else has + (1 << (room - has).bit_length() - 1)


def _steps(offered: int, room: int) -> list[int]:
    return [offered + (1 << power) for power in range((room - offered).bit_length())] + [room] * (
        room > offered
    )
