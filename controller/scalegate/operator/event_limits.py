"""What keeps one cluster's Events from flooding the API server, and one namespace's from delaying others."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Buckets:
    """A token bucket for each key. Only those that are not full take memory."""

    def __init__(self, burst: int, refill_seconds: float) -> None:
        self._burst = burst
        self._refill = refill_seconds
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def take(self, key: Hashable, now: float) -> bool:
        while self._full_at and next(iter(self._full_at.values())) <= now:
            self._full_at.popitem(last=False)
        full_at = max(now, self._full_at.get(key, now))
        if round(full_at - now, 3) > (self._burst - 1) * self._refill:
            return False
        self._full_at[key] = full_at + self._refill
        self._full_at.move_to_end(key)
        return True


class FairQueue(Generic[T]):
    """Namespaces take turns. When it is full, the one with the most waiting loses its newest."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._waiting: OrderedDict[str, deque[T]] = OrderedDict()
        self._arrived = asyncio.Event()

    def put(self, namespace: str, item: T) -> bool:
        """False when an item was lost, which need not be this one."""
        self._waiting.setdefault(namespace, deque()).append(item)
        self._arrived.set()
        if self._free:
            self._free -= 1
            return True
        longest = max(self._waiting, key=lambda each: len(self._waiting[each]))
        self._waiting[longest].pop()
        if not self._waiting[longest]:
            del self._waiting[longest]
        return False

    async def get(self) -> T:
        while not self._waiting:
            self._arrived.clear()
            await self._arrived.wait()
        namespace, items = self._waiting.popitem(last=False)
        if len(items) > 1:
            self._waiting[namespace] = items
        self._free += 1
        return items.popleft()
