"""How soon the next loop comes while a worker moves back, or waits for nothing but room."""

import math

from scalegate.autoscaler.api import Api
from scalegate.autoscaler.clock import Clock
from scalegate.autoscaler.returns.records import Look
from scalegate.contract import names
from scalegate.contract.fields import Json, annotations
from scalegate.contract.returns import NO_ROOM, UNDER_WAY, Returns

# Both workers hold quota during a move, so each step follows soon on the last. A step that takes long is
# looked at ever more rarely, which adds at most this share to it.
_SHARE = 0.1
_QUICKEST = 0.25
_AT_ONCE = 0.05
_ROOM_PACE = 1.0


class Pace:
    def __init__(self, api: Api, cluster_name: str, clock: Clock) -> None:
        self._api = api
        self._path = f"rayclusters/{cluster_name}?resourceVersion=0"  # served from the API server's cache
        self._clock = clock
        self._moves: frozenset[tuple[str, str]] = frozenset()
        self._changed_at = 0.0
        self._next_loop = math.inf
        self._awaited: object = None  # the room and the gates, if a change of them may begin a move

    def planned(self, cluster: Json, returns: Returns, look: Look) -> None:
        now = self._clock.monotonic()
        moves = frozenset((each.pod, each.state) for each in returns.moves if each.state in UNDER_WAY)
        begun = {pod for pod, _ in moves} - {pod for pod, _ in self._moves}
        if moves != self._moves:
            self._moves, self._changed_at = moves, now
        if moves:
            self._next_loop = _AT_ONCE if begun else max(_QUICKEST, _SHARE * (now - self._changed_at))
        scaling = look.launching or any(pool.coming for pool in look.pools.values())
        if not (moves or scaling) and any(each.state == NO_ROOM for each in returns.waiting):
            self._awaited = _offer(cluster)

    def wait(self, seconds: float) -> float:
        """Returns how much of the wait is left, for a look for gates."""
        next_loop, awaited = self._next_loop, self._awaited
        self._next_loop, self._awaited = math.inf, None
        if awaited is None:
            return min(seconds, next_loop)
        end = self._clock.monotonic() + seconds
        while self._clock.monotonic() + _ROOM_PACE < end:
            self._clock.sleep(_ROOM_PACE)
            try:
                if _offer(self._api.get(self._path)) != awaited:
                    return 0
            except Exception:  # an API server in trouble needs no more requests, and Ray's loop reports it
                break
        return max(0.0, end - self._clock.monotonic())


def _offer(cluster: Json) -> object:
    return annotations(cluster).get(names.ROOM), annotations(cluster).get(names.GATES)
