"""RayClusters, and the one fact that is needed of a RayService."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from scalegate.contract import names
from scalegate.contract.fields import MAX_INT32, FieldError, Json, is_true, runs_extension
from scalegate.contract.gates import Gate, gate_names, parse_gates
from scalegate.contract.idle import IdleSetting, idle_setting, unreadable
from scalegate.contract.priorities import field_priorities, format_priorities, parse_priorities
from scalegate.contract.settings import Settings, priorities_of, settings_of
from scalegate.contract.status import AutoscalerStatus, parse_status
from scalegate.model.parsing import QUEUE_LABEL, Count, Meta, Name, Owner, at, parse, uid_of
from scalegate.model.pods import PodShape, SharedShape

T = TypeVar("T")

PARENT_KINDS = ("RayJob", "RayService")


@dataclass(frozen=True, slots=True)
class BadValue:
    """A value of one of our own settings that cannot be read, and so counts as absent."""

    field: str
    problem: str
    mend: str
    of_idle_setting: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    name: str
    replicas: int
    min_replicas: int
    max_replicas: int
    hosts: int
    priority: int  # the field, the annotation, the Namespace's default, or its rank
    shape: PodShape
    local_queue: str  # on its template, in pod mode
    scale_gate: tuple[str, ...]
    has_scale_strategy: bool

    @property
    def pod_set(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, slots=True, kw_only=True)
class Cluster:
    uid: str
    namespace: str
    name: str
    # Status updates change this and nothing that a decision rests on.
    resource_version: str = field(compare=False)
    generation: int
    created: float
    deleting: bool
    parent: Owner | None  # its RayJob or RayService
    local_queue: str  # on the cluster itself, in elastic mode
    suspended: bool
    ignored: bool
    groups: tuple[Group, ...]
    gates: Mapping[str, Gate]
    marks: Mapping[str, str] | None  # our annotations as stored; None when it has no annotations at all
    unsaved_priorities: str  # what the annotation should become before Kueue erases the fields
    runs_extension: bool
    autoscaler: AutoscalerStatus | None
    idle: IdleSetting | None
    problems: tuple[str, ...]  # `bad_values` as sentences
    bad_values: tuple[BadValue, ...] = ()
    exists: bool = True  # False for the stand-in of a RayJob or RayService that has no cluster yet
    settings: Settings = field(default_factory=Settings)

    def mark(self, key: str) -> str | None:
        return (self.marks or {}).get(key)

    @property
    def idle_expired(self) -> bool:
        return is_true(self.mark(names.IDLE_EXPIRED))


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    uid: Annotated[str, at("metadata.uid", "metadata.name")]
    active_cluster: Annotated[str, at("status.activeServiceStatus.rayClusterName")] = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Group:
    name: Annotated[Name, at("groupName")]
    replicas: Count = 0
    min_replicas: Annotated[Count, at("minReplicas")] = 0
    max_replicas: Annotated[Count, at("maxReplicas")] = MAX_INT32
    hosts: Annotated[Count, at("numOfHosts")] = 1
    priority: int = 0  # only checked here; `priorities_of` reads it
    shape: Annotated[SharedShape, at("template.spec")] = PodShape()
    labels: Annotated[dict[str, str], at("template.metadata.labels")] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Cluster(Meta):
    resource_version: Annotated[str, at("metadata.resourceVersion")] = ""
    suspended: Annotated[bool, at("spec.suspend")] = False
    groups: Annotated[tuple[_Group, ...], at("spec.workerGroupSpecs")] = ()


_MARKS = (
    names.GATES,
    names.PRIORITIES,
    names.AUTOSCALER,
    names.IDLE_EXPIRED,
    names.DEFAULTS,
    names.SUSPENDED,
    names.FALLBACKS,
    names.REPLICAS_BEFORE,
)


def parse_cluster(obj: Json) -> Cluster:
    wire = parse(_Cluster, obj)
    bad: list[BadValue] = []

    def note(error: FieldError, of_idle_setting: bool = False) -> None:
        if all(each.field != error.field for each in bad):
            bad.append(BadValue(error.field, error.problem, error.mend, of_idle_setting))

    def lenient(read: Callable[[], T], of_idle_setting: bool = False) -> T | None:
        try:
            return read()
        except FieldError as error:
            note(error, of_idle_setting)
            return None

    saved = lenient(lambda: parse_priorities(wire.annotation(names.PRIORITIES)))
    own = (saved or {}) | field_priorities(obj)
    settings = settings_of(obj)
    priorities = priorities_of(obj, note)
    idle = lenient(lambda: idle_setting(obj), of_idle_setting=True)
    for error in unreadable(settings):
        note(error)
    status = wire.annotation(names.AUTOSCALER)
    marks = {key: value for key in _MARKS if (value := wire.annotation(key)) is not None}
    return Cluster(
        uid=uid_of(obj),
        namespace=wire.namespace,
        name=wire.name,
        resource_version=wire.resource_version,
        generation=wire.generation,
        created=wire.created,
        deleting=wire.deleted is not None,
        parent=next((owner for owner in wire.owners if owner.kind in PARENT_KINDS), None),
        local_queue=wire.label(QUEUE_LABEL),
        suspended=wire.suspended,
        ignored=settings.ignored,
        groups=tuple(
            _group(group, obj["spec"]["workerGroupSpecs"][index], priorities)
            for index, group in enumerate(wire.groups)
        ),
        gates=lenient(lambda: parse_gates(wire.annotation(names.GATES))) or {},
        marks=marks if wire.annotations else None,
        # A malformed annotation is the user's to mend, so it is never written over.
        unsaved_priorities=format_priorities(own) if saved not in (None, own) else "",
        runs_extension=runs_extension(obj),
        autoscaler=None if status is None else lenient(lambda: parse_status(status)),
        idle=idle,
        problems=tuple(f"{each.field}: {each.problem}; {each.mend}" for each in bad),
        bad_values=tuple(bad),
        settings=settings,
    )


def _group(wire: _Group, raw: Json, priorities: Mapping[str, int]) -> Group:
    return Group(
        name=wire.name,
        replicas=wire.replicas,
        min_replicas=wire.min_replicas,
        max_replicas=wire.max_replicas,
        hosts=max(1, wire.hosts),
        priority=priorities.get(wire.name, 0),
        shape=wire.shape,
        local_queue=wire.labels.get(QUEUE_LABEL, ""),
        scale_gate=gate_names(raw),
        has_scale_strategy=raw.get("scaleStrategy") is not None,
    )
