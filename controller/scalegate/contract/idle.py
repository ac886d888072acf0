"""A cluster's idle termination setting. Both halves read it here, so they agree on whether it is on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, dig, shown, worker_groups
from scalegate.contract.settings import SECONDS_FIELD as SECONDS_FIELD
from scalegate.contract.settings import Setting, Settings, Source, settings_of
from scalegate.contract.times import parse_time

DELETE = "delete"
SUSPEND = "suspend"

_RAY_IDLE_TIMEOUT = 60
_RAY_OWN_MECHANISMS = (
    ("spec", "idleTerminationOptions"),
    ("spec", "autoscalerOptions", "noDriverTimeoutSeconds"),
)


class TwoMechanisms(FieldError):
    """Ray's own driver-only idle termination is set beside ours."""


@dataclass(frozen=True, slots=True)
class IdleSetting:
    seconds: float
    action: str
    keep_until: float | None = None  # infinite where it cannot be read
    max_keep: float | None = None  # the Namespace's limit on that, in seconds after the last activity

    @property
    def fate(self) -> str:
        return "deleted" if self.action == DELETE else "suspended"

    def kept_until(self, idle_since: float) -> float | None:
        if self.keep_until is None or self.max_keep is None:
            return self.keep_until
        return min(self.keep_until, idle_since + self.max_keep)

    def expires_at(self, idle_since: float) -> float:
        """Infinite where the cluster is kept for good."""
        return max(idle_since + self.seconds, self.kept_until(idle_since) or 0)


def idle_setting(cluster: Json) -> IdleSetting | None:
    """None when the cluster has not opted in. A FieldError means that the feature is off too."""
    settings = settings_of(cluster)
    threshold = settings.get(names.IDLE_SECONDS)
    if threshold is None or (threshold.source is not Source.CLUSTER and _has_parent(cluster)):
        return None

    seconds = _read_seconds(threshold)
    timeout, owner = _longest_idle_timeout(cluster)
    if seconds <= timeout:
        raise FieldError(
            threshold.place,
            f"{seconds:g} is not greater than idleTimeoutSeconds ({timeout:g}{owner})",
            "raise it, or lower idleTimeoutSeconds",
        )
    for path in _RAY_OWN_MECHANISMS:
        if dig(cluster, *path) is not None:
            problem = f"Ray's own {'.'.join(path)} is set as well"
            raise TwoMechanisms(threshold.place, problem, "remove one of the two")
    # Either may have been meant to spare this cluster, so a doubt about them ends nothing.
    for name in names.IGNORE, names.ENFORCE:
        if switch := settings.get(name):
            _read_switch(switch)
    action = settings.get(names.IDLE_ACTION)
    return IdleSetting(
        seconds, _read_action(action) if action else DELETE, _keep_until(settings), max_keep(settings)
    )


def max_keep(settings: Settings) -> float | None:
    """A limit that cannot be read limits nothing."""
    limit = settings.get(names.MAX_KEEP)
    try:
        return _read_seconds(limit) if limit else None
    except FieldError:
        return None


def unreadable(settings: Settings) -> Iterator[FieldError]:
    """The faults of the values that bear on ending a cluster, whether or not it has opted in."""
    readers = {
        names.IGNORE: _read_switch,
        names.ENFORCE: _read_switch,
        names.KEEP_UNTIL: _read_time,
        names.MAX_KEEP: _read_seconds,
    }
    for name, read in readers.items():
        for each in _keeps(settings) if name == names.KEEP_UNTIL else filter(None, [settings.get(name)]):
            try:
                read(each)
            except FieldError as error:
                yield error


def _has_parent(cluster: Json) -> bool:
    """Such a cluster is never ended, so a Namespace's default should not even start its timer."""
    owners = dig(cluster, "metadata", "ownerReferences") or []
    return any(dig(owner, "kind") in ("RayJob", "RayService") for owner in owners)


def _keeps(settings: Settings) -> list[Setting]:
    """Last week's `keep` on a cluster must not cancel its Namespace's, so both count."""
    both = settings.get(names.KEEP_UNTIL), settings.default(names.KEEP_UNTIL)
    return list(dict.fromkeys(filter(None, both)))


def _keep_until(settings: Settings) -> float | None:
    try:
        return max(map(_read_time, _keeps(settings)), default=None)
    except FieldError:
        return math.inf


def _read_switch(switch: Setting) -> str:
    return switch.one_of("true", "false")


def _read_action(action: Setting) -> str:
    if action.value not in (DELETE, SUSPEND):
        raise FieldError(action.place, f"{shown(action.value)} is not an action", "use delete or suspend")
    return action.value


def _read_time(moment: Setting) -> float:
    try:
        return parse_time(moment.read(str.strip))
    except ValueError:
        problem = f"{shown(moment.value)} is not an RFC 3339 time, so the cluster is kept"
        raise FieldError(moment.place, problem, "write it like 2026-01-05T18:00:00Z") from None


def _read_seconds(amount: Setting) -> float:
    return amount.read(lambda text: _seconds(amount.name, text))


def _seconds(field: str, value: object) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds) or seconds < 0:
        raise FieldError(field, f"{shown(value)} is not a number of seconds", "write it like 1800")
    return seconds


def _longest_idle_timeout(cluster: Json) -> tuple[float, str]:
    shared = dig(cluster, "spec", "autoscalerOptions", "idleTimeoutSeconds")
    timeouts = [(_RAY_IDLE_TIMEOUT, " by default") if shared is None else (shared, "")]
    timeouts += [
        (group["idleTimeoutSeconds"], f" in group {group.get('groupName')}")
        for group in worker_groups(cluster)
        if group.get("idleTimeoutSeconds") is not None
    ]
    return max((_seconds("idleTimeoutSeconds", value), owner) for value, owner in timeouts)
