"""A loopback proxy between one controller and the API server, so that faults hit nobody else."""

import asyncio
import contextlib
import json
import random
import ssl
import threading
import time
from dataclasses import dataclass, replace

import aiohttp
from aiohttp import web

from scalegate.kube.login import log_in
from tests.support.controller import Controller
from tests.support.logins import certify, serving_tls

WRITES = ("POST", "PUT", "PATCH", "DELETE")
_PASSED_ON = ("Accept", "Authorization", "Content-Type", "Retry-After", "User-Agent")


@dataclass
class Exchange:
    method: str
    path: str
    query: dict
    body: object
    arrived: float  # monotonic, like the next
    answered: float | None = None
    status: int | None = None
    forwarded: bool = False


@dataclass(frozen=True)
class _Refusal:
    status: int
    share: float
    methods: tuple
    retry_after: int | None
    after_forwarding: bool


def _status(code):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": "injected"}


def _headers(message):
    return {name: message.headers[name] for name in _PASSED_ON if name in message.headers}


class Proxy:
    """A context manager, as are most of its faults. It passes the caller's own token on."""

    def __init__(self, kubeconfig, tls, seed=0):
        self._tls = tls  # like kubectl, the controller sends no token in the clear
        self.exchanges = []
        self.refused_tokens = set()
        self._upstream = log_in(kubeconfig).configuration
        self._random = random.Random(seed)
        self._delay = 0
        self._refusal = None
        self._held = ()
        self._silent = self._in_gap = False
        self._watches = {}  # the task that copies each one's events, and whether its end is passed on
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def writes(self, plural=None, since=0):
        """Attempts, whatever became of them. Without `plural`, all but those to the Lease."""
        return [
            each
            for each in list(self.exchanges)
            if each.method in WRITES and each.arrived >= since
            if (f"/{plural}" in each.path if plural else "/leases" not in each.path)
        ]

    # Faults

    def slow(self, seconds):
        """Every request and every event waits for up to this long."""
        return self._setting("_delay", seconds)

    def answering(
        self, status, share=1.0, methods=("GET", *WRITES), retry_after=None, after_forwarding=False
    ):
        """With `after_forwarding` the request takes effect, and only its answer is lost."""
        return self._setting("_refusal", _Refusal(status, share, methods, retry_after, after_forwarding))

    def holding(self, *methods):
        """These requests go on only when the block ends."""
        return self._setting("_held", methods)

    @contextlib.contextmanager
    def silent(self):
        """No connection is closed, and none that is used meanwhile ever carries another byte."""
        with self._setting("_silent", True):
            self.half_open_watches()
            yield

    @contextlib.contextmanager
    def gap(self):
        """Watches bring nothing, and at the end are told that their version is too old. The rest works."""
        with self._setting("_in_gap", True):
            self.end_watches()
            yield

    def half_open_watches(self):
        """Those that are open stay so, and bring nothing more."""
        self._call(self._cut_watches(visibly=False))

    def end_watches(self):
        self._call(self._cut_watches(visibly=True))

    @contextlib.contextmanager
    def _setting(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)

    # On the proxy's own thread

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self):
        trust = ssl.create_default_context(cafile=self._upstream.ssl_ca_cert)
        connector = aiohttp.TCPConnector(ssl=trust, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        server = web.Server(self._serve, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _cut_watches(self, visibly):
        for copier in self._watches:
            self._watches[copier] = visibly
            copier.cancel()

    async def _serve(self, request):
        body = await request.read()
        seen = Exchange(
            request.method, request.path, dict(request.query), json.loads(body or "null"), time.monotonic()
        )
        self.exchanges.append(seen)
        await asyncio.sleep(self._random.uniform(0, self._delay))
        await _while(lambda: request.method in self._held)
        if self._silent:
            await asyncio.Future()
        try:
            response = await self._answer(request, body, seen)
        except aiohttp.ClientError:  # the server is down, so the caller loses its connection too
            if request.transport:
                request.transport.abort()
            return web.Response(status=502)
        seen.status, seen.answered = response.status, time.monotonic()
        return response

    async def _answer(self, request, body, seen):
        if request.headers.get("Authorization", "").rpartition(" ")[2] in self.refused_tokens:
            return web.json_response(_status(401), status=401)
        refusal = self._refusal
        if refusal and request.method in refusal.methods and self._random.random() < refusal.share:
            if refusal.after_forwarding:
                async with self._forward(request, body, seen):
                    pass
            wait = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
            return web.json_response(_status(refusal.status), status=refusal.status, headers=wait)
        if "watch" in request.query:
            return await self._watch(request, seen)
        async with self._forward(request, body, seen) as answer:
            return web.Response(status=answer.status, body=await answer.read(), headers=_headers(answer))

    def _forward(self, request, body, seen):
        seen.forwarded = True
        url = self._upstream.host + request.raw_path
        return self._session.request(request.method, url, data=body or None, headers=_headers(request))

    async def _watch(self, request, seen):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        if self._in_gap:
            await response.prepare(request)
            await _while(lambda: self._in_gap)
            await response.write(json.dumps({"type": "ERROR", "object": _status(410)}).encode() + b"\n")
            return response
        copier = asyncio.create_task(self._copy(request, seen, response))
        self._watches[copier] = True
        try:
            await asyncio.wait([copier])
        finally:
            copier.cancel()
            visibly = self._watches.pop(copier)
        if not visibly:
            await asyncio.Future()
        if not copier.cancelled():
            copier.result()
        return response

    async def _copy(self, request, seen, response):
        async with self._forward(request, None, seen) as answer:
            response.set_status(answer.status)
            await response.prepare(request)
            rest = b""
            async for chunk in answer.content.iter_any():
                lines, end, rest = (rest + chunk).rpartition(b"\n")  # so that no cut splits an event
                await asyncio.sleep(self._random.uniform(0, self._delay))
                await response.write(lines + end)


async def _while(condition):
    while condition():  # noqa: ASYNC110 - another thread changes it
        await asyncio.sleep(0.02)


class Replica(Controller):
    """A controller behind a proxy of its own. Several may share what `chart_rights` has installed."""

    def __init__(self, scene, directory, installed, seed=0):
        directory.mkdir(exist_ok=True)
        super().__init__(scene, directory)
        certify(directory, "proxy", is_ca=True)
        tls = serving_tls(directory, "proxy")
        self.proxy = self._cleanup.enter_context(Proxy(installed.kubeconfig, tls, seed))
        self._config = json.loads(installed.kubeconfig.read_text())
        self._config["clusters"][0]["cluster"] = {
            "server": self.proxy.url,
            "certificate-authority": str(directory / "proxy.crt"),
        }
        self._installed = replace(installed, kubeconfig=directory / "proxied.kubeconfig")
        self.use_token(self.token)

    @property
    def token(self):
        return self._config["users"][0]["user"]["token"]

    def use_token(self, token):
        """Swaps the file in one step, as the kubelet does."""
        self._config["users"][0]["user"]["token"] = token
        fresh = self._installed.kubeconfig.with_suffix(".new")
        fresh.write_text(json.dumps(self._config))
        fresh.replace(self._installed.kubeconfig)
