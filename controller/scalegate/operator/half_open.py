"""Notices watches that look open and bring nothing, without reopening the good ones all the time.

TCP keepalive finds a peer or a route that is gone. A proxy in between can answer those probes for a dead
server, so one small watch is asked to end every few seconds, and all are reopened when it does not. Whatever
is left, kopf reopens after 70 s without an event or a bookmark.
"""

import asyncio
import logging
import socket
import time
import weakref

import aiohttp

from scalegate.kube.kinds import RUNTIME_CLASS, Kind

log = logging.getLogger(__name__)

_CANARY = RUNTIME_CLASS  # always watched, and only once however many namespaces there are
_CANARY_SECONDS = 10
_ANSWER_WITHIN = 5.0
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}
_EXPIRED_VERSION = 1  # the server answers a watch from here with 410, on which kopf lists again

_Watched = tuple[str, str | None]  # a path and a field selector


class OpenWatches:
    """A middleware of aiohttp."""

    def __init__(self) -> None:
        self._opened_at: weakref.WeakKeyDictionary[aiohttp.ClientResponse, float] = (
            weakref.WeakKeyDictionary()
        )
        self._must_list: dict[_Watched, bool] = {}

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        watched = request.url.path, request.url.query.get("fieldSelector")
        if "watch" not in request.url.query:
            if "continue" not in request.url.query:
                self._must_list[watched] = False
            return await send(request)
        if self._must_list.get(watched):
            request.url = request.url.update_query(resourceVersion=_EXPIRED_VERSION)
        is_canary, overdue = request.url.name == _CANARY.plural, _CANARY_SECONDS + _ANSWER_WITHIN
        if is_canary:
            request.url = request.url.update_query(timeoutSeconds=_CANARY_SECONDS)
        # While the server is away etcd can be restored, and can reach our version again by other changes.
        try:
            async with asyncio.timeout(overdue):
                response = await send(request)
        except (aiohttp.ClientError, TimeoutError):
            self._must_list[watched] = True
            raise
        if response.status >= 500:
            self._must_list[watched] = True
            return response
        if self._must_list.get(watched) and request.url.query.get("resourceVersion") != str(_EXPIRED_VERSION):
            response.close()  # `list_again` was called while it was being opened
        self._opened_at[response] = time.monotonic()
        if response.connection and response.connection.transport:
            _keep_alive(response.connection.transport.get_extra_info("socket"))
        if is_canary:
            asyncio.get_running_loop().call_later(overdue, self._check, response)
        return response

    def reopen(self, kind: Kind | None = None) -> None:
        """kopf goes on from the last version that it saw. Young watches stay, so this may be called often."""
        for response, opened_at in list(self._opened_at.items()):
            concerned = kind is None or response.url.name == kind.plural
            if concerned and time.monotonic() - opened_at >= _ANSWER_WITHIN:
                response.close()

    def list_again(self, kind: Kind) -> None:
        self._must_list |= {each: True for each in self._must_list if each[0].endswith(f"/{kind.plural}")}
        for response in list(self._opened_at):
            if response.url.name == kind.plural:
                response.close()

    def _check(self, canary: aiohttp.ClientResponse) -> None:
        if not canary.closed:
            log.warning("a watch has gone silent, so all are opened again")
            self.reopen()


def _keep_alive(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):  # macOS has no TCP_KEEPIDLE
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
