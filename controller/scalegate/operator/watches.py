"""kopf's watches. Its handlers only hand objects over: it stores nothing and writes nothing."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import aiohttp
import kopf

from scalegate.contract.fields import Json
from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.kube.client import USER_AGENT, ApiError, Client
from scalegate.kube.kinds import Kind
from scalegate.kube.login import Login
from scalegate.model.pods import RAY_POD_SELECTOR
from scalegate.operator.settings import EXPERIMENT_LABEL, Settings

# The event's type is None for an object from a list.
Handler = Callable[[Kind, str | None, Json], None]

WATCHED = (
    kinds.RAY_CLUSTER,
    kinds.RAY_SERVICE,
    kinds.POD,
    kinds.WORKLOAD,
    kinds.LOCAL_QUEUE,
    kinds.CLUSTER_QUEUE,
    kinds.COHORT,
    kinds.FLAVOR,
    kinds.LIMIT_RANGE,
    kinds.RUNTIME_CLASS,
)
_BY_PLURAL = {kind.plural: kind for kind in WATCHED}
_REFUSED_FOR = 60.0  # how long the credentials may be refused before the controller exits


def selector_for(kind: Kind, settings: Settings) -> str | None:
    clusters = settings.selector or ""
    if EXPERIMENT_LABEL not in clusters:
        clusters = f"{clusters},!{EXPERIMENT_LABEL}".lstrip(",")
    return {kinds.POD: RAY_POD_SELECTOR, kinds.RAY_CLUSTER: clusters}.get(kind)


class _NoDiff(kopf.DiffBaseStorage):
    """Spares kopf a copy of every object, which only change handlers need."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class _Endless:
    """kopf gives up when its list of backoffs ends."""

    def __iter__(self) -> Iterator[float]:
        while True:
            yield random.uniform(0.5, 1.5)


def _kopf_settings(settings: Settings) -> kopf.OperatorSettings:
    tuned = kopf.OperatorSettings()
    for kind in WATCHED:
        if selector := selector_for(kind, settings):
            tuned.watching.label_selectors[kind.group, kind.version, kind.plural] = selector
    tuned.watching.chunk_size = 500
    # Each watch is opened anew this often, which bounds how long a half-open one keeps us blind.
    tuned.watching.server_timeout = 10
    tuned.watching.client_timeout = 15
    tuned.watching.reconnect_backoff = 0.1
    tuned.networking.connect_timeout = 3
    tuned.networking.request_timeout = 30
    tuned.networking.error_backoffs = _Endless()
    tuned.queueing.idle_timeout = 0.1
    tuned.scanning.disabled = True
    tuned.posting.enabled = False
    # Under its default name kopf would take another operator's finalizer off the objects that it sees.
    tuned.persistence.finalizer = "scalegate.dev/unused"
    tuned.persistence.diffbase_storage = _NoDiff()
    return tuned


def _session(login: Login, on_list: Callable[[Kind], None]) -> kopf.AiohttpSession:
    """Only the requests show that kopf lists again after a gap: a list that is empty causes no event."""

    async def on_answer(_: object, __: object, answer: aiohttp.TraceRequestEndParams) -> None:
        kind = _BY_PLURAL.get(answer.url.name)
        if kind and answer.response.ok and not answer.url.query.keys() & {"watch", "continue"}:
            on_list(kind)

    trace = aiohttp.TraceConfig()
    trace.on_request_end.append(on_answer)
    configuration = login.configuration
    tls = kopf.ConnectionInfo(
        server=configuration.host,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
    )
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls.as_ssl_context()),
        headers={"User-Agent": USER_AGENT} | ({"Authorization": it} if (it := login.authorization) else {}),
        proxy=configuration.proxy,
        trust_env=True,
        trace_configs=[trace],
    )
    return kopf.AiohttpSession(server=configuration.host, aiohttp_session=session)


async def _accepted_login(client: Client) -> Login:
    """An API server that has just started refuses good tokens, and a rotated one can reach its file late."""
    deadline = time.monotonic() + _REFUSED_FOR
    while True:
        try:
            await asyncio.to_thread(client.served, kinds.RAY_CLUSTER.api_version)  # logs in again on a 401
        except ApiError as error:
            if error.status == 401:
                if time.monotonic() > deadline:
                    raise kopf.PermanentError(str(error)) from None
                await asyncio.sleep(random.uniform(0.5, 1.5))
                continue
        return client.login


async def watch(settings: Settings, client: Client, handle: Handler, on_list: Callable[[Kind], None]) -> None:
    """Returns on SIGTERM or SIGINT."""
    registry = kopf.OperatorRegistry()

    def subscribe(kind: Kind) -> None:
        # It must be async and return None, or kopf starts a thread and patches the object's status.
        @kopf.on.event(kind.group, kind.version, kind.plural, id=kind.plural, registry=registry)
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            handle(kind, event["type"], event["object"])

    for kind in WATCHED:
        subscribe(kind)

    @kopf.on.login(registry=registry, retries=3, backoff=1)  # kopf asks again after every 401
    async def on_login(**_: Any) -> kopf.AiohttpSession:
        return _session(await _accepted_login(client), on_list)

    try:
        await kopf.operator(
            registry=registry,
            settings=_kopf_settings(settings),
            standalone=True,
            clusterwide=not settings.namespaces,
            namespaces=settings.namespaces,
        )
    except Exception as error:  # kopf's errors are private, and it ends on any that it does not retry
        cause = " ".join(str(error).split()) or type(error).__name__
        raise UserError(f"the watches have failed ({cause}); check the credentials and start again") from None
