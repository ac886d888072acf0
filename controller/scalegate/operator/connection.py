"""The HTTP session that kopf watches through."""

import asyncio
import random
import time
from collections.abc import Callable, Iterable, Sequence

import aiohttp
import kopf

from scalegate.kube.client import USER_AGENT, Client
from scalegate.kube.kinds import Kind
from scalegate.kube.login import Login
from scalegate.operator.lists import Page, Response

_REFUSED_FOR = 60.0  # how long one request may be refused before we give up


def _sign_as(login: Login, request: aiohttp.ClientRequest) -> None:
    request.server_hostname = login.configuration.tls_server_name
    # For each request, since a client certificate can be renewed too. aiohttp has no public way to do that.
    request._ssl = login.tls or True
    for name in {name for name in request.headers if name.startswith(("Authorization", "Impersonate-"))}:
        del request.headers[name]  # from the attempt before
    request.headers.extend(login.headers)


class Connection:
    def __init__(
        self,
        client: Client,
        kinds: Iterable[Kind],
        on_list: Callable[[Kind], None],
        stop: asyncio.Event,
        middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
        on_page: Callable[[Page], None] | None = None,
    ) -> None:
        self.refusal = ""  # why it has set `stop`, with the mend
        self._stop = stop
        self._middlewares = middlewares
        self._client = client
        self._kinds = {kind.plural: kind for kind in kinds}
        self._on_list = on_list
        self._on_page = on_page
        self._refused_since: dict[tuple[str, str], float] = {}

    def session(self) -> kopf.AiohttpSession:
        configuration = self._client.login.configuration
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": USER_AGENT},
            proxy=self._client.login.proxy,
            response_class=Response,
            middlewares=[self._note_lists, self._sign, *self._middlewares],
        )
        return kopf.AiohttpSession(server=configuration.host, aiohttp_session=session)

    async def _note_lists(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Only the requests show that kopf lists again after a gap: a list that is empty causes no event."""
        response = await send(request)
        kind = self._kinds.get(request.url.name)
        if kind and response.ok and "watch" not in request.url.query:
            if "continue" not in request.url.query:
                self._on_list(kind)
            if self._on_page and isinstance(response, Response):
                await response.hand_over(kind, self._on_page)
        return response

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """kopf ends on a 401 unless other credentials are there at once, so it is never shown one.

        A rotated token can reach its file late, and a server that is starting can refuse a good one.
        """
        while True:
            if time.time() >= (login := self._client.login).renew_at:
                await asyncio.to_thread(self._client.renew, login)
            login = self._client.login
            _sign_as(login, request)
            response = await send(request)
            self._note_refusal(request, response.status)
            if response.status != 401:
                return response
            response.close()
            await asyncio.sleep(random.uniform(0.2, 1))
            await asyncio.to_thread(self._client.renew, login)

    def _note_refusal(self, request: aiohttp.ClientRequest, status: int) -> None:
        """kopf would retry a 403 for ever. With the right to list but not to watch, we would look ready."""
        verb, path = asked = "watch" if "watch" in request.url.query else "list", request.url.path
        now = time.monotonic()
        if status not in (401, 403):
            self._refused_since.pop(asked, None)
        elif now - self._refused_since.setdefault(asked, now) > _REFUSED_FOR:
            self.refusal = (
                "the API server no longer accepts the credentials; renew them"
                if status == 401
                else f"the API server forbids us to {verb} {path}; grant the controller's account that right"
            )
            self._stop.set()
