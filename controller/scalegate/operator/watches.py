"""kopf's watches. Its handlers only hand objects over: it stores nothing and writes nothing."""

import asyncio
import random
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import kopf
from kopf._core.reactor.inventory import ResourceMemories  # `spawn_tasks` takes one, but kopf exports none

from scalegate.contract.fields import Json
from scalegate.contract.gates import NO_CAPACITY, RESOURCE_QUOTA_EXCEEDED
from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.kube.client import Client
from scalegate.kube.kinds import Kind
from scalegate.model.nodes import NODE_HINTS
from scalegate.model.pods import RAY_POD_SELECTOR
from scalegate.operator.connection import Connection
from scalegate.operator.lists import PAGE_SIZE, Page
from scalegate.operator.settings import Settings

# The event's type is None for an object from a list.
Handler = Callable[[Kind, str | None, Json], None]
_FieldSelectors = dict[Kind, str]

# The controller cannot start without these.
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


@dataclass(frozen=True, slots=True, kw_only=True)
class OptionalWatch:
    """A kind that the controller can do without."""

    kind: Kind
    without: str  # what the user loses, to end the sentence "..., so"
    cause: str = ""  # it is watched only while `--causes` allows this one
    expected: bool = True  # whether the chart grants the right by default


OPTIONAL = (
    OptionalWatch(kind=kinds.RAY_JOB, without="a RayJob that cannot start gets no Event and no fallback"),
    OptionalWatch(kind=kinds.NODE, without=f"{NO_CAPACITY} gates no group", cause=NO_CAPACITY),
    OptionalWatch(
        kind=kinds.CORE_EVENT,
        without=f"{NO_CAPACITY} goes by its timer alone, whatever a node autoscaler says",
        cause=NO_CAPACITY,
    ),
    OptionalWatch(
        kind=kinds.RESOURCE_QUOTA,
        without=f"{RESOURCE_QUOTA_EXCEEDED} gates no group",
        cause=RESOURCE_QUOTA_EXCEEDED,
    ),
    OptionalWatch(kind=kinds.NAMESPACE, without="settings on a Namespace do not apply", expected=False),
)

# A field selector has no "or", so each node autoscaler's Events take a watch of their own.
EVENT_SELECTORS = [
    f"involvedObject.kind=Pod,source={source},reason!=ScaleDown,reason!=Evicted"
    for source in sorted({source for source, _ in NODE_HINTS})
]


def optional_watches(settings: Settings) -> dict[Kind, OptionalWatch]:
    causes = settings.timers.causes
    return {each.kind: each for each in OPTIONAL if not each.cause or causes is None or each.cause in causes}


def selector_for(kind: Kind, settings: Settings) -> str | None:
    listed = f"kubernetes.io/metadata.name in ({','.join(settings.namespaces)})"
    return {
        kinds.POD: RAY_POD_SELECTOR,
        kinds.RAY_CLUSTER: settings.selector,
        # KubeRay copies their labels to the cluster. One whose cluster we cannot see would seem to have none.
        kinds.RAY_JOB: settings.selector,
        kinds.RAY_SERVICE: settings.selector,
        kinds.NAMESPACE: listed if settings.namespaces else None,
    }.get(kind)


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


class _NoMemories(ResourceMemories):
    """kopf would keep a record of each object until it sees its deletion, finished Workloads included."""

    async def recall(self, *args: Any, **options: Any) -> Any:
        options["ephemeral"] = True
        return await super().recall(*args, **options)


class _Endless:
    """kopf gives up when its list of backoffs ends."""

    def __iter__(self) -> Iterator[float]:
        while True:
            yield random.uniform(0.5, 1.5)


def _kopf_settings(settings: Settings, watched: _FieldSelectors) -> kopf.OperatorSettings:
    tuned = kopf.OperatorSettings()
    for kind, fields in watched.items():
        resource = kind.group, kind.version, kind.plural
        if selector := selector_for(kind, settings):
            tuned.watching.label_selectors[resource] = selector
        if fields:
            tuned.watching.field_selectors[resource] = fields
    tuned.watching.chunk_size = PAGE_SIZE
    tuned.watching.server_timeout = 600  # half_open.py notices a dead watch long before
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


def _by_operator(settings: Settings) -> list[_FieldSelectors]:
    """One kopf operator has one selector for a kind, so each further watch of Events needs another."""
    first = dict.fromkeys([*WATCHED, *optional_watches(settings)], "")
    if kinds.CORE_EVENT not in first:
        return [first]
    events = [{kinds.CORE_EVENT: selector} for selector in EVENT_SELECTORS]
    return [first | events[0], *events[1:]]


def _registry(watched: Iterable[Kind], handle: Handler, connection: Connection) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    def subscribe(kind: Kind) -> None:
        # It must be async and return None, or kopf starts a thread and patches the object's status.
        @kopf.on.event(kind.group, kind.version, kind.plural, id=kind.plural, registry=registry)
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            handle(kind, event["type"], event["object"])

    for kind in watched:
        subscribe(kind)

    @kopf.on.login(registry=registry)
    async def on_login(**_: Any) -> kopf.AiohttpSession:
        return connection.session()

    return registry


async def watch(
    settings: Settings,
    client: Client,
    handle: Handler,
    on_list: Callable[[Kind], None],
    middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
    on_page: Callable[[Page], None] | None = None,
) -> None:
    """Returns on SIGTERM or SIGINT. With `on_page`, the objects of lists go there and not to `handle`."""
    stop, every_kind = asyncio.Event(), [*WATCHED, *optional_watches(settings)]
    connection = Connection(client, every_kind, on_list, stop, middlewares, on_page)
    try:
        ours = asyncio.all_tasks()
        tasks: list[asyncio.Task[Any]] = []
        for watched in _by_operator(settings):
            tasks += await kopf.spawn_tasks(
                registry=_registry(watched, handle, connection),
                settings=_kopf_settings(settings, watched),
                memories=_NoMemories(),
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
