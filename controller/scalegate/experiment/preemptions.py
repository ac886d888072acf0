"""Counts Kueue's preemptions in one variant, from what each look at the API server shows."""

from collections import Counter
from collections.abc import Iterable

from scalegate.contract.fields import Json, dig

_PREEMPTED = "Preempted"  # the reason of both the eviction and the Event


class Preemptions:
    def __init__(self) -> None:
        self._victims: dict[str, str] = {}  # by the UID of each Workload, like the next
        self._counts: dict[str, int] = {}
        self._taken: Counter[str] = Counter()

    def see(self, victim: str, workloads: Iterable[Json]) -> None:
        """A Workload keeps count of its evictions, so one between two looks is not missed."""
        for workload in workloads:
            uid = workload["metadata"]["uid"]
            evictions = dig(workload, "status", "schedulingStats", "evictions") or []
            self._victims[uid] = victim
            self._count(uid, sum(each["count"] for each in evictions if each["reason"] == _PREEMPTED))

    def hear(self, events: Iterable[Json]) -> None:
        """The Workload of a preempted pod is deleted with it, and only the Event is left."""
        for event in events:
            if event.get("reason") == _PREEMPTED and dig(event, "regarding", "kind") == "Workload":
                self._count(event["regarding"]["uid"], 1)

    def take(self) -> dict[str, int]:
        """Those since the last call, by the name of the cluster or neighbour."""
        every: Counter[str] = Counter()
        for uid, count in self._counts.items():
            every[self._victims.get(uid, "a short-lived Workload")] += count
        new, self._taken = every - self._taken, every
        return dict(sorted(new.items()))

    def _count(self, uid: str, least: int) -> None:
        self._counts[uid] = max(self._counts.get(uid, 0), least)
