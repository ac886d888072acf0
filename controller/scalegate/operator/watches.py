"""kopf's watches. Its handlers only hand objects over: it stores nothing and writes nothing."""

import asyncio
import random
import signal
from collections.abc import Callable, Iterator
from typing import Any

import kopf

from scalegate.contract.fields import Json
from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.kube.client import Client
from scalegate.kube.kinds import Kind
from scalegate.model.pods import RAY_POD_SELECTOR
from scalegate.operator.connection import Connection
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


def selector_for(kind: Kind, settings: Settings) -> str | None:
    clusters = settings.selector or ""
    if EXPERIMENT_LABEL not in clusters:
        clusters = f"{clusters},!{EXPERIMENT_LABEL}".lstrip(",")
    return {kinds.POD: RAY_POD_SELECTOR, kinds.RAY_CLUSTER: clusters}.get(kind)


def namespaces_for(kind: Kind, settings: Settings) -> tuple[str, ...]:
    """The empty name stands for all of them."""
    return (kind.namespaced and settings.namespaces) or ("",)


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


async def watch(settings: Settings, client: Client, handle: Handler, on_list: Callable[[Kind], None]) -> None:
    """Returns on SIGTERM or SIGINT."""
    registry = kopf.OperatorRegistry()
    stop = asyncio.Event()
    connection = Connection(client, WATCHED, on_list, stop)

    def subscribe(kind: Kind) -> None:
        # It must be async and return None, or kopf starts a thread and patches the object's status.
        @kopf.on.event(kind.group, kind.version, kind.plural, id=kind.plural, registry=registry)
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            handle(kind, event["type"], event["object"])

    for kind in WATCHED:
        subscribe(kind)

    @kopf.on.login(registry=registry)
    async def on_login(**_: Any) -> kopf.AiohttpSession:
        return connection.session()

    try:
        ours = asyncio.all_tasks()
        tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=_kopf_settings(settings),
            standalone=True,
            # Unused when standalone. Left out, kopf asks for the user's name, and our UID has none.
            identity="scalegate",  # type: ignore[arg-type]
            clusterwide=not settings.namespaces,
            namespaces=settings.namespaces,
            stop_flag=stop,
        )
        # kopf's own handlers fail on a second signal, and leave it waiting five seconds for `stop`.
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await kopf.run_tasks(tasks, ignored=ours)
    except Exception as error:  # kopf's errors are private, and it ends on any that it does not retry
        cause = " ".join(str(error).split()) or type(error).__name__
        raise UserError(f"the watches have failed ({cause}); start the controller again") from None
    if connection.refusal:
        raise UserError(connection.refusal)
