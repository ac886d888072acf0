"""A cluster's effective `scalegate.dev/` settings: its own, or the defaults of its Namespace.

The extension may read nothing but its RayCluster, so the controller copies the Namespace's defaults into
the annotation `scalegate.dev/defaults`. Both halves then work the result out here, from the cluster alone.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeVar

from scalegate.contract import names
from scalegate.contract.fields import (
    FieldError,
    Json,
    annotations,
    compact_json,
    dig,
    is_true,
    json_object,
    shown,
    worker_groups,
)
from scalegate.contract.priorities import field_priorities, format_priorities, parse_priorities

T = TypeVar("T")

CLUSTER_SETTINGS = (
    names.IGNORE,
    names.PRIORITIES,
    names.RANK_BY,
    names.CAUSES,
    names.ON_REFUSAL,
    names.RETURN_AFTER,
    names.BORROWING,
    names.IDLE_SECONDS,
    names.IDLE_ACTION,
    names.KEEP_UNTIL,
)
NAMESPACE_SETTINGS = (*CLUSTER_SETTINGS, names.ENFORCE, names.MAX_KEEP)

FLAVOR_ORDER = "flavor-order"
SECONDS_FIELD = "spec.autoscalerOptions.idleTerminationSeconds"
# Each default is copied to every cluster of its Namespace, so it has to be short.
MAX_DEFAULT_LENGTH = 512


class Source(str, Enum):
    CLUSTER = "cluster"
    NAMESPACE = "namespace"
    ENFORCED = "enforced"  # by the Namespace, whatever the cluster says


@dataclass(frozen=True, slots=True)
class Setting:
    name: str  # the annotation's, or the path of the field that holds the value
    value: str  # as it was written
    source: Source

    @property
    def place(self) -> str:
        return self.name if self.source is Source.CLUSTER else f"{self.name} on the Namespace"

    def read(self, parse: Callable[[str], T]) -> T:
        """`parse` raises FieldError, and the one that comes out says where the value was written."""
        if self.source is not Source.CLUSTER and len(self.value) > MAX_DEFAULT_LENGTH:
            raise FieldError(self.place, f"is longer than {MAX_DEFAULT_LENGTH} characters", "shorten it")
        try:
            return parse(self.value)
        except FieldError as error:
            raise error.at(self.place) from None

    def one_of(self, *choices: str) -> str:
        """The value as one of `choices`, whatever its case and the spaces around it."""
        word = self.read(lambda text: text.strip().lower())
        if word not in choices:
            raise FieldError(self.place, f"{shown(self.value)} is not valid", f"use {' or '.join(choices)}")
        return word


@dataclass(frozen=True, slots=True)
class Settings:
    """What was written, by annotation name. Nothing is checked until it is read."""

    own: Mapping[str, Setting] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)  # the Namespace's
    ranks: Mapping[str, int] = field(default_factory=dict)  # the priorities that `rank-by` gives

    @property
    def enforced(self) -> bool:
        return is_true(self.defaults.get(names.ENFORCE))

    @property
    def ignored(self) -> bool:
        found = self.get(names.IGNORE)
        return found is not None and is_true(found.value)

    def get(self, name: str) -> Setting | None:
        """The value that counts, or None where neither the cluster nor its Namespace has one."""
        default = self.default(name)
        if self.enforced and (default or name == names.IGNORE):
            return default
        return self.own.get(name, default)

    def default(self, name: str) -> Setting | None:
        if name not in self.defaults:
            return None
        return Setting(name, self.defaults[name], Source.ENFORCED if self.enforced else Source.NAMESPACE)


def setting(cluster: Json, name: str) -> Setting | None:
    """One effective setting of a raw RayCluster. Never raises: `Setting.read` and `one_of` do."""
    return settings_of(cluster).get(name)


def is_ignored(cluster: Json) -> bool:
    return settings_of(cluster).ignored


def settings_of(cluster: Json) -> Settings:
    written = annotations(cluster)
    own = {
        name: Setting(name, str(written[name]), Source.CLUSTER)
        for name in CLUSTER_SETTINGS
        if written.get(name) is not None
    }
    if (seconds := dig(cluster, *SECONDS_FIELD.split("."))) is not None:
        own[names.IDLE_SECONDS] = Setting(SECONDS_FIELD, str(seconds), Source.CLUSTER)
    if fields := field_priorities(cluster):
        # Groups without the field may still be in the annotation: see `priorities_of`.
        own.setdefault(names.PRIORITIES, Setting(names.PRIORITIES, format_priorities(fields), Source.CLUSTER))
    return Settings(own, *_handed(cluster))


def priorities_of(cluster: Json, warn: Callable[[FieldError], object]) -> dict[str, int]:
    """Each group's priority, by its field, the annotation, the Namespace or `rank-by`. Absent means 0."""
    groups = [group.get("groupName", "") for group in worker_groups(cluster)]
    return effective_priorities(settings_of(cluster), field_priorities(cluster), groups, warn)


def effective_priorities(
    settings: Settings, fields: Mapping[str, int], groups: Iterable[str], warn: Callable[[FieldError], object]
) -> dict[str, int]:
    priorities, ranks = dict(fields), {}
    try:
        if found := settings.get(names.PRIORITIES):
            written = found.read(parse_priorities)
            priorities = written | priorities if found.source is Source.CLUSTER else written
    except FieldError as error:
        warn(error)
    try:
        ranks = dict(settings.ranks) if ranks_by_flavor(settings) else {}
    except FieldError as error:
        warn(error)
    return priorities if priorities.keys() & set(groups) else ranks


def ranks_by_flavor(settings: Settings) -> bool:
    """`none` is for a cluster that does not want its Namespace's default."""
    found = settings.get(names.RANK_BY)
    return found is not None and found.one_of(FLAVOR_ORDER, "none") == FLAVOR_ORDER


def namespace_defaults(namespace: Json) -> dict[str, str]:
    """A value that is too long is cut to one character over the limit, so that it is still refused."""
    written = annotations(namespace)
    return {
        name: str(written[name])[: MAX_DEFAULT_LENGTH + 1]
        for name in NAMESPACE_SETTINGS
        if written.get(name) is not None
    }


def format_defaults(uid: str, defaults: Mapping[str, str], ranks: Mapping[str, int]) -> str | None:
    """The value of `scalegate.dev/defaults`. None means that it is absent."""
    parts = {key: dict(part) for key, part in (("namespace", defaults), ("ranks", ranks)) if part}
    # Unescaped, since the longest defaults would not fit in an annotation with twelve characters an emoji.
    return compact_json({"uid": uid, **parts}, ensure_ascii=False) if parts else None


def _handed(cluster: Json) -> tuple[dict[str, str], dict[str, int]]:
    """A record that is damaged, or was copied from another cluster, is as none. The controller mends it."""
    text = annotations(cluster).get(names.DEFAULTS)
    try:
        record = json_object(names.DEFAULTS, text, "remove it") if isinstance(text, str) else {}
    except FieldError:
        return {}, {}
    if record.get("uid") != (dig(cluster, "metadata", "uid") or ""):  # a manifest in a file has none
        return {}, {}
    return _entries(record.get("namespace"), str), _entries(record.get("ranks"), int)


def _entries(part: object, kind: type[T]) -> dict[str, T]:
    pairs = part.items() if isinstance(part, dict) else ()
    return {key: value for key, value in pairs if isinstance(value, kind)}
