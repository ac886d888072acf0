"""For how long the cluster has been quiet without a break.

Ray's node clocks are not enough: they miss drivers that run no task, leave with their worker, and run on
while nobody is looking.
"""

from scalegate.autoscaler.idle.predicate import Busy, Quiet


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
