"""The scenario file. It is a stored format: within a version, fields may be added but never change."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)
from pydantic.alias_generators import to_camel

from scalegate.contract.fields import FieldError, Unreadable, dig, shown
from scalegate.contract.times import format_duration, parse_duration
from scalegate.errors import UserError
from scalegate.manifests.reading import Source, read_documents
from scalegate.model.field_errors import translated
from scalegate.model.parsing import without_nulls
from scalegate.model.quantity import parse_quantity

T = TypeVar("T")

API_VERSION = "scalegate.dev/v1"
MAX_VARIANTS = 8
MAX_STEPS = 100
MAX_CHANGES = 50  # of one kind, in a step or a variant
MAX_COUNT = 1000
MAX_NEIGHBOUR_PODS = 100


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _printable(text: str) -> str:
    if any(ord(char) < 32 or 127 <= ord(char) < 160 or 0xD800 <= ord(char) < 0xE000 for char in text):
        raise Unreadable(f"{shown(text)} holds a control character", "write it on one line")
    return text


def _quantity(value: Any) -> str:
    if parse_quantity(value) < 0:
        raise Unreadable(f"{shown(value)} is negative", "write 0 or more")
    return str(value).strip()


def _seconds(least: float) -> BeforeValidator:
    def parse(value: Any) -> float:
        seconds = parse_duration(str(value))
        if not least <= seconds <= 86400:
            raise Unreadable(f"{shown(value)} is out of range", f"choose from {least:g}s to 24h")
        return seconds

    return BeforeValidator(parse)


def _whole(seconds: float) -> float:
    if seconds % 1:
        raise Unreadable(
            "Ray counts this in whole seconds", f"write it like {format_duration(seconds + 0.5)}"
        )
    return seconds


Text = Annotated[
    str, Field(min_length=1, max_length=253), BeforeValidator(_as_text), AfterValidator(_printable)
]
Quantity = Annotated[str, BeforeValidator(_quantity)]
_Amounts = Annotated[dict[Text, Quantity], Field(min_length=1, max_length=20)]
Seconds = Annotated[float, _seconds(0)]
Amount = Annotated[float, Field(ge=0.0001, le=1e15)]  # Ray's resolution
# One entry needs no list around it.
Many = Annotated[
    list[T],
    Field(max_length=MAX_CHANGES),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]


class _Part(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", strict=True, frozen=True, str_strip_whitespace=True
    )


class Demand(_Part):
    """What a cluster's work needs from now on, in Ray's resources."""

    cluster: Text | None = None
    name: Text = "work"
    count: Annotated[int, Field(ge=0, le=MAX_COUNT)]
    resources: Annotated[dict[Text, Amount], Field(min_length=1, max_length=20)] | None = None
    labels: Annotated[dict[Text, Text], Field(max_length=20)] | None = None
    placement_group: Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"] | None = None
    tasks: bool | None = None  # streams of short tasks, which can move back, in place of actors


class Driver(_Part):
    cluster: Text | None = None
    connected: bool


class Quota(_Part):
    queue: Text  # a ClusterQueue, or a Cohort
    flavor: Text
    resource: Text
    nominal_quota: Quantity | None = None
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None

    def amounts(self) -> dict[str, str]:
        """By Kueue's field names."""
        return self.model_dump(by_alias=True, exclude={"queue", "flavor", "resource"}, exclude_none=True)


class Neighbour(_Part):
    """Pods of somebody else. After its first step, its name and `pods` are enough."""

    name: Text = "neighbour"
    pods: Annotated[int, Field(ge=0, le=MAX_NEIGHBOUR_PODS)] = 1
    queue: Text | None = None
    flavor: Text | None = None
    requests: _Amounts | None = None
    priority: Annotated[int, Field(ge=-(2**31), lt=2**31)] | None = None


class Nodes(_Part):
    """All the nodes that a ResourceFlavor has from now on."""

    flavor: Text
    count: Annotated[int, Field(ge=0, le=MAX_COUNT)]
    allocatable: _Amounts | None = None  # of each; by default it holds one pod of any size


class ResourceQuota(_Part):
    """Limits to add to a ResourceQuota of the manifests, or to a new one."""

    namespace: Text | None = None
    name: Text | None = None
    hard: _Amounts


class Step(_Part):
    name: Text | None = None
    quota: Many[Quota] = []
    resource_quota: Many[ResourceQuota] = []
    nodes: Many[Nodes] = []
    neighbour: Many[Neighbour] = []
    driver: Many[Driver] = []
    demand: Many[Demand] = []
    hold: Seconds = 0


class Variant(_Part):
    name: Text
    scalegate: bool = True
    quota: Many[Quota] = []
    resource_quota: Many[ResourceQuota] = []
    nodes: Many[Nodes] = []
    allocate_timeout: Annotated[float, _seconds(1)] | None = None
    # For all of its clusters, in place of their own annotations.
    return_after: Annotated[float, _seconds(0)] | None = None
    borrowing: Literal["allow", "last"] | None = None


class Timers(_Part):
    """The defaults are those of a real cluster. None leaves the manifests' or the controller's value."""

    autoscaler_interval: Annotated[float, _seconds(0.2)] = 5
    idle_timeout: Annotated[float, _seconds(1), AfterValidator(_whole)] | None = None
    idle_termination: Annotated[float, _seconds(2)] | None = None
    idle_grace: Seconds = 30
    unschedulable_after: Annotated[float, _seconds(1)] | None = None
    steady_room: Annotated[float, _seconds(1)] | None = None
    retry_after: Annotated[float, _seconds(1)] | None = None


class Scenario(_Part):
    api_version: Literal["scalegate.dev/v1"]
    kind: Literal["Scenario"]
    title: Text = "Experiment"
    manifests: Many[Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_printable)]] = []
    timers: Timers = Timers()
    variants: Annotated[list[Variant], Field(min_length=1, max_length=MAX_VARIANTS)] = [
        Variant(name="scalegate")
    ]
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)]


def read_scenario(path: str) -> tuple[Scenario, Source]:
    documents = [each for each in read_documents([path]) if each.value is not None]
    scenarios = [each for each in documents if dig(each.value, "kind") == "Scenario"]
    if len(scenarios) != 1 or len(documents) > 1:
        start = f"`apiVersion: {API_VERSION}` and `kind: Scenario`"
        if not scenarios:
            kind = dig(documents[0].value, "kind") if documents else None
            problem = f"kind: {shown(kind)} is not Scenario" if kind else "holds no scenario"
            raise UserError(f"{path}: {problem}; a scenario starts with {start}")
        extra = next(each for each in documents if each is not scenarios[0])
        raise UserError(
            f"{extra.source}: a document beside the scenario; move it to a file of its own, "
            "and name manifests under `manifests`"
        )
    source = Source(scenarios[0].source.file)
    try:
        return parse_scenario(scenarios[0].value), source
    except FieldError as error:
        raise UserError(f"{source}: {error}") from None


def parse_scenario(value: Mapping[str, Any]) -> Scenario:
    if value.get("apiVersion") not in (API_VERSION, None):
        mend = f"write {API_VERSION}, or upgrade scalegate"
        raise FieldError("apiVersion", f"{shown(value['apiVersion'])} is unknown", mend)
    value = without_nulls(value)
    try:
        return Scenario.model_validate(value)
    except ValidationError as failure:
        raise translated(failure, value, _fields_in) from None


_PARTS: dict[str, type[_Part]] = {
    "steps": Step,
    "variants": Variant,
    "timers": Timers,
    "demand": Demand,
    "driver": Driver,
    "quota": Quota,
    "neighbour": Neighbour,
    "nodes": Nodes,
    "resourceQuota": ResourceQuota,
}


def _fields_in(path: list[str]) -> list[str]:
    return [str(each.alias) for each in (_PARTS[path[-1]] if path else Scenario).model_fields.values()]
