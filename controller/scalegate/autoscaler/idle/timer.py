"""For how long the cluster has been quiet without a break.

Ray's node clocks are not enough: they miss drivers that run no task, leave with their worker, and run on
while nobody is looking.
"""

from dataclasses import replace

from scalegate.autoscaler.idle.predicate import Busy, Quiet
from scalegate.contract.idle import IdleSetting
from scalegate.contract.status import AutoscalerStatus
from scalegate.contract.times import LATEST


class Timer:
    def __init__(self) -> None:
        self._since = 0.0
        self._last: tuple[float, object] | None = None  # the last observation's time and history, if quiet

    def restart(self) -> None:
        self._last = None

    def observe(self, verdict: Busy | Quiet, now: float, longest_gap: float) -> float:
        """Seconds of idleness up to `now`, which is monotonic."""
        if isinstance(verdict, Busy):
            self.restart()
            return 0.0
        # Count from the first quiet observation: work may have gone on until just before it.
        if self._last is None or now - self._last[0] > longest_gap or verdict.history != self._last[1]:
            self._since = now
        self._last = now, verdict.history
        return min(now - self._since, verdict.nodes_idle_for)


def timed(
    status: AutoscalerStatus,
    last: AutoscalerStatus,
    verdict: Busy | Quiet,
    idle_for: float,
    setting: IdleSetting,
    wall: float,
) -> AutoscalerStatus:
    """`status`, with what keeps the cluster busy or when it expires. `last` is that of the loop before."""
    if isinstance(verdict, Busy):
        return replace(status, busy=verdict.reason)
    if verdict.waiting_for:
        return replace(status, busy=verdict.waiting_for)
    since, before = wall - idle_for, last.idle_since
    if before is not None and abs(since - before) < 1:
        since = before  # jitter between the clocks is not worth a write
    expires_at = setting.expires_at(since)
    status = replace(status, idle_since=since, expires_at=expires_at if expires_at < LATEST else None)
    if idle_for <= setting.seconds or wall < (setting.kept_until(since) or 0):
        return status
    return replace(status, expired_at=last.expired_at or wall, confirmed_at=wall)
