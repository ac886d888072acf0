"""RayClusters, and the one fact that is needed of a RayService."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, TypeVar

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, dig, is_true, runs_extension
from scalegate.contract.gates import Gate, gate_names, parse_gates
from scalegate.contract.idle import IdleSetting, TwoMechanisms, idle_setting, unreadable
from scalegate.contract.priorities import (
    can_be_written,
    field_priorities,
    format_priorities,
    parse_priorities,
)
from scalegate.contract.room import Room, borrows_last, parse_room, return_after
from scalegate.contract.settings import Settings, priorities_of, settings_of
from scalegate.contract.status import AutoscalerStatus, parse_status
from scalegate.model.heads import Autoscaler, Head, Submitter, autoscaler_of, head_of, submitter_of
from scalegate.model.parsing import (
    ELASTIC_ANNOTATION,
    QUEUE_LABEL,
    Condition,
    Owner,
    at,
    parse,
    shared,
    uid_of,
)
from scalegate.model.pods import PodShape
from scalegate.model.ray_resources import offers
from scalegate.model.ray_spec import SPEC_PATHS, ClusterSpec, JobSpec, WorkerSpec
from scalegate.model.validation import SpecProblems, validate

T = TypeVar("T")

PARENT_KINDS = ("RayJob", "RayService")

_GITOPS = {"argocd.argoproj.io": "Argo CD", "toolkit.fluxcd.io": "Flux", "fleet.cattle.io": "Fleet"}
# KubeRay's conditions change all the time. Only these say that something is wrong, and are kept.
_TROUBLE = {("ReplicaFailure", "True"), ("HeadPodReady", "False")}


class Mode(StrEnum):
    """How Kueue counts a cluster."""

    ELASTIC = "elastic"
    FIXED = "fixed"  # one Workload, which cannot grow
    POD = "pod"
    NONE = "none"


@dataclass(frozen=True, slots=True)
class BadValue:
    """A value of one of our own settings that cannot be read, and so counts as absent."""

    field: str
    problem: str
    mend: str
    of_idle_setting: bool = False
    code: str = "invalid-value"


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
    offers: tuple[tuple[str, Fraction], ...] = ()  # what Ray sees in one replica, under Ray's names
    suspended: bool = False

    @property
    def pod_set(self) -> str:
        return self.name.lower()

    @property
    def starting_replicas(self) -> int:
        """What KubeRay makes pods for. Kueue counts `replicas` as it is written."""
        return 0 if self.suspended else min(max(self.replicas, self.min_replicas), self.max_replicas)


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
    head: Head = field(default_factory=Head)
    autoscaler_spec: Autoscaler = field(default_factory=Autoscaler)
    submitter: Submitter | None = None  # known only where the RayJob was read with it
    elastic: bool = False
    conditions: tuple[Condition, ...] = ()  # those of KubeRay's that say that something is wrong
    in_file: bool = False  # it has not been through an API server
    gitops: str = ""  # the tool that has marked it as its own
    invalid: SpecProblems = field(default_factory=SpecProblems)
    suspended_by_ray: bool = False  # by its own idle policy, which sets `spec.idleSuspend`
    return_after: float | None = None  # seconds
    borrows_last: bool = False
    room: Room | None = None  # as the controller has published it

    @property
    def uses_room(self) -> bool:
        wanted = self.borrows_last or self.return_after is not None
        return wanted and self.exists and not (self.ignored or self.suspended)

    @property
    def mode(self) -> Mode:
        if self.local_queue:
            return Mode.ELASTIC if self.elastic else Mode.FIXED
        return Mode.POD if self.pod_queues else Mode.NONE

    @property
    def pod_queues(self) -> set[str]:
        return {self.head.local_queue, *(group.local_queue for group in self.groups)} - {""}

    @property
    def spec_path(self) -> str:
        """Where the user wrote this spec."""
        return SPEC_PATHS[self.parent.kind if self.parent else "RayCluster"]

    def mark(self, key: str) -> str | None:
        return (self.marks or {}).get(key)

    @property
    def idle_expired(self) -> bool:
        return is_true(self.mark(names.IDLE_EXPIRED))


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    uid: Annotated[str, at("metadata.uid", "metadata.name")]
    active_cluster: Annotated[str, at("status.activeServiceStatus.rayClusterName")] = ""
    suspended: Annotated[bool | None, at("spec.rayClusterConfig.suspend")] = None  # as Kueue has set it


_MARKS = (
    names.GATES,
    names.PRIORITIES,
    names.AUTOSCALER,
    names.IDLE_EXPIRED,
    names.DEFAULTS,
    names.SUSPENDED,
    names.RESUME,
    names.FALLBACKS,
    names.REPLICAS_BEFORE,
    names.ROOM,
    names.REARRANGED_AT,
)


def parse_cluster(obj: Json, parent: Json | None = None) -> Cluster:
    """`parent` is the RayJob or RayService that has made the cluster, or will."""
    wire = _read(obj, parent)
    job = parse(JobSpec, parent) if parent and parent["kind"] == "RayJob" else None
    owner = next((each for each in wire.owners if each.kind in PARENT_KINDS), None)
    kind, in_file = owner.kind if owner else "RayCluster", not dig(parent or obj, "metadata", "uid")
    bad: list[BadValue] = []

    def note(error: FieldError, of_idle_setting: bool = False) -> None:
        if all(each.field != error.field for each in bad):
            code = "two-idle-mechanisms" if isinstance(error, TwoMechanisms) else "invalid-value"
            bad.append(BadValue(error.field, error.problem, error.mend, of_idle_setting, code))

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
    returns, last = lenient(lambda: return_after(settings)), lenient(lambda: borrows_last(settings))
    room = lenient(lambda: parse_room(wire.annotation(names.ROOM)))
    return Cluster(
        return_after=returns,
        borrows_last=bool(last),
        room=room,
        uid=uid_of(obj),
        namespace=wire.namespace,
        name=wire.name,
        resource_version=wire.resource_version,
        generation=wire.generation,
        created=wire.created,
        deleting=wire.deleted is not None,
        parent=owner,
        local_queue=wire.label(QUEUE_LABEL),
        suspended=wire.suspended or wire.idle_suspended,
        suspended_by_ray=wire.idle_suspended,
        ignored=settings.ignored,
        groups=tuple(
            _group(group, obj["spec"]["workerGroupSpecs"][index], priorities)
            for index, group in enumerate(wire.groups or ())
        ),
        gates=lenient(lambda: parse_gates(wire.annotation(names.GATES))) or {},
        marks=marks if wire.annotations else None,
        # A malformed annotation is the user's to mend, so it is never written over.
        unsaved_priorities=format_priorities(own) if saved not in (None, own) and can_be_written(own) else "",
        runs_extension=runs_extension(obj),
        autoscaler=None if status is None else lenient(lambda: parse_status(status)),
        idle=idle,
        problems=tuple(f"{each.field}: {each.problem}; {each.mend}" for each in bad),
        bad_values=tuple(bad),
        settings=settings,
        head=head_of(wire),
        autoscaler_spec=autoscaler_of(wire),
        submitter=submitter_of(job, wire) if job else None,
        elastic=wire.annotation(ELASTIC_ANNOTATION) == "true",  # Kueue takes no other spelling
        conditions=tuple(each for each in wire.conditions if (each.type, each.status) in _TROUBLE),
        in_file=in_file,
        invalid=validate(wire, job, kind, parent if owner else obj, in_file),
        gitops=_gitops(wire),
    )


def _read(obj: Json, parent: Json | None) -> ClusterSpec:
    try:
        return parse(ClusterSpec, obj)
    except FieldError as error:
        if parent is None or not error.field.startswith("spec"):
            raise
        raise error.at(SPEC_PATHS[parent["kind"]] + error.field.removeprefix("spec")) from None


def _gitops(wire: ClusterSpec) -> str:
    domains = [key.partition("/")[0] for key in (*(wire.labels or ()), *(wire.annotations or ()))]
    return next((tool for end, tool in _GITOPS.items() if any(each.endswith(end) for each in domains)), "")


def _group(wire: WorkerSpec, raw: Json, priorities: Mapping[str, int]) -> Group:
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
        offers=shared(tuple(offers(wire).items())),
        suspended=wire.suspended,
    )
