"""Waits that double each time, so that what went wrong once is not tried in every loop."""

import math


class Pauses:
    """By group. A restart forgets them."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self._pauses: dict[str, tuple[float, float]] = {}  # its length and its end

    def __contains__(self, group: str) -> bool:
        """Whether the group has had a pause, and no success since."""
        return group in self._pauses

    def begin(self, group: str, now: float) -> None:
        if self.end(group, now) is None:
            before, _ = self._pauses.get(group, (self._first / 2, 0))
            length = min(2 * before, self._longest)
            self._pauses[group] = length, math.ceil(now + length)

    def end(self, group: str, now: float) -> float | None:
        """None unless the group is paused."""
        _, end = self._pauses.get(group, (0, now))
        return end if now < end else None

    def forget(self, group: str) -> None:
        self._pauses.pop(group, None)
