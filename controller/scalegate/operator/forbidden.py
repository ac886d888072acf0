"""Keeps from kopf that an optional watch is forbidden, which it would retry and log every second."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import aiohttp

from scalegate.kube.kinds import Kind

_FIRST_PAUSE = 1.0
_LONGEST_HOLD = 20.0  # below kopf's timeouts, at which it logs an error
PASSING_REFUSALS = 2  # an API server that is starting forbids everything for a moment


@dataclass(slots=True)
class _Watch:
    has_worked: bool = False
    refusals: int = 0
    next_try: float = 0.0

    @property
    def forbidden(self) -> bool:
        return self.refusals > (PASSING_REFUSALS if self.has_worked else 0)


class ForbiddenWatches:
    """A middleware of aiohttp. It asks again less and less often, so a right may be granted at any time."""

    def __init__(
        self, kinds: Iterable[Kind], longest_pause: float, report: Callable[[Kind, bool], None]
    ) -> None:
        """`report` is told whether any watch of a kind is forbidden."""
        self._kinds = {kind.plural: kind for kind in kinds}
        self._watches: dict[Kind, dict[object, _Watch]] = {kind: {} for kind in self._kinds.values()}
        self._longest_pause = longest_pause
        self._report = report

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        url = request.url
        kind = self._kinds.get(url.name)
        if kind is None:
            return await send(request)
        watch = self._watches[kind].setdefault((url.path, url.query.get("fieldSelector")), _Watch())
        if time.monotonic() >= watch.next_try:
            response = await send(request)
            if response.status == 403:
                pause = min(self._longest_pause, _FIRST_PAUSE * 2 ** min(watch.refusals, 20))
                watch.refusals, watch.next_try = watch.refusals + 1, time.monotonic() + pause
            elif response.ok and "watch" in url.query:  # the right to list is not enough
                watch.has_worked, watch.refusals = True, 0
            self._report(kind, any(each.forbidden for each in self._watches[kind].values()))
            if response.status != 403:
                return response
            response.close()
        await asyncio.sleep(min(_LONGEST_HOLD, watch.next_try - time.monotonic()))
        raise aiohttp.ClientPayloadError("forbidden")  # the one error after which kopf starts over in silence
