"""What the record modules share: field types, and the call that fills a record."""

import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from scalegate.contract.fields import MAX_INT32, Json
from scalegate.contract.times import parse_time
from scalegate.model.field_errors import translated
from scalegate.model.quantity import Resources, parse_quantity, to_units

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

KUEUE = "kueue.x-k8s.io/"
QUEUE_LABEL = f"{KUEUE}queue-name"
ELASTIC_ANNOTATION = f"{KUEUE}elastic-job"
DEFAULT_QUEUE = "default"  # Kueue sends whatever has no label to a LocalQueue of this name

# A namespace and a name.
Key = tuple[str, str]


def at(*paths: str) -> Any:
    """Reads a field from the first of these dotted paths that exists."""
    return Field(validation_alias=AliasChoices(*(AliasPath(*path.split(".")) for path in paths)))


def shared(record: H) -> H:
    """A fleet has many clusters and few different ones, so equal records are kept once."""
    kept: H = _first_of(record)
    return kept


@lru_cache(maxsize=4096, typed=True)
def _first_of(record: Hashable) -> Any:
    return record


def _sorted_pairs(mapping: Mapping[str, T]) -> tuple[tuple[str, T], ...]:
    return tuple(sorted((sys.intern(key), value) for key, value in mapping.items()))


def _in_units(nanos: Mapping[str, int]) -> Resources:
    return {sys.intern(resource): to_units(resource, amount) for resource, amount in nanos.items()}


class _From:
    """Validates a field as `source`, then keeps what `convert` makes of it."""

    def __init__(self, source: Any, convert: Any) -> None:
        self._type = Annotated[source, AfterValidator(convert)]

    def __get_pydantic_core_schema__(self, _: Any, handler: Any) -> Any:
        return handler.generate_schema(self._type)


Name = Annotated[str, AfterValidator(sys.intern)]
Count = Annotated[int, Field(ge=0, le=MAX_INT32)]
Int32 = Annotated[int, Field(ge=-MAX_INT32 - 1, le=MAX_INT32)]
Time = Annotated[float, PlainValidator(parse_time)]
Nanos = Annotated[int, PlainValidator(parse_quantity)]
Units = Annotated[Resources, _From(dict[str, Nanos], _in_units)]
# Pairs rather than mappings, so that the records that hold them can be hashed and shared.
NanoPairs = Annotated[tuple[tuple[str, int], ...], _From(dict[str, Nanos], _sorted_pairs)]
LabelPairs = Annotated[tuple[tuple[str, str], ...], _From(dict[str, str], _sorted_pairs)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Owner:
    kind: Name
    name: str
    uid: str = ""
    controller: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Meta:
    name: Annotated[str, at("metadata.name")]
    namespace: Annotated[Name, at("metadata.namespace")] = "default"
    given_uid: Annotated[str, at("metadata.uid")] = ""
    generation: Annotated[int, at("metadata.generation")] = 0
    created: Annotated[Time, at("metadata.creationTimestamp")] = 0.0
    deleted: Annotated[Time | None, at("metadata.deletionTimestamp")] = None
    labels: Annotated[dict[str, str] | None, at("metadata.labels")] = None
    annotations: Annotated[dict[str, str] | None, at("metadata.annotations")] = None
    owners: Annotated[tuple[Owner, ...], at("metadata.ownerReferences")] = ()

    @property
    def owner(self) -> Owner | None:
        return max(self.owners, key=lambda owner: owner.controller, default=None)

    def label(self, key: str) -> str:
        return sys.intern((self.labels or {}).get(key, ""))

    def annotation(self, key: str) -> str | None:
        return (self.annotations or {}).get(key)


@dataclass(frozen=True, slots=True, kw_only=True)
class Condition:
    type: str
    status: str
    reason: Name = ""
    message: str = ""
    generation: Annotated[int, at("observedGeneration")] = 0
    since: Annotated[Time, at("lastTransitionTime")] = field(default=0.0, compare=False)


def uid_of(obj: Json) -> str:
    """An object in a file may have no UID; its name then stands in."""
    meta = obj.get("metadata") or {}
    return str(meta.get("uid") or f"{obj.get('kind')}/{meta.get('namespace', 'default')}/{meta.get('name')}")


@cache
def _adapter(record: type) -> TypeAdapter[Any]:
    return TypeAdapter(record)


def parse(record: type[T], obj: Json) -> T:
    """Raises a FieldError for the first bad field. Fields that the record does not name are ignored."""
    adapter: TypeAdapter[T] = _adapter(record)  # type: ignore[arg-type]
    try:
        return adapter.validate_python(obj)
    except ValidationError:
        pass
    obj = without_nulls(obj)
    try:
        return adapter.validate_python(obj)
    except ValidationError as failure:
        raise translated(failure, obj) from None


def without_nulls(value: Any) -> Any:
    """To Kubernetes, null is absent."""
    if isinstance(value, Mapping):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value
