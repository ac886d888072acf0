"""The HTTP session that kopf watches through."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Iterable

import aiohttp
import kopf

from scalegate.errors import UserError
from scalegate.kube.client import USER_AGENT, Client
from scalegate.kube.kinds import Kind

_REFUSED_FOR = 60.0  # how long one request may be refused before we give up


class Connection:
    def __init__(
        self, client: Client, kinds: Iterable[Kind], on_list: Callable[[Kind], None], stop: asyncio.Event
    ) -> None:
        self.refusal = ""  # why it has set `stop`, with the mend
        self._stop = stop
        self._client = client
        self._kinds = {kind.plural: kind for kind in kinds}
        self._on_list = on_list
        self._refused_since: dict[tuple[str, str], float] = {}

    def session(self) -> kopf.AiohttpSession:
        configuration = self._client.login.configuration
        tls = kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
        )
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls.as_ssl_context()),
            headers={"User-Agent": USER_AGENT},
            proxy=self._client.login.proxy,
            middlewares=[self._note_lists, self._sign],
        )
        return kopf.AiohttpSession(server=configuration.host, aiohttp_session=session)

    async def _note_lists(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Only the requests show that kopf lists again after a gap: a list that is empty causes no event."""
        response = await send(request)
        kind = self._kinds.get(request.url.name)
        if kind and response.ok and not request.url.query.keys() & {"watch", "continue"}:
            self._on_list(kind)
        return response

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """kopf ends on a 401 unless other credentials are there at once, so it is never shown one.

        A rotated token can reach its file late, and a server that is starting can refuse a good one.
        """
        while True:
            login = self._client.login
            request.server_hostname = login.configuration.tls_server_name
            if authorization := login.authorization:
                request.headers["Authorization"] = authorization
            response = await send(request)
            self._note_refusal(request, response.status)
            if response.status != 401:
                return response
            response.close()
            await asyncio.sleep(random.uniform(0.2, 1))
            if self._client.login is login:  # or another watch has read the file meanwhile
                with contextlib.suppress(UserError):  # it may be half written
                    await asyncio.to_thread(self._client.log_in)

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
