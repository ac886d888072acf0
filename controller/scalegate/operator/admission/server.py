"""The webhook's HTTPS server. Every replica runs one, the leader or not."""

import asyncio
import json
import logging
import ssl
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge

from scalegate.contract.times import format_time
from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client
from scalegate.kube.credentials import file_holding
from scalegate.model.parsing import parse
from scalegate.model.view import View
from scalegate.operator.admission.certificates import KeyPair
from scalegate.operator.admission.configuration import PATH
from scalegate.operator.admission.renewal import Renewal
from scalegate.operator.admission.reviews import Request, Result, Reviewer
from scalegate.operator.settings import Settings, WebhookSettings
from scalegate.operator.watchdog import SideLoop

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 4 * 1024 * 1024  # the API server itself takes 3 MiB


class Webhook:
    def __init__(
        self,
        settings: Settings,
        own: WebhookSettings,
        client: Client,
        view: View,
        registry: CollectorRegistry,
    ) -> None:
        self._own = own
        self._alone = settings.election is None
        self._renewal = Renewal(client, own, settings.namespaces)
        self._reviewer = Reviewer(client, view, own.name, settings.namespaces)
        self._pair: KeyPair | None = None
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._requests = Counter(
            "scalegate_webhook_requests", "Admission requests.", ["result"], registry=registry
        )
        for result in Result:
            self._requests.labels(result)
        self._expiry = Gauge(
            "scalegate_webhook_certificate_expiry_timestamp_seconds",
            "When the certificate that this replica serves expires.",
            registry=registry,
        )

    @property
    def has_certificate(self) -> bool:
        return self._pair is not None

    async def run(self) -> None:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.add_routes([web.post(PATH, self._handle)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        own_loop = SideLoop()  # so that no head pod waits for a sync or a long decision
        try:
            await own_loop.run(self._listen(runner))
            await self._renew_forever()
        finally:
            if self._alone:  # other replicas behind the same URL would lose the registration too
                await asyncio.to_thread(self._renewal.unregister)
            await own_loop.run(runner.cleanup())

    async def _listen(self, runner: web.AppRunner) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(16))
        # Each handshake takes the context of that moment, so a renewal needs no new socket.
        listening = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        listening.sni_callback = lambda connection, *_: setattr(connection, "context", self._tls)
        host, port = self._own.address
        await runner.setup()
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=listening, backlog=1024).start()
        except OSError as error:
            raise UserError(
                f"cannot listen on {host}:{port} ({error.strerror}); change --webhook-bind-address"
            ) from None

    async def _handle(self, http: web.Request) -> web.Response:
        try:
            if (http.content_length or 0) > MAX_REQUEST_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, 0)
            body = json.loads(await http.read())
            if not isinstance(body, dict):
                raise ValueError("it is no JSON object")
            request = parse(Request, body)
        except web.HTTPRequestEntityTooLarge:
            return self._refuse(413, f"the request is larger than {MAX_REQUEST_BYTES} bytes")
        except (ValueError, RecursionError) as error:
            return self._refuse(400, f"the request is no AdmissionReview of admission.k8s.io/v1: {error}")
        answer = await self._reviewer.answer(request)
        if not request.dry_run:  # `doctor` and `kubectl diff` send those
            self._requests.labels(answer.result).inc()
        return web.json_response(answer.review(request.uid))

    def _refuse(self, status: int, reason: str) -> web.Response:
        self._requests.labels(Result.MALFORMED).inc()
        return web.Response(status=status, text=f"{reason}\n")

    async def _renew_forever(self) -> None:
        """A missing right or file ends the controller at its start. Later the last certificate stays."""
        while True:
            pause = self._renewal.pause
            try:
                pair = await asyncio.to_thread(self._renewal.current)
                if pair is None:
                    log.warning("there is no MutatingWebhookConfiguration %s to serve", self._own.name)
                elif pair != self._pair:
                    self._serve(pair)
            except UserError as error:
                if isinstance(error, ApiError) and error.status == 409:  # another replica was faster
                    pause = 0.05
                elif self.has_certificate or (isinstance(error, ApiError) and error.transient):
                    log.warning("cannot check the webhook's certificate: %s", error)
                else:
                    raise
            await asyncio.sleep(pause if self.has_certificate else min(pause, 1))

    def _serve(self, pair: KeyPair) -> None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            tls.load_cert_chain(file_holding(pair.pem.decode(errors="replace")))
        except OSError as error:
            raise UserError(f"cannot load the webhook's certificate ({error}); issue it again") from None
        self._tls, self._pair = tls, pair
        self._expiry.set(pair.expires)
        log.info("the webhook serves a certificate that lasts until %s", format_time(pair.expires))
