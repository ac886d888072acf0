"""A cluster's idle termination setting. Both halves read it here, so they agree on whether it is on."""

import math
from dataclasses import dataclass

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, dig, shown, worker_groups

DELETE = "delete"
SUSPEND = "suspend"
SECONDS_FIELD = "spec.autoscalerOptions.idleTerminationSeconds"

_RAY_IDLE_TIMEOUT = 60
_RAY_OWN_MECHANISMS = (
    ("spec", "idleTerminationOptions"),
    ("spec", "autoscalerOptions", "noDriverTimeoutSeconds"),
)


@dataclass(frozen=True, slots=True)
class IdleSetting:
    seconds: float
    action: str


def idle_setting(cluster: Json) -> IdleSetting | None:
    """None when the cluster has not opted in. A FieldError means that the feature is off too."""
    field, value = SECONDS_FIELD, dig(cluster, *SECONDS_FIELD.split("."))
    if value is None:
        field, value = names.IDLE_SECONDS, annotations(cluster).get(names.IDLE_SECONDS)
    if value is None:
        return None

    seconds = _seconds(field, value)
    timeout, owner = _longest_idle_timeout(cluster)
    if seconds <= timeout:
        raise FieldError(
            field,
            f"{seconds:g} is not greater than idleTimeoutSeconds ({timeout:g}{owner})",
            "raise it, or lower idleTimeoutSeconds",
        )
    for path in _RAY_OWN_MECHANISMS:
        if dig(cluster, *path) is not None:
            raise FieldError(field, f"Ray's own {'.'.join(path)} is set as well", "remove one of the two")
    action = annotations(cluster).get(names.IDLE_ACTION, DELETE)
    if action not in (DELETE, SUSPEND):
        raise FieldError(names.IDLE_ACTION, f"{shown(action)} is not an action", "use delete or suspend")
    return IdleSetting(seconds, action)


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
